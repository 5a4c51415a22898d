package session

import "sync"

// maxPushBacklog is Redis's own limit for a subscriber that falls behind.
const maxPushBacklog = 32 << 20

// output writes to the client. It keeps what Redis sends of its own accord behind
// the replies that came first:
//
//	Redis: answers GET k, and then says that k is invalid
//	Levee: is still resolving a miss in that batch, and passes on the invalidation
//	client: hears that k is invalid, then gets its old value, and keeps it
type output struct {
	peer   Peer
	failed func(error)

	mu      sync.Mutex // guards the rest
	holding bool
	held    []byte
	backlog int // at most this much of what waits for the client is pushes
}

// write never waits for the client.
func (o *output) write(p []byte) {
	if len(p) == 0 {
		return
	}
	if _, err := o.peer.Write(p); err != nil {
		o.failed(err)
	}
}

// push takes a frame that answers no command. If all output is pushes, their limit
// does not apply.
func (o *output) push(frame []byte, allOutput bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.backlog = min(o.backlog, o.peer.Waiting()+len(o.held)) + len(frame)
	switch {
	case o.backlog > maxPushBacklog && !allOutput:
		o.failed(ErrBacklog)
	case o.holding:
		o.held = append(o.held, frame...)
	default:
		o.write(frame)
	}
}

func (o *output) holdPushes() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.holding = true
}

func (o *output) releasePushes() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.write(o.held)
	o.holding, o.held = false, nil
}
