package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
)

const (
	// A pool closes a spare connection that has had fewer than minUses in a trimInterval. The
	// periodic work of an idle instance has that many reasons to overlap.
	trimInterval, minUses = 5 * time.Second, 8
	// dialTimeout bounds a new connection, which outlasts the work that has asked for it.
	dialTimeout = 5 * time.Second
	// setupStatements is how many a new connection sends.
	setupStatements = 2
	// dialPatience is how long one new connection holds up the next.
	dialPatience = 250 * time.Millisecond
	// minPatience is enough for one of an idle instance's own statements.
	minPatience = 5 * time.Millisecond
	// chanceMeetings is how often in a second two pieces of work may meet on an idle instance.
	chanceMeetings = 3
)

// A pool has the connections to one server, and leaves the application room for its own. It
// opens one at a time, and each tells how full the server is. While the server is crowded or
// refuses, work waits for the connections that are open.
type pool struct {
	// connect returns a session that is ready, by setupStatements that are paid for.
	connect func(context.Context) (*session, error)
	// hasIdle holds a token for each idle session, and mayDial one while another may be opened.
	hasIdle, mayDial chan struct{}
	meetings         *rate.Limiter
	// dialTime is how long the last connection took.
	dialTime atomic.Int64

	mu sync.Mutex // guards the rest
	// idle is in order of age. Work takes the newest, so that the others show whether they are needed.
	idle []*session
	// open counts the sessions, also those that are busy or still connecting.
	open, limit int
	isDialing   bool
	// noRoom says why the pool does not grow, or is nil.
	noRoom error
	// era counts the times that all connections were given up.
	era       int
	trimmedAt time.Time
}

func newPool(limit int, connect func(context.Context) (*session, error)) *pool {
	p := &pool{connect: connect, hasIdle: make(chan struct{}, limit), mayDial: make(chan struct{}, 1), meetings: rate.NewLimiter(chanceMeetings, chanceMeetings)}
	p.setLimit(limit)
	return p
}

// update runs change under the lock, and then allows or forbids the next connection.
func (p *pool) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	select {
	case <-p.mayDial:
	default:
	}
	if p.mayGrow() {
		p.mayDial <- struct{}{}
	}
}

func (p *pool) mayGrow() bool {
	return !p.isDialing && p.open < p.limit && p.hasRoomFor(p.open+1)
}

// hasRoomFor allows a second connection on a server that is only crowded, so that one rule whose
// table is locked does not hold up the others.
func (p *pool) hasRoomFor(open int) bool {
	crowded, isCrowded := errors.AsType[crowding](p.noRoom)
	return open == 1 || p.noRoom == nil || (open == 2 && isCrowded && !crowded.isSevere)
}

// get returns a session, which the caller has to put back.
func (p *pool) get(ctx context.Context, budget backend.Budget) (s *session, err error) {
	for s == nil && err == nil {
		if p.awaitIdle() {
			s = p.takeIdle()
			continue
		}
		select {
		case <-p.hasIdle:
			s = p.takeIdle()
		case <-p.mayDial:
			s, err = p.grow(ctx, budget)
		case <-ctx.Done():
			err = fmt.Errorf("wait for a MySQL connection: %w", ctx.Err())
		}
	}
	return s, err
}

// awaitIdle takes a token from hasIdle if that is better than to connect. Work that seldom finds
// the sessions busy waits for as long as connecting would take, which keeps an idle pool small.
func (p *pool) awaitIdle() bool {
	select {
	case <-p.hasIdle:
		return true
	default:
	}
	if !p.meetings.Allow() {
		return false
	}
	select {
	case <-p.hasIdle:
		return true
	case <-time.After(min(max(time.Duration(p.dialTime.Load()), minPatience), dialPatience)):
		return false
	}
}

// takeIdle needs a token from hasIdle. It returns nil if the server has closed the session meanwhile.
func (p *pool) takeIdle() *session {
	p.mu.Lock()
	s := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	p.mu.Unlock()
	if !s.socket.IsQuiet() {
		s.ready = false
		p.put(s)
		return nil
	}
	return s
}

// grow opens a connection, and returns whichever session is free first. It returns neither a
// session nor an error if the caller is to go on waiting.
func (p *pool) grow(ctx context.Context, budget backend.Budget) (*session, error) {
	var mayGrow bool
	p.update(func() {
		mayGrow = p.mayGrow()
		if mayGrow {
			p.open, p.isDialing = p.open+1, true
		}
	})
	if !mayGrow {
		return nil, nil
	}
	endTurn := sync.OnceFunc(func() { p.update(func() { p.isDialing = false }) })
	if err := budget.Spend(ctx, setupStatements); err != nil {
		p.update(func() { p.open-- })
		endTurn()
		return nil, err
	}
	failed := make(chan error, 1)
	go func() {
		defer time.AfterFunc(dialPatience, endTurn).Stop()
		defer endTurn()
		failed <- p.addSession()
	}()
	select {
	case <-p.hasIdle:
		return p.takeIdle(), nil
	case err := <-failed:
		return nil, err
	case <-ctx.Done():
		return nil, fmt.Errorf("connect to MySQL: %w", ctx.Err())
	}
}

// addSession fails only if the pool has no other.
func (p *pool) addSession() error {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	s, err := p.dial(ctx)
	open, _ := p.state()
	if err != nil && open == 0 {
		return err
	}
	if err == nil {
		p.update(func() { s.ready = p.hasRoomFor(p.open) })
		p.put(s)
	}
	return nil
}

// dial makes a session that open counts already.
func (p *pool) dial(ctx context.Context) (s *session, err error) {
	p.mu.Lock()
	era := p.era
	p.mu.Unlock()
	began := time.Now()
	err = panics.AsError(func() error {
		s, err = p.connect(ctx)
		return err
	})
	p.dialTime.Store(int64(time.Since(began)))
	p.update(func() {
		if err != nil {
			p.open, p.noRoom = p.open-1, err
		} else {
			s.era, s.dialedAt, p.noRoom = era, began, s.identity.crowding
		}
	})
	return s, err
}

// renew returns what a new connection says of the server. An open one makes way for it only once
// it works, because a changed password refuses none but new logins.
func (p *pool) renew(ctx context.Context, budget backend.Budget) (identity, error) {
	if err := budget.Spend(ctx, setupStatements); err != nil {
		return identity{}, err
	}
	var madeWay bool
	p.update(func() {
		madeWay = p.open >= p.limit && p.closeOldest()
		p.open++
	})
	s, err := p.dial(ctx)
	if err != nil {
		return identity{}, err
	}
	p.update(func() { s.ready = madeWay || p.closeOldest() || p.open == 1 })
	found := s.identity
	p.put(s)
	return found, nil
}

// put closes a session that has other settings than a new one, or may be with a former primary.
func (p *pool) put(s *session) {
	p.update(func() {
		if !s.ready || !s.IsValid() || s.era != p.era || p.open > p.limit {
			p.close(s)
			return
		}
		place, _ := slices.BinarySearchFunc(p.idle, s.dialedAt, func(other *session, at time.Time) int { return other.dialedAt.Compare(at) })
		s.uses, p.idle = s.uses+1, slices.Insert(p.idle, place, s)
		p.hasIdle <- struct{}{}
	})
}

// close needs mu.
func (p *pool) close(s *session) {
	_ = s.Close()
	p.open--
}

// closeOldest needs mu. It reports whether there was an idle session to close.
func (p *pool) closeOldest() bool {
	select {
	case <-p.hasIdle:
		p.close(p.idle[0])
		p.idle = slices.Delete(p.idle, 0, 1)
		return true
	default:
		return false
	}
}

// trim closes the connections that have hardly been needed, unless the server refuses new ones.
func (p *pool) trim() {
	p.update(func() {
		_, isCrowded := errors.AsType[crowding](p.noRoom)
		if time.Since(p.trimmedAt) < trimInterval || (p.noRoom != nil && !isCrowded) {
			return
		}
		needed := 0
		for _, s := range p.idle {
			if s.uses >= minUses {
				needed++
			}
		}
		for len(p.idle) > max(1, needed) && p.closeOldest() {
		}
		for _, s := range p.idle {
			s.uses = 0
		}
		p.trimmedAt = time.Now()
	})
}

func (p *pool) setLimit(limit int) {
	p.update(func() {
		for p.limit = limit; p.open > limit && p.closeOldest(); {
		}
	})
}

// reset closes the idle connections, and each of the others once it is idle.
func (p *pool) reset() {
	p.update(func() {
		for p.era++; p.closeOldest(); {
		}
	})
}

// state returns the number of connections, and why the pool does not grow, or nil.
func (p *pool) state() (open int, noRoom error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open, p.noRoom
}
