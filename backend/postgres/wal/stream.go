// Package wal turns PostgreSQL's logical replication stream into changes to rules. A change that it
// cannot map to IDs is reported as a change to all of the rule's keys.
package wal

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"levee/backend"
	"levee/backend/panics"
)

const (
	// StallTime is how long either end waits to hear from the other. Each speaks at least twice as often.
	StallTime = 10 * time.Second
	// An event has at most maxRows changed rows, and at most buffered events wait.
	maxRows, buffered = 512, 64
)

// Options describe a Stream.
type Options struct {
	Slot, Publication string
	// Start must not be before the place up to which the slot is confirmed. The server would skip to there in silence.
	Start   Position
	Watches []Watch
	// AwaitVisible returns once readers see a committed transaction. The log has it a moment earlier, or much
	// earlier if a synchronous standby is slow.
	AwaitVisible func(ctx context.Context, xid uint32) error
}

// A Stream reads one slot.
type Stream struct {
	opts    Options
	conn    *pgconn.PgConn
	mapper  *mapper
	status  *reporter
	events  chan backend.Event
	stop    context.CancelCauseFunc
	running panics.Group
	err     error
	// reached is the LSN of the last event.
	reached atomic.Uint64
	// xid is that of the transaction which is being read, or 0 between two.
	xid uint32
}

// Open starts to read on a replication connection, which remains the caller's to close.
func Open(ctx context.Context, conn *pgconn.PgConn, opts Options) (*Stream, error) {
	args := []string{"proto_version '1'", `publication_names '"` + opts.Publication + `"'`}
	if err := pglogrepl.StartReplication(ctx, conn, opts.Slot, opts.Start.LSN, pglogrepl.StartReplicationOptions{PluginArgs: args}); err != nil {
		return nil, fmt.Errorf("start to read the WAL: %w", err)
	}
	s := &Stream{opts: opts, conn: conn, mapper: newMapper(opts.Watches), events: make(chan backend.Event, buffered)}
	s.reached.Store(uint64(opts.Start.LSN))
	s.status = newReporter(conn.Conn(), func() pglogrepl.LSN { return s.Reached().LSN })
	ctx, s.stop = context.WithCancelCause(context.WithoutCancel(ctx))
	s.running.Go(func() { s.stop(panics.AsError(func() error { return s.status.run(ctx) })) })
	s.running.Go(func() {
		defer close(s.events)
		s.stop(panics.AsError(func() error { return s.read(ctx) }))
		s.err = context.Cause(ctx)
	})
	return s, nil
}

func (s *Stream) read(ctx context.Context) error {
	for {
		waiting, cancel := context.WithTimeout(ctx, StallTime)
		message, err := s.conn.ReceiveMessage(waiting)
		cancel()
		switch m := message.(type) {
		case *pgproto3.CopyData:
			err = s.handle(ctx, m.Data)
		case *pgproto3.ErrorResponse:
			// The same place in the log would give the same error.
			err = fmt.Errorf("%w: %w", backend.ErrGap, pgconn.ErrorResponseToPgError(m))
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			err = errors.New("the server has ended the stream")
		}
		if err != nil {
			return err
		}
	}
}

func (s *Stream) handle(ctx context.Context, data []byte) error {
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil {
			return err
		}
		s.status.noteReceived(keepalive.ServerWALEnd, keepalive.ReplyRequested)
		if s.xid != 0 {
			return nil
		}
		return s.emit(ctx, keepalive.ServerWALEnd)
	}
	record, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return err
	}
	var message pglogrepl.Message
	err = panics.AsError(func() (err error) {
		if message, err = pglogrepl.Parse(record.WALData); err == nil {
			s.mapper.read(message)
		}
		return err
	})
	if err != nil {
		s.mapper.noteUnknown("a message that cannot be decoded")
	}
	switch m := message.(type) {
	case *pglogrepl.BeginMessage:
		s.xid = m.Xid
	case *pglogrepl.CommitMessage:
		defer func() { s.xid = 0 }()
		return s.emit(ctx, m.TransactionEndLSN)
	}
	if s.mapper.rows >= maxRows {
		return s.emit(ctx, 0)
	}
	return nil
}

// emit sends the changes so far. end is the LSN that they lead up to, or 0 within a transaction.
func (s *Stream) emit(ctx context.Context, end pglogrepl.LSN) error {
	event := backend.Event{Changes: s.mapper.take(), Resumable: end != 0}
	if event.Changes != nil && s.xid != 0 {
		if err := s.opts.AwaitVisible(ctx, s.xid); err != nil {
			return err
		}
	}
	s.reached.Store(max(s.reached.Load(), uint64(end)))
	event.Reached = s.Reached()
	select {
	case s.events <- event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Reached is the position of the last event, which may still be on its way.
func (s *Stream) Reached() Position {
	return Position{s.opts.Start.Server, pglogrepl.LSN(s.reached.Load())}
}

// Hurry says that somebody waits for the stream to reach an LSN.
func (s *Stream) Hurry(to pglogrepl.LSN) { s.status.noteWanted(to) }

// Start returns where the stream began.
func (s *Stream) Start() backend.Position { return s.opts.Start }

// Events is closed when the stream ends.
func (s *Stream) Events() <-chan backend.Event { return s.events }

// Err says why the stream ended.
func (s *Stream) Err() error { return s.err }

// End ends the stream for a reason, and does not wait.
func (s *Stream) End(why error) { s.stop(why) }

// Close ends the stream, and waits until it no longer uses the connection.
func (s *Stream) Close() {
	s.stop(nil)
	s.running.Wait()
}
