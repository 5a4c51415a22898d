package resp

import (
	"bytes"
	"errors"
	"iter"
	"net"
	"os"
	"sync/atomic"
	"time"

	"levee/backend/redis/route"
	"levee/wire"
)

// minInput is the size of a new buffer, and maxKept that of the longest pipeline
// whose memory serves the next.
const minInput, maxKept = 1 << 10, 2 << 10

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

	// The pipeline is so many commands and bytes, from start on.
	count, checked int
	// form and size describe the request behind it, unless that is Partial or malformed.
	form      wire.Form
	size      int
	malformed error

	// kept and keptArgs hold the last pipeline, if it was short.
	kept     []byte
	keptArgs [][]byte
}

// scan checks up to a batch of commands, and reports whether there is anything to take.
func (in *input) scan() bool {
	for in.form == wire.Partial && in.malformed == nil && in.checked < route.MaxBatch {
		in.form, in.size, in.malformed = in.scanner.Scan(in.buf[in.start+in.checked:])
		if in.form != wire.Multibulk || in.size > route.MaxBatch {
			break
		}
		in.form, in.count, in.checked = wire.Partial, in.count+1, in.checked+in.size
	}
	return in.hasPipeline() || in.form != wire.Partial || in.malformed != nil
}

func (in *input) hasPipeline() bool { return in.count > 0 }

// peekKeys fills keys with what may be those of the pipeline's first commands, and takes nothing.
func (in *input) peekKeys(keys [][]byte) [][]byte {
	var buf [4][]byte
	for rest := in.buf[in.start : in.start+in.checked]; len(rest) > 0 && len(keys) < cap(keys); {
		args, size := wire.AppendArgs(buf[:0], rest)
		keys, rest = append(keys, args[1:min(2, len(args))]...), rest[size:]
	}
	return keys
}

// takePipeline yields the pipeline's commands. They outlast the next fill, so they get
// bytes of their own. Those of the last pipeline will do, once nothing refers to them.
func (in *input) takePipeline(lastIsUnused func() bool) iter.Seq2[[]byte, [][]byte] {
	return func(yield func([]byte, [][]byte) bool) {
		if in.checked > maxKept || !lastIsUnused() {
			in.kept, in.keptArgs = nil, make([][]byte, 0, 2*in.count)
		}
		in.kept = append(in.kept[:0], in.buf[in.start:in.start+in.checked]...)
		in.start, in.count, in.checked = in.start+in.checked, 0, 0
		rest, args := in.kept, in.keptArgs[:0]
		for more := true; more && len(rest) > 0; {
			var size int
			first := len(args)
			args, size = wire.AppendArgs(args, rest)
			more = yield(rest[:size:size], args[first:len(args):len(args)])
			rest = rest[size:]
		}
		in.keptArgs = args
		if len(in.kept) > maxKept {
			in.kept, in.keptArgs = nil, nil
		}
	}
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

func (in *input) Distrust() { in.scanner.Trusted = false }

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
