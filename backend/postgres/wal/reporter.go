package wal

import (
	"context"
	"encoding/binary"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	// The server answers a report with how far it has read, so an idle stream has an event in each reportInterval.
	reportInterval = time.Second
	// hurryInterval replaces it while somebody waits, because the server sometimes fails to say so unasked.
	hurryInterval = 5 * time.Millisecond
	// The slot is confirmed up to where the stream was between one and two keepTimes ago. Other streams can start after that.
	keepTime = 5 * time.Second
)

// A reporter tells the server how far a stream has come, also while the stream's reader is held up.
type reporter struct {
	socket  net.Conn
	reached func() pglogrepl.LSN
	// received is how far the server says that it has read, and wanted is the latest LSN that somebody waits for.
	received, wanted atomic.Uint64
	// isAsked is set when the server wants a report.
	isAsked atomic.Bool
	wake    chan struct{}
}

func newReporter(socket net.Conn, reached func() pglogrepl.LSN) *reporter {
	return &reporter{socket: socket, reached: reached, wake: make(chan struct{}, 1)}
}

func (r *reporter) noteReceived(end pglogrepl.LSN, isAsked bool) {
	r.received.Store(uint64(end))
	if isAsked {
		r.isAsked.Store(true)
		r.wakeUp()
	}
}

func (r *reporter) noteWanted(lsn pglogrepl.LSN) {
	if r.reached() < lsn {
		r.wanted.Store(uint64(lsn))
		r.wakeUp()
	}
}

func (r *reporter) wakeUp() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *reporter) run(ctx context.Context) (err error) {
	reports, confirmations := time.NewTicker(reportInterval), time.NewTicker(keepTime)
	var hurry <-chan time.Time
	for past := r.reached(); err == nil; {
		isAwaited := func() bool { return uint64(r.reached()) < r.wanted.Load() }
		if hurry == nil && isAwaited() {
			hurry = time.After(hurryInterval)
		}
		select {
		case <-r.wake:
			if r.isAsked.Swap(false) {
				err = r.send(0)
			}
		case <-hurry:
			if hurry = nil; isAwaited() {
				err = r.send(0)
			}
		case <-reports.C:
			err = r.send(0)
		case <-confirmations.C:
			err, past = r.send(past, 0), r.reached()
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

// send writes a report for each of the LSNs, which it gives as flushed. The last must be 0: a
// receiver that has flushed nothing cannot be chosen as a synchronous standby.
func (r *reporter) send(flushed ...pglogrepl.LSN) error {
	const noApply, asksForReply = 0, 1
	sentAt := uint64(time.Since(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).Microseconds())
	var out []byte
	for _, lsn := range flushed {
		report := []byte{pglogrepl.StandbyStatusUpdateByteID}
		for _, field := range []uint64{r.received.Load(), uint64(lsn), noApply, sentAt} {
			report = binary.BigEndian.AppendUint64(report, field)
		}
		out, _ = (&pgproto3.CopyData{Data: append(report, asksForReply)}).Encode(out) // it fails only past 1 GiB
	}
	_, err := r.socket.Write(out)
	return err
}
