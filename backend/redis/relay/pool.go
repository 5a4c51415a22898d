package relay

import (
	"context"
	"iter"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"levee/backend/panics"
	"levee/backend/pause"
)

const (
	// idleTime is how long a spare Link, or a Group without clients, is kept.
	idleTime = 2 * time.Second
	// coresPerSharedLink sets the number of shared Links. Fewer Links merge more
	// commands into each write, but one reader serves all of a Link's clients.
	coresPerSharedLink = 2
	// maxConnecting leaves most of a stalled Redis's tcp-backlog to others.
	maxConnecting = 64
)

// A Pool holds the Links to one Redis server.
type Pool struct {
	// Own returns Levee's own credentials.
	Own func() Credentials

	dial      Dialer
	health    *Health
	ctx       context.Context // ends every Link
	stop      context.CancelFunc
	links     panics.Group
	all       sync.Map // has each open *Link as a key
	authConns authConns
	tunnel    tunnel
	// connecting has a token for each Link that has yet to log in.
	connecting chan struct{}

	mu     sync.Mutex // guards groups, and each one's clients and idleSince
	groups map[Login]*Group
}

// NewPool returns a Pool that connects when it is first used. timeout is redis.timeout.
func NewPool(dial Dialer, own func() Credentials, timeout time.Duration) *Pool {
	p := &Pool{Own: own, dial: dial, groups: map[Login]*Group{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.health = newHealth(p.ctx, timeout)
	p.connecting = make(chan struct{}, maxConnecting)
	p.authConns.turns = make(chan struct{}, maxAuthConns)
	p.authConns.Group = &Group{pool: p, login: Login{Credentials: Credentials{AsConnected: true}}}
	p.links.Keep(p.ctx, func(ctx context.Context) {
		for pause.For(ctx, idleTime/2) {
			p.closeIdle(time.Now().Add(-idleTime))
		}
	})
	return p
}

// Health returns the server's Health, which changes only during Watch.
func (p *Pool) Health() *Health { return p.health }

// Close drops every Link, and waits for their goroutines.
func (p *Pool) Close() {
	p.stop()
	p.links.Wait()
}

func (p *Pool) openLinks() iter.Seq[*Link] {
	return func(yield func(*Link) bool) {
		p.all.Range(func(link, _ any) bool { return yield(link.(*Link)) })
	}
}

// Drop closes every Link that is open now.
func (p *Pool) Drop() {
	for link := range p.openLinks() {
		link.Close()
	}
}

// Renew closes the Links that were opened before cutoff. The others finish what they
// have begun, and are then replaced.
func (p *Pool) Renew(cutoff time.Time) {
	for link := range p.openLinks() {
		if link.opened.Before(cutoff) {
			link.Close()
		} else {
			link.avoid()
		}
	}
}

// Owners yields the ConnInfo of each Link, and its Owner or nil.
func (p *Pool) Owners() iter.Seq2[ConnInfo, Owner] {
	return func(yield func(ConnInfo, Owner) bool) {
		for link := range p.openLinks() {
			link.mu.Lock()
			ends, owner := link.info, link.owner
			link.mu.Unlock()
			if !yield(ends, owner) {
				return
			}
		}
	}
}

// Logins returns the logins that have clients, or recently had.
func (p *Pool) Logins() []Login {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.groups))
}

// Shared returns a shared Link for a caller that keeps no Group.
func (p *Pool) Shared(login Login, client int) *Link {
	g := p.Join(login)
	defer g.Leave()
	return g.Shared(client)
}

// Join returns the Group for login. The caller must Leave it.
func (p *Pool) Join(login Login) *Group {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.groups[login]
	if g == nil {
		g = &Group{pool: p, login: login, shared: make([]*Link, max(1, runtime.GOMAXPROCS(0)/coresPerSharedLink))}
		p.groups[login] = g
	}
	g.clients++
	return g
}

// closeIdle closes what has been idle since before cutoff.
func (p *Pool) closeIdle(cutoff time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for login, g := range p.groups {
		g.mu.Lock()
		unused, keep := g.clients == 0 && g.idleSince.Before(cutoff), 0
		if !unused && login.Given() {
			keep = 1
		}
		for len(g.spares) > keep && (unused || g.spares[0].spareSince.Before(cutoff)) {
			g.spares[0].Close()
			g.spares = g.spares[1:]
		}
		for _, spare := range g.spares {
			if spare.spareSince.Before(cutoff) {
				// Without its name, CLIENT LIST does not show it as its last client.
				spare.Label(Labels{Library: spare.labels.Library, Version: spare.labels.Version})
			}
		}
		if unused {
			for _, link := range g.shared {
				if link != nil {
					link.retire()
				}
			}
			delete(p.groups, login)
		}
		g.mu.Unlock()
	}
}
