package sqlsource

import (
	"context"
	"fmt"
	"math"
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
	// periodic jobs of an idle instance overlap less often than that.
	trimInterval, minUses = 5 * time.Second, 8
	// dialTimeout bounds a new connection. Dialling goes on even if the work that needed it has given up.
	dialTimeout = 5 * time.Second
	// setupStatements is the number of statements that a new connection sends.
	setupStatements = 2
	// maxDialWait is how long one new connection holds up the next.
	maxDialWait = 250 * time.Millisecond
	// minIdleWait is the shortest wait for a busy session. It is enough for one of an idle instance's statements.
	minIdleWait = 5 * time.Millisecond
	// idleWaitsPerSecond is how often work may wait for a busy session, instead of connecting at once.
	idleWaitsPerSecond = 3
)

// shareOf returns how many of a server's connections may be in use for Levee to open a further one.
func shareOf(maxConnections int) int { return maxConnections - maxConnections/5 }

// roomOn returns how many connections a pool may have to a server, and the reason for any bound.
// A server that is only crowded gets two, so that one rule whose table is locked does not hold up the others.
func roomOn(server ServerInfo) (room int, noRoom error) {
	allowed := server.MaxConnections
	if server.Connected <= shareOf(allowed) {
		return math.MaxInt, nil
	}
	noRoom = fmt.Errorf("less than a fifth of the server's %d connections are free", allowed)
	if server.Connected > allowed-allowed/10 {
		return 1, noRoom
	}
	return 2, noRoom
}

// A pool has the connections to one server, and leaves the application room for its own. It
// opens one at a time, and each new one shows how full the server is. While the server is crowded
// or refuses logins, work waits for the connections that are open.
type pool struct {
	product string
	// connect returns a new session. Its setupStatements have been paid for.
	connect func(context.Context) (*Session, error)
	// hasIdle holds a token for each idle session, and mayDial one while another may be opened.
	hasIdle, mayDial chan struct{}
	idleWaits        *rate.Limiter
	// dialTime is how long the last connection took.
	dialTime atomic.Int64

	mu sync.Mutex // guards the rest
	// idle is in order of age. Work takes the newest, so that the others show whether they are needed.
	idle []*Session
	// open counts the sessions, also those that are busy or still connecting.
	open, limit int
	isDialing   bool
	// room and noRoom are what roomOn said of the last new connection, or 0 and why that failed.
	room               int
	noRoom             error
	resetAt, trimmedAt time.Time
}

func newPool(product string, limit int, connect func(context.Context) (*Session, error)) *pool {
	p := &pool{
		product: product, connect: connect, room: math.MaxInt,
		hasIdle: make(chan struct{}, limit), mayDial: make(chan struct{}, 1), idleWaits: rate.NewLimiter(idleWaitsPerSecond, idleWaitsPerSecond),
	}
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

func (p *pool) mayGrow() bool { return !p.isDialing && p.open < min(p.limit, max(1, p.room)) }

// get returns a session, which the caller has to put back.
func (p *pool) get(ctx context.Context, budget backend.Budget) (s *Session, err error) {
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
			err = fmt.Errorf("wait for a %s connection: %w", p.product, ctx.Err())
		}
	}
	return s, err
}

// awaitIdle reports whether it took a token from hasIdle. If all sessions are seldom busy, it
// waits for as long as connecting would take, which keeps the pool of an idle instance small.
func (p *pool) awaitIdle() bool {
	select {
	case <-p.hasIdle:
		return true
	default:
	}
	if !p.idleWaits.Allow() {
		return false
	}
	select {
	case <-p.hasIdle:
		return true
	case <-time.After(min(max(time.Duration(p.dialTime.Load()), minIdleWait), maxDialWait)):
		return false
	}
}

// takeIdle needs a token from hasIdle. It returns nil if the server has closed the session meanwhile.
func (p *pool) takeIdle() (s *Session) {
	p.update(func() { s, p.idle = p.idle[len(p.idle)-1], p.idle[:len(p.idle)-1] })
	if !s.socket.IsQuiet() {
		p.update(func() { p.close(s) })
		return nil
	}
	return s
}

// grow opens a connection, and returns whichever session is free first. It returns neither a session
// nor an error if the caller is to go on waiting, as it is after a failure while other sessions are open.
func (p *pool) grow(ctx context.Context, budget backend.Budget) (*Session, error) {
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
	if err := budget.Spend(ctx, setupStatements); err != nil {
		p.update(func() { p.open, p.isDialing = p.open-1, false })
		return nil, err
	}
	dialed := make(chan error, 1)
	go func() {
		endTurn := sync.OnceFunc(func() { p.update(func() { p.isDialing = false }) })
		defer time.AfterFunc(maxDialWait, endTurn).Stop()
		defer endTurn()
		ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
		defer cancel()
		_, err := p.dial(ctx, func() bool { return p.open <= p.room })
		if open, _ := p.state(); open > 0 {
			err = nil
		}
		dialed <- err
	}()
	select {
	case <-p.hasIdle:
		return p.takeIdle(), nil
	case err := <-dialed:
		return nil, err
	case <-ctx.Done():
		return nil, fmt.Errorf("connect to %s: %w", p.product, ctx.Err())
	}
}

// dial makes an idle session that p.open counts already. It closes it again unless keeps, which runs under the lock, says yes.
func (p *pool) dial(ctx context.Context, keeps func() bool) (found ServerInfo, err error) {
	var s *Session
	began := time.Now()
	err = panics.AsError(func() error {
		s, err = p.connect(ctx)
		return err
	})
	p.dialTime.Store(int64(time.Since(began)))
	if err != nil {
		p.update(func() { p.open, p.room, p.noRoom = p.open-1, 0, err })
		return found, err
	}
	found, s.dialedAt = s.Identity, began
	p.update(func() {
		p.room, p.noRoom = roomOn(found)
		s.Reusable = keeps()
	})
	p.put(s)
	return found, nil
}

// renew returns what a new connection says of the server. The new connection replaces an open one,
// but only once it works: after a change of password, open connections still work and new ones do not.
func (p *pool) renew(ctx context.Context, budget backend.Budget) (ServerInfo, error) {
	if err := budget.Spend(ctx, setupStatements); err != nil {
		return ServerInfo{}, err
	}
	var hasReplaced bool
	p.update(func() {
		hasReplaced = p.open >= p.limit && p.closeOldest()
		p.open++
	})
	return p.dial(ctx, func() bool { return hasReplaced || p.closeOldest() || p.open == 1 })
}

// put takes a session back. It closes one that is not reusable, or may be connected to a former primary.
func (p *pool) put(s *Session) {
	p.update(func() {
		if !s.Reusable || !s.conn.IsValid() || !s.dialedAt.After(p.resetAt) || p.open > p.limit {
			p.close(s)
			return
		}
		place, _ := slices.BinarySearchFunc(p.idle, s.dialedAt, func(other *Session, at time.Time) int { return other.dialedAt.Compare(at) })
		s.uses, p.idle = s.uses+1, slices.Insert(p.idle, place, s)
		p.hasIdle <- struct{}{}
	})
}

// close needs mu.
func (p *pool) close(s *Session) {
	_ = s.conn.Close()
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
		if time.Since(p.trimmedAt) < trimInterval || p.room == 0 {
			return
		}
		needed := 0
		for _, s := range p.idle {
			if s.uses >= minUses {
				needed++
			}
			s.uses = 0
		}
		for len(p.idle) > max(1, needed) && p.closeOldest() {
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
		for p.resetAt = time.Now(); p.closeOldest(); {
		}
	})
}

// state returns the number of connections, and why the pool does not grow, or nil.
func (p *pool) state() (open int, noRoom error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open, p.noRoom
}
