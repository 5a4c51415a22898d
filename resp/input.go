package resp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"levee/resp/wire"
)

const (
	minInput, maxKept = 1 << 10, 2 << 10
	// maxBatch bounds the commands that are handled together. A larger command
	// is a batch of its own.
	maxBatch = 64 << 10
)

var errTooMuchInput = errors.New("the client has sent more than can be buffered")

// A framedConn is what redcon reads a client's commands from. redcon's parser
// can be made to panic, spin or recurse, so it gets nothing but whole commands
// that have been checked. Inline and large commands go around it, and so do
// pipelines, on which its three allocations a command would show.
type framedConn struct {
	net.Conn
	session     *session
	scanner     wire.RequestScanner
	interrupted atomic.Bool

	buf     []byte
	start   int   // buf[:start] has been passed on
	checked int   // bytes from start on that are for redcon
	err     error // why nothing more can be read
	greeted bool
	// kept and keptArgs hold the last pipeline, if it was short.
	kept     []byte
	keptArgs [][]byte

	// form and size describe the request after the checked ones, if it is
	// whole and not for redcon.
	form wire.Form
	size int
}

// Read is also the session's main loop: redcon calls it once it has handled
// every whole command so far.
func (c *framedConn) Read(p []byte) (int, error) {
	if c.checked == 0 && !c.advance() {
		c.session.end()
		return 0, io.EOF
	}
	n := copy(p, c.buf[c.start:c.start+c.checked])
	c.start, c.checked = c.start+n, c.checked-n
	return n, nil
}

// Write ignores redcon's flushes. The session writes its own replies.
func (*framedConn) Write(p []byte) (int, error) { return len(p), nil }

// Close leaves the closing to the session, which has done it by now.
func (*framedConn) Close() error { return nil }

// advance waits for commands for redcon. It reports false if none will come.
func (c *framedConn) advance() bool {
	s := c.session
	defer s.survive()
	if !c.greeted {
		c.greeted = true
		s.greet()
	}
	for !s.closing.Load() {
		count, err := c.scan()
		switch {
		case count == 1:
			return true
		case count > 1:
			c.handlePipeline(count)
		case errors.Is(err, wire.ErrArgsBeforeAuth) || errors.Is(err, wire.ErrBulkBeforeAuth):
			// An AUTH may be among the commands that are still on their way.
			if c.scanner.Trusted = s.isAdmitted(); !c.scanner.Trusted {
				s.reject(err)
			}
		case err != nil:
			s.reject(err)
		case c.form != wire.Partial:
			c.handleDirectly()
		default:
			if s.flush(); !c.fill() {
				return false
			}
		}
	}
	return false
}

// scan checks up to a batch of commands, and returns their number.
func (c *framedConn) scan() (count int, err error) {
	for c.form == wire.Partial && c.checked < maxBatch {
		c.form, c.size, err = c.scanner.Scan(c.buf[c.start+c.checked:])
		if c.form != wire.Multibulk || c.size > maxBatch {
			break
		}
		c.form, c.checked = wire.Partial, c.checked+c.size
		count++
	}
	return count, err
}

func (c *framedConn) handlePipeline(count int) {
	// The calls outlast this read, so they get bytes of their own. Those of the last
	// pipeline will do, once nothing can refer to them.
	if c.checked > maxKept || !c.session.isIdle() {
		c.kept, c.keptArgs = nil, make([][]byte, 0, 2*count)
	}
	c.kept = append(c.kept[:0], c.buf[c.start:c.start+c.checked]...)
	rest, args := c.kept, c.keptArgs[:0]
	c.start, c.checked = c.start+c.checked, 0
	for range count {
		var size int
		first := len(args)
		args, size = wire.AppendArgs(args, rest)
		c.session.handle(redcon.Command{Raw: rest[:size:size], Args: args[first:len(args):len(args)]})
		rest = rest[size:]
	}
	if c.keptArgs = args; len(c.kept) > maxKept {
		c.kept, c.keptArgs = nil, nil
	}
}

func (c *framedConn) handleDirectly() {
	form, raw := c.form, c.buf[c.start:c.start+c.size]
	c.form, c.start = wire.Partial, c.start+c.size
	switch form {
	case wire.Inline:
		args, err := wire.SplitInline(raw)
		if err != nil {
			c.session.reject(err)
		} else if len(args) > 0 {
			c.session.handle(redcon.Command{Raw: wire.AppendCommand(nil, args...), Args: args})
		}
	case wire.Multibulk:
		// The command keeps this buffer, unless what follows it is the larger part.
		if rest := c.buf[c.start:]; len(rest) > len(raw) {
			raw = bytes.Clone(raw)
		} else {
			c.buf, c.start = bytes.Clone(rest), 0
		}
		args, _ := wire.AppendArgs(nil, raw)
		c.session.handle(redcon.Command{Raw: raw, Args: args})
	}
}

// fill reads more input, and reports whether there may be any.
func (c *framedConn) fill() bool {
	if c.err == nil {
		c.err = c.read()
		return true
	}
	return false
}

// read appends to buf, which grows only as bytes arrive.
func (c *framedConn) read() error {
	if c.interrupted.Load() {
		return net.ErrClosed
	}
	pending := c.buf[c.start:]
	switch size := cap(c.buf); {
	case len(pending) > wire.MaxRequest:
		return errTooMuchInput
	case len(c.buf) == size && (size < maxBatch || len(pending) > size/2):
		grown := min(max(2*size, minInput), wire.MaxRequest+maxBatch)
		c.buf, c.start = append(make([]byte, 0, grown), pending...), 0
	case size > 2*maxBatch && len(pending) < maxBatch/2:
		c.buf, c.start = append(make([]byte, 0, maxBatch), pending...), 0
	case c.start >= len(pending):
		c.buf, c.start = append(c.buf[:0], pending...), 0
	}
	n, err := c.Conn.Read(c.buf[len(c.buf):cap(c.buf)])
	c.buf = c.buf[:len(c.buf)+n]
	return err
}

// readAhead keeps reading until done yields, and calls left if the client
// leaves first. Nothing else would notice that while a command is blocked.
func (c *framedConn) readAhead(done <-chan struct{}, left func()) {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for c.err == nil {
			err := c.read()
			if errors.Is(err, os.ErrDeadlineExceeded) && !c.interrupted.Load() {
				return
			}
			c.err = err
		}
		left()
	}()
	<-done
	_ = c.SetReadDeadline(time.Now())
	<-stopped
	_ = c.SetReadDeadline(time.Time{})
}

// interrupt ends the input after what has been read. Any goroutine may call it.
func (c *framedConn) interrupt() {
	c.interrupted.Store(true)
	_ = c.SetReadDeadline(time.Now())
}
