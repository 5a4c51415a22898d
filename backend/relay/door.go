package relay

import (
	"context"
	"errors"
	"sync"

	"levee/resp/wire"
)

// maxDoors bounds the Links on which logins are tried.
const maxDoors = 4

// doors are the Links on which Redis judges logins and other changes of state.
// Each carries one Exchange at a time: Redis closes a connection that is not
// logged in and has many replies waiting.
type doors struct {
	turns chan struct{}

	mu   sync.Mutex // guards idle
	idle []*Link
}

// Try runs commands as a new connection would, and returns their replies. They
// must change nothing but the connection's state, since they may be sent twice.
func (p *Pool) Try(ctx context.Context, commands ...[]byte) ([]wire.Frame, error) {
	select {
	case p.doors.turns <- struct{}{}:
		defer func() { <-p.doors.turns }()
	case <-ctx.Done():
		return nil, ErrUnreachable
	}
	// A door is closed when the user of its last login is deleted.
	replies, err := p.tryOnce(ctx, commands)
	if errors.Is(err, ErrLost) && ctx.Err() == nil {
		replies, err = p.tryOnce(ctx, commands)
	}
	if errors.Is(err, ErrLost) {
		return nil, ErrUnreachable
	}
	return replies, err
}

func (p *Pool) tryOnce(ctx context.Context, commands [][]byte) ([]wire.Frame, error) {
	x := &Exchange{}
	x.Add(wire.AppendCommand(nil, "RESET"))
	for _, c := range commands {
		x.Add(c)
	}
	link := p.takeDoor()
	if err := link.Do(ctx, x); err != nil {
		link.Close()
		return nil, err
	}
	p.doors.mu.Lock()
	p.doors.idle = append(p.doors.idle, link)
	p.doors.mu.Unlock()

	replies := make([]wire.Frame, len(commands))
	for i := range replies {
		replies[i] = x.Reply(1 + i)
	}
	return replies, nil
}

func (p *Pool) takeDoor() *Link {
	d := &p.doors
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.idle) > 0 {
		link := d.idle[len(d.idle)-1]
		if d.idle = d.idle[:len(d.idle)-1]; !link.failed() {
			return link
		}
	}
	return p.Open(Login{})
}
