package budget

import (
	"container/list"
	"context"
	"sync"
)

// A holder is one kind of work of one rule. Connections are shared out among holders.
type holder struct {
	account *Account
	purpose Purpose
}

// conns shares out connections so that slow work cannot take them all. A holder gets another only
// while it has fewer than twice the number that would then be free. So a lone holder gets about two
// thirds, each of several gets less, and the last connection is kept for a holder that has none.
type conns struct {
	size int

	mu     sync.Mutex // guards the rest
	free   int
	shares map[holder]*share
	// arrivals numbers the waiters.
	arrivals uint64
}

// A share counts one holder's connections and waiters. It exists only while there are any.
type share struct {
	held    int
	waiters list.List // of *connWaiter
}

type connWaiter struct {
	arrival uint64
	granted chan struct{}
}

func newConns(size int) *conns { return &conns{size: size, free: size, shares: map[holder]*share{}} }

func (c *conns) mayTake(s *share) bool { return c.free > 0 && (s.held == 0 || s.held < 2*(c.free-1)) }

func (c *conns) take(ctx context.Context, h holder) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.shares[h]
	if s == nil {
		s = &share{}
		c.shares[h] = s
	}
	if c.mayTake(s) {
		s.held++
		c.free--
		return nil
	}

	c.arrivals++
	w := &connWaiter{arrival: c.arrivals, granted: make(chan struct{})}
	place := s.waiters.PushBack(w)
	c.mu.Unlock()
	select {
	case <-w.granted:
	case <-ctx.Done():
	}
	c.mu.Lock()
	select {
	case <-w.granted:
		return nil
	default:
		s.waiters.Remove(place)
		c.forgetIfUnused(h)
		return ctx.Err()
	}
}

func (c *conns) give(h holder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shares[h].held--
	c.free++
	c.forgetIfUnused(h)
	for s := c.neediest(); s != nil; s = c.neediest() {
		s.held++
		c.free--
		close(s.waiters.Remove(s.waiters.Front()).(*connWaiter).granted)
	}
}

// neediest returns the share that is to get the next connection, or nil.
func (c *conns) neediest() (best *share) {
	since := func(s *share) uint64 { return s.waiters.Front().Value.(*connWaiter).arrival }
	for _, s := range c.shares {
		if s.waiters.Len() == 0 || !c.mayTake(s) {
			continue
		}
		if best == nil || s.held < best.held || (s.held == best.held && since(s) < since(best)) {
			best = s
		}
	}
	return best
}

func (c *conns) forgetIfUnused(h holder) {
	if s := c.shares[h]; s.held == 0 && s.waiters.Len() == 0 {
		delete(c.shares, h)
	}
}
