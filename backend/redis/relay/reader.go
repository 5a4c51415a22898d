package relay

import (
	"errors"
	"io"
	"slices"

	"levee/wire"
)

const (
	minReadBuffer = 4 << 10
	maxReadBuffer = 256 << 10
	// congestion is the size of a reply past which other clients avoid a Link.
	congestion = 8 << 20
	// spillSize is the size past which replies are offered to Waiter.Spill.
	spillSize = 256 << 10
)

var errUnasked = errors.New("reply to no command")

// A reader hands a Link's incoming frames to the exchanges that wait for them.
type reader struct {
	link    *Link
	scanner wire.ReplyScanner
	owner   Owner
	opaque  bool
	kind    byte // the first of the current frame
	// target collects the current frame, from the offset start on. It is nil between frames. It points to unasked if no
	// exchange was waiting when the frame began.
	target  *Exchange
	start   int
	unasked Exchange
	// completed is the exchange that has all its replies, but whose Done has not been called yet. It is nil between two
	// reads.
	completed *Exchange
}

func (l *Link) read(conn io.Reader) error {
	r := reader{link: l}
	defer r.notifyCompleted() // after a panic
	buf := make([]byte, minReadBuffer)
	for kept := 0; ; {
		n, err := conn.Read(buf[kept:])
		if err != nil {
			return err
		}
		l.progress.steps.Add(1)
		rest, err := r.consume(buf[:kept+n])
		r.notifyCompleted()
		if err != nil {
			return err
		}
		if kept+n == len(buf) && len(buf) < maxReadBuffer {
			buf = make([]byte, 2*len(buf))
		}
		kept = copy(buf, rest)
	}
}

// consume takes all of data but an incomplete header, which it returns.
func (r *reader) consume(data []byte) ([]byte, error) {
	for len(data) > 0 {
		if r.target == nil {
			r.chooseTarget()
		}
		if r.opaque {
			r.push(data)
			return nil, nil
		}
		if r.scanner.Between() {
			r.kind = data[0]
		}
		n, done, err := r.scanner.Scan(data)
		if err != nil {
			return nil, err
		}
		r.target.collect(data[:n], r.scanner.Owed())
		data = data[n:]
		if r.target.Received+r.scanner.Owed() > congestion {
			r.link.congested.Store(true)
		}
		if !done {
			break
		}
		if err := r.deliver(); err != nil {
			return nil, err
		}
	}
	return data, nil
}

// chooseTarget chooses where the next frame goes.
func (r *reader) chooseTarget() {
	l := r.link
	l.mu.Lock()
	r.owner, r.opaque, r.target = l.owner, l.opaque, &r.unasked
	if l.head < len(l.queue)-l.unsent {
		r.target = l.queue[l.head]
		r.target.started = true
	}
	l.mu.Unlock()
	r.start = len(r.target.Replies)
}

// deliver deals with the frame that has just ended.
func (r *reader) deliver() error {
	x := r.target
	if x.overflow {
		if r.owner != nil || x == &r.unasked {
			return ErrTooLarge
		}
		r.start = 0
	}
	frame := wire.Frame(x.Replies[r.start:])
	if x == &r.unasked {
		if r.owner == nil && r.kind != '>' {
			return errUnasked
		}
		r.link.framing.notice(frame)
		r.push(frame)
		r.unasked, r.target = Exchange{}, nil
		return nil
	}
	if r.owner == nil && r.kind == '>' {
		// A client has redirected its invalidations to a Link that is not its own.
		x.Replies = x.Replies[:r.start]
		return nil
	}
	if r.owner != nil && !r.link.framing.answers(x, frame) {
		// A push keeps its place behind the replies that came before it.
		if r.start == 0 {
			r.push(frame)
			x.Replies = x.Replies[:0]
		}
		r.start = len(x.Replies)
		return nil
	}
	if x.Preface > 0 {
		if frame.IsError() {
			x.PrefaceError = slices.Clone(frame)
		}
		x.Preface, x.Replies = x.Preface-1, x.Replies[:r.start]
		return nil
	}
	x.spans = append(x.spans, span{r.start, len(x.Replies)})
	if len(x.spans) == x.Count {
		r.complete(x)
		return nil
	}
	if len(x.Replies) > spillSize && x.Waiter != nil && r.spill(x) {
		x.Count, x.Replies, x.spans = x.Count-len(x.spans), x.Replies[:0], x.spans[:0]
	}
	r.start = len(x.Replies)
	return nil
}

func (r *reader) complete(x *Exchange) {
	l := r.link
	l.mu.Lock()
	l.queue[l.head] = nil
	l.head++
	if l.retired && l.head == len(l.queue) {
		l.closeLocked()
	}
	if l.unsent > 0 && l.head == len(l.queue)-l.unsent {
		l.wakeWriter()
	}
	l.mu.Unlock()
	r.target = nil
	if l.congested.Load() {
		l.congested.Store(false)
	}
	if r.completed != nil {
		r.completed.IsFollowed = r.completed.Sender == x.Sender && !x.overflow
		r.notifyCompleted()
	}
	if x.overflow {
		x.Done(ErrTooLarge)
		return
	}
	r.completed = x
}

func (r *reader) notifyCompleted() {
	if x := r.completed; x != nil {
		r.completed = nil
		x.Done(nil)
	}
}

func (r *reader) spill(x *Exchange) bool {
	r.notifyCompleted()
	return x.Waiter.Spill()
}

func (r *reader) push(frame []byte) {
	r.notifyCompleted()
	if r.owner != nil {
		r.owner.Push(frame)
	}
}
