// Package binlog turns MySQL's replication stream into changes to rules. A change that it
// cannot map to IDs is reported as a change to all of the rule's keys.
package binlog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/replication"
	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/backend"
	"levee/backend/panics"
)

const (
	// The server sends a heartbeat when it has nothing else, so silence is a stall.
	heartbeat, stallTime = time.Second, 3 * time.Second
	// buffered bounds the events that wait, each of about 8 KiB.
	buffered = 64

	erAccessDenied, erNeedsPrivilege, erReadingBinlog = 1045, 1227, 1236
)

// ErrDenied means that the user may not read the log.
var ErrDenied = errors.New("no right to read the binlog")

// A Server says how to reach MySQL.
type Server struct {
	mysqldriver.Config
	MariaDB bool
	// ID is the server_id of the server whose log is wanted.
	ID uint32
}

// A Stream is one connection to the log.
type Stream struct {
	syncer *replication.BinlogSyncer
	mapper *mapper
	start  Position
	at     Position
	events chan backend.Event
	stop   context.CancelFunc
	err    error
	// withoutOffset is the total size of the events since the last one that had an offset.
	withoutOffset uint64
}

// Open starts to read at from. It returns once the server has accepted that
// position.
func Open(ctx context.Context, server Server, watches []Watch, checkSchema SchemaCheck, from Position) (*Stream, error) {
	if !from.canStartStream() {
		return nil, errors.New("the binlog file has grown past 4 GiB; waiting for the next")
	}
	s := &Stream{
		syncer: replication.NewBinlogSyncer(server.config(ctx)),
		mapper: newMapper(server.flavor(), watches, checkSchema),
		at:     from,
		events: make(chan backend.Event, buffered),
	}
	source, err := s.syncer.StartSync(mysql.Position{Name: from.File, Pos: uint32(from.Offset)})
	if err == nil {
		err = s.readDescription(ctx, source, server.ID)
	}
	if err != nil {
		s.syncer.Close()
		if server.TLS != nil && server.AllowFallbackToPlaintext && strings.Contains(err.Error(), "does not support TLS") {
			server.TLS = nil
			return Open(ctx, server, watches, checkSchema, from)
		}
		return nil, explain(err)
	}
	s.start = s.at
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(s.events)
		defer s.syncer.Close()
		s.err = explain(panics.AsError(func() error { return s.read(ctx, source) }))
	}()
	return s, nil
}

// readDescription waits for the event that describes the first file. It fails with
// ErrGap if the position belongs to an earlier file of the same name.
func (s *Stream) readDescription(ctx context.Context, source *replication.BinlogStreamer, serverID uint32) error {
	for {
		e, err := source.GetEvent(ctx)
		if err != nil {
			return err
		}
		// The server generates this event for the stream, to name the file.
		if e.Header.EventType == replication.ROTATE_EVENT && e.Header.ServerID != serverID {
			return errors.New("mysql.dsn leads to several servers")
		}
		if e.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT {
			continue
		}
		if s.at.Created != 0 && s.at.Created != e.Header.Timestamp {
			return backend.ErrGap
		}
		s.at.Created = e.Header.Timestamp
		return s.mapper.describe(e.RawData)
	}
}

func (server Server) flavor() string {
	if server.MariaDB {
		return mysql.MariaDBFlavor
	}
	return mysql.MySQLFlavor
}

func (server Server) config(ctx context.Context) replication.BinlogSyncerConfig {
	var dialled atomic.Bool
	return replication.BinlogSyncerConfig{
		// Two followers with one ID would evict each other.
		ServerID: 1<<31 | rand.Uint32(),
		Flavor:   server.flavor(),
		Host:     server.Addr, User: server.User, Password: server.Passwd, TLSConfig: server.TLS,
		Localhost:       "levee",
		HeartbeatPeriod: heartbeat, ReadTimeout: stallTime, DisableRetrySync: true,
		RawModeEnabled: true, EventCacheCount: buffered,
		Logger: slog.New(slog.DiscardHandler),
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			// On closing, the syncer would open a second connection, outside the
			// budget, to kill the first.
			if dialled.Swap(true) {
				return nil, net.ErrClosed
			}
			return new(net.Dialer).DialContext(ctx, server.Net, server.Addr)
		},
	}
}

func explain(err error) error {
	if e, ok := errors.AsType[*mysql.MyError](err); ok {
		switch e.Code {
		case erAccessDenied, erNeedsPrivilege:
			return ErrDenied
		case erReadingBinlog:
			return fmt.Errorf("%w: %s", backend.ErrGap, e.Message)
		}
	}
	return err
}

func (s *Stream) read(ctx context.Context, source *replication.BinlogStreamer) error {
	for !s.mapper.isOutdated {
		e, err := source.GetEvent(ctx)
		if err != nil {
			return err
		}
		var event backend.Event
		emit := func() error {
			event.Changes, event.Reached = s.mapper.take(), s.at
			select {
			case s.events <- event:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		switch e.Header.EventType {
		case replication.HEARTBEAT_EVENT, replication.HEARTBEAT_LOG_EVENT_V2:
		case replication.ROTATE_EVENT:
			rotate := e.Event.(*replication.RotateEvent)
			s.at.File, s.at.Offset, s.at.Created = string(rotate.NextLogName), rotate.Position, 0
			s.withoutOffset = 0
		case replication.FORMAT_DESCRIPTION_EVENT:
			s.at.Created, s.at.Offset = e.Header.Timestamp, max(s.at.Offset, uint64(e.Header.LogPos))
			event.Resumable = true
			err = s.mapper.describe(e.RawData)
		default:
			err = panics.AsError(func() error { return s.mapper.read(ctx, e, emit) })
			if err != nil && ctx.Err() == nil && !errors.Is(err, errCheckFailed) {
				// Reading the event again would fail again, so it is skipped, and causes a sweep.
				clear(s.mapper.checked)
				s.mapper.reportUnmapped("an event that cannot be decoded")
				err = nil
			}
			s.advance(e.Header)
			event.Resumable = e.Header.LogPos > 0 && endsStatement(e.Header.EventType) && s.at.canStartStream()
		}
		if err == nil {
			err = emit()
		}
		if err != nil {
			return err
		}
	}
	return backend.ErrOutdated
}

// advance moves the 64-bit offset past an event. Events have only its low 32 bits, and one large
// transaction can take a file past 4 GiB. MariaDB gives some events no offset at all.
func (s *Stream) advance(header *replication.EventHeader) {
	switch {
	case header.Flags&replication.LOG_EVENT_ARTIFICIAL_F != 0:
	case header.LogPos == 0:
		s.withoutOffset += uint64(header.EventSize)
	default:
		least := s.at.Offset + s.withoutOffset
		s.withoutOffset = 0
		// No event is larger than 1 GiB, so a greater step is an offset that lies behind.
		if step := header.LogPos - uint32(least); step < 1<<31 {
			s.at.Offset = least + uint64(step)
		}
	}
}

// endsStatement reports whether no later event depends on an earlier one.
func endsStatement(kind replication.EventType) bool {
	switch kind {
	case replication.XID_EVENT, replication.XA_PREPARE_LOG_EVENT, replication.TRANSACTION_PAYLOAD_EVENT,
		replication.QUERY_EVENT, replication.MARIADB_QUERY_COMPRESSED_EVENT:
		return true
	default:
		return false
	}
}

// Start returns where the stream began.
func (s *Stream) Start() backend.Position { return s.start }

// Events is closed when the stream ends.
func (s *Stream) Events() <-chan backend.Event { return s.events }

// Err says why the stream ended. It is backend.ErrOutdated after DDL on a watched table.
func (s *Stream) Err() error { return s.err }

// Close ends the stream, and waits until its connection is closed.
func (s *Stream) Close() {
	s.stop()
	for range s.events {
	}
}
