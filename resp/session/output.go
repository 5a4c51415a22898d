package session

import (
	"slices"
	"time"

	"levee/resp/handler"
)

// maxPushBacklog is Redis's own limit for a subscriber that falls behind.
const maxPushBacklog = 32 << 20

// Shared values are written pacedPiece at a time, to a client that takes each within pacePatience.
const pacedPiece, pacePatience = 64 << 10, 100 * time.Millisecond

// output writes to the client. The session sees to it that one goroutine does so at a time.
type output struct {
	peer   Peer
	failed func(error)
	// isCut is set once a reply has been left out, so that no later one may follow.
	isCut bool
	// notReading is set if the client has failed to keep pace, and has yet to catch up.
	notReading bool
	// pushBacklog is an upper bound on the bytes of pushes that wait for the client.
	pushBacklog int
	// held is what the peer was last told by Hold.
	held int
}

// write never waits for the client.
func (o *output) write(p []byte) {
	if len(p) == 0 || o.isCut {
		return
	}
	if _, err := o.peer.Write(p); err != nil {
		o.failed(err)
	}
}

// noteHeld tells the peer how many bytes of replies wait for their turn. Small amounts count as 0, which
// spares the peer's lock.
func (o *output) noteHeld(held int) {
	if held <= maxCopied {
		held = 0
	}
	if held == o.held {
		return
	}
	o.held = held
	if err := o.peer.Hold(held); err != nil {
		o.failed(err)
	}
}

// writeCalls writes replies that are too large to be copied together.
func (o *output) writeCalls(calls []handler.Call) {
	var out []byte
	for i := range calls {
		c := &calls[i]
		out = append(out, c.Pushes...)
		switch {
		case c.Muted:
		case c.Pieces != nil:
			for _, piece := range c.Pieces {
				out = o.appendPaced(out, piece)
			}
		case len(out)+len(c.Reply) > maxCopied:
			o.write(out)
			o.write(c.Reply)
			out = out[:0]
		default:
			out = append(out, c.Reply...)
		}
	}
	o.write(out)
}

// appendPaced is append, for a value that many replies share. It writes the buffer out whenever it is full, and waits
// for a client that is reading, so that copies of the value do not pile up. It does not wait for a client that has
// stopped reading, which may be sending its whole pipeline first.
func (o *output) appendPaced(out, value []byte) []byte {
	for piece := range slices.Chunk(value, pacedPiece) {
		out = append(out, piece...)
		if len(out) < pacedPiece {
			continue
		}
		o.notReading = o.peer.Waiting() > 0 && (o.notReading || !o.peer.AwaitSent(pacePatience))
		o.write(out)
		out = out[:0]
	}
	return out
}

// admitPush reports whether the client is still within maxPushBacklog with another push. held is
// what waits for it in the session.
func (o *output) admitPush(size, held int) bool {
	o.pushBacklog = min(o.pushBacklog, o.peer.Waiting()+held) + size
	return o.pushBacklog <= maxPushBacklog
}
