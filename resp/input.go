package resp

import (
	"bytes"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"levee/backend/redis/route"
	"levee/wire"
)

// minInput is the size of a new buffer.
const minInput = 1 << 10

var errTooMuchInput = errors.New("the client has sent more than can be buffered")

// input cuts what a client sends into whole, well-formed requests. What scan has
// found is a pipeline of plain commands, and then at most one request of another kind.
type input struct {
	conn        net.Conn
	scanner     wire.RequestScanner
	interrupted atomic.Bool

	buf     []byte
	start   int   // buf[:start] has been taken
	readErr error // why nothing more can be read

	// checked is the length in bytes of the pipeline, which begins at start.
	checked int
	// form and size describe the request behind it, unless that is Partial or malformed.
	form      wire.Form
	size      int
	malformed error
}

// scan checks up to a batch of commands, and reports whether there is anything to take.
func (in *input) scan() bool {
	for in.form == wire.Partial && in.malformed == nil && in.checked < route.MaxBatch {
		in.form, in.size, in.malformed = in.scanner.Scan(in.buf[in.start+in.checked:])
		if in.form != wire.Multibulk || in.size > route.MaxBatch {
			break
		}
		in.form, in.checked = wire.Partial, in.checked+in.size
	}
	return in.hasChecked() || in.form != wire.Partial || in.malformed != nil
}

func (in *input) hasChecked() bool { return in.checked > 0 }

// takeChecked moves as much of the pipeline into p as fits.
func (in *input) takeChecked(p []byte) int {
	n := copy(p, in.buf[in.start:in.start+in.checked])
	in.start, in.checked = in.start+n, in.checked-n
	return n
}

// takeOther returns the inline or large command that scan has found, as a request
// for Redis. An empty one has no arguments.
func (in *input) takeOther() (raw []byte, args [][]byte, err error) {
	if in.malformed != nil {
		return nil, nil, in.malformed
	}
	form := in.form
	raw = in.buf[in.start : in.start+in.size]
	in.form, in.start = wire.Partial, in.start+in.size
	switch form {
	case wire.Inline:
		args, err = wire.SplitInline(raw)
		return wire.AppendCommand(nil, args...), args, err
	case wire.Multibulk:
		// The command keeps this buffer, unless what follows it is the larger part.
		if rest := in.buf[in.start:]; len(rest) > len(raw) {
			raw = bytes.Clone(raw)
		} else {
			in.buf, in.start = bytes.Clone(rest), 0
		}
		args, _ = wire.AppendArgs(nil, raw)
	}
	return raw, args, nil
}

// trust lifts the limits that hold before AUTH, and has scan go on.
func (in *input) trust() { in.scanner.Trusted, in.malformed = true, nil }

func (in *input) LimitInput() { in.scanner.Trusted = false }

// fill reads more input, and reports whether there may be any.
func (in *input) fill() bool {
	if in.readErr != nil {
		return false
	}
	in.readErr = in.read()
	return true
}

// read appends to buf, which grows only as bytes arrive.
func (in *input) read() error {
	if in.interrupted.Load() {
		return net.ErrClosed
	}
	pending := in.buf[in.start:]
	switch size := cap(in.buf); {
	case len(pending) > wire.MaxRequest:
		return errTooMuchInput
	case len(in.buf) == size && (size < route.MaxBatch || len(pending) > size/2):
		grown := min(max(2*size, minInput), wire.MaxRequest+route.MaxBatch)
		in.buf, in.start = append(make([]byte, 0, grown), pending...), 0
	case size > 2*route.MaxBatch && len(pending) < route.MaxBatch/2:
		in.buf, in.start = append(make([]byte, 0, route.MaxBatch), pending...), 0
	case in.start >= len(pending):
		in.buf, in.start = append(in.buf[:0], pending...), 0
	}
	n, err := in.conn.Read(in.buf[len(in.buf):cap(in.buf)])
	in.buf = in.buf[:len(in.buf)+n]
	return err
}

// WatchUntil keeps reading until done yields, and calls left if the client
// leaves first. Nothing else would notice that while a command is blocked.
func (in *input) WatchUntil(done <-chan struct{}, left func()) {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for in.readErr == nil {
			err := in.read()
			if errors.Is(err, os.ErrDeadlineExceeded) && !in.interrupted.Load() {
				return
			}
			in.readErr = err
		}
		left()
	}()
	<-done
	_ = in.conn.SetReadDeadline(time.Now())
	<-stopped
	_ = in.conn.SetReadDeadline(time.Time{})
}

// Interrupt ends the input after what has been read. Any goroutine may call it.
func (in *input) Interrupt() {
	in.interrupted.Store(true)
	_ = in.conn.SetReadDeadline(time.Now())
}
