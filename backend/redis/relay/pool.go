package relay

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// idleTime is how long a spare Link, or a Group without clients, is kept.
	idleTime = 2 * time.Second
	// coresPerLane sets the number of shared Links. Fewer Links merge more
	// commands into each write, but one reader serves all of a Link's clients.
	coresPerLane = 2
)

// A Pool holds the Links to one Redis server.
type Pool struct {
	dial      Dialer
	own       Credentials
	ctx       context.Context // ends every Link
	stop      context.CancelFunc
	links     sync.WaitGroup
	all       sync.Map // has each open *Link as a key
	authConns authConns

	mu     sync.Mutex // guards groups, and each one's clients and idleSince
	groups map[Login]*Group
}

// NewPool returns a Pool that connects when it is first used. own are Levee's
// own credentials.
func NewPool(dial Dialer, own Credentials) *Pool {
	p := &Pool{dial: dial, own: own, groups: map[Login]*Group{}}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.authConns.turns = make(chan struct{}, maxAuthConns)
	p.links.Go(func() {
		ticker := time.NewTicker(idleTime / 2)
		defer ticker.Stop()
		for {
			select {
			case now := <-ticker.C:
				p.sweep(now.Add(-idleTime))
			case <-p.ctx.Done():
				return
			}
		}
	})
	return p
}

// Own returns Levee's own credentials.
func (p *Pool) Own() Credentials { return p.own }

// Close drops every Link, and waits for their goroutines.
func (p *Pool) Close() {
	p.stop()
	p.links.Wait()
}

// Drop closes every Link that is open now.
func (p *Pool) Drop() {
	for link := range p.all.Range {
		link.(*Link).Close()
	}
}

// Abandon ends the waits of the clients that can do without Redis.
func (p *Pool) Abandon() {
	for link := range p.all.Range {
		link.(*Link).abandon()
	}
}

// Logins returns those that have clients, or lately had.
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
		g = &Group{pool: p, login: login, lanes: make([]*Link, max(1, runtime.GOMAXPROCS(0)/coresPerLane))}
		p.groups[login] = g
	}
	g.clients++
	return g
}

// sweep closes what has been idle since before cutoff.
func (p *Pool) sweep(cutoff time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for login, g := range p.groups {
		g.mu.Lock()
		unused, keep := g.clients == 0 && g.idleSince.Before(cutoff), 0
		if !unused && login.Given() {
			keep = 1
		}
		for len(g.spares) > keep && (unused || g.spares[0].since.Before(cutoff)) {
			g.spares[0].link.Close()
			g.spares = g.spares[1:]
		}
		if unused {
			for _, link := range g.lanes {
				if link != nil {
					link.retire()
				}
			}
			delete(p.groups, login)
		}
		g.mu.Unlock()
	}
}

// A Group is the Links of the clients that have one Login. If that has a
// password, a spare Link is kept logged in too, for when the password changes.
type Group struct {
	pool      *Pool
	login     Login
	clients   int
	idleSince time.Time

	mu     sync.Mutex // guards lanes and spares
	lanes  []*Link
	spares []spare
}

// A spare is a Link that a client has given back.
type spare struct {
	link   *Link
	labels Labels
	since  time.Time
}

// Labels are what a client has told Redis about itself.
type Labels struct {
	Name, Library, Version string
}

// Pool returns the one that g is in.
func (g *Group) Pool() *Pool { return g.pool }

// Leave undoes a Join.
func (g *Group) Leave() {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	g.clients--
	g.idleSince = time.Now()
}

// Shared returns a Link for commands that neither block nor change the
// connection's state. Clients spread over the Links by their number.
func (g *Group) Shared(client int) *Link {
	g.mu.Lock()
	defer g.mu.Unlock()
	lane := &g.lanes[client%len(g.lanes)]
	if link := *lane; link != nil {
		if !link.congested.Load() && !link.failed() {
			return link
		}
		// Another client may be about to send on it.
		time.AfterFunc(idleTime, link.retire)
	}
	*lane = g.pool.Open(g.login)
	if g.login.Given() && !g.login.ForScripts && len(g.spares) == 0 {
		g.spares = append(g.spares, spare{link: g.pool.Open(g.login), since: time.Now()})
	}
	return *lane
}

// Connect waits until the client's shared Link and the spares have tried to log
// in. The client then keeps its access if the password changes, as in Redis.
func (g *Group) Connect(client int) error {
	link := g.Shared(client)
	g.mu.Lock()
	spares := slices.Clone(g.spares)
	g.mu.Unlock()
	for _, s := range spares {
		<-s.link.ready
	}
	<-link.ready
	link.mu.Lock()
	defer link.mu.Unlock()
	return link.err
}

// Borrow returns a Link for owner alone, and the labels that it carries.
func (g *Group) Borrow(owner Owner) (*Link, Labels) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(g.spares) > 0 {
		last := g.spares[len(g.spares)-1]
		g.spares = slices.Delete(g.spares, len(g.spares)-1, len(g.spares))
		if last.link.Own(owner) {
			return last.link, last.labels
		}
	}
	link := g.pool.Open(g.login)
	link.Own(owner)
	return link, Labels{}
}

// Return takes back a borrowed Link that has no state but its labels.
func (g *Group) Return(link *Link, labels Labels) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if link.Own(nil) {
		g.spares = append(g.spares, spare{link, labels, time.Now()})
	}
}
