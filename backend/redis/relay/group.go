package relay

import (
	"slices"
	"sync"
	"time"

	"levee/wire"
)

// A Group is the Links of the clients that have one Login. If the Login has a password, a spare Link is kept logged in
// too, for when the password changes.
type Group struct {
	pool      *Pool
	login     Login
	clients   int
	idleSince time.Time

	mu     sync.Mutex // guards shared and spares
	shared []*Link
	// spares are the Links that clients have given back, the oldest first.
	spares []*Link
}

// Labels are what a client has told Redis about itself.
type Labels struct {
	Name, Library, Version string
}

// Label tells Redis whose connection the Link now is.
func (l *Link) Label(labels Labels) {
	if labels == l.labels {
		return
	}
	x := &Exchange{Done: func(error) {}}
	if l.labels.Name != labels.Name {
		x.Add(wire.AppendCommand(nil, "CLIENT", "SETNAME", labels.Name))
	}
	if l.labels.Library != labels.Library {
		x.Add(wire.AppendCommand(nil, "CLIENT", "SETINFO", "LIB-NAME", labels.Library))
	}
	if l.labels.Version != labels.Version {
		x.Add(wire.AppendCommand(nil, "CLIENT", "SETINFO", "LIB-VER", labels.Version))
	}
	l.labels = labels
	l.Send(x)
}

// Pool returns the Pool that g belongs to.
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
	place := &g.shared[client%len(g.shared)]
	if link := *place; link != nil {
		if !link.congested.Load() && link.IsUsable() {
			return link
		}
		// Another client may be about to send on it.
		time.AfterFunc(idleTime, link.retire)
	}
	*place = g.pool.Open(g.login)
	if g.login.Given() && !g.login.ForScripts && len(g.spares) == 0 {
		g.spares = append(g.spares, g.pool.Open(g.login))
	}
	return *place
}

// Connect waits until the client's shared Link and the spares have tried to log
// in. The client then keeps its access if the password changes, as in Redis.
func (g *Group) Connect(client int) error {
	link := g.Shared(client)
	g.mu.Lock()
	spares := slices.Clone(g.spares)
	g.mu.Unlock()
	for _, spare := range spares {
		<-spare.ready
	}
	<-link.ready
	link.mu.Lock()
	defer link.mu.Unlock()
	return link.err
}

// Borrow returns a Link for owner alone. It may have the labels of an earlier owner.
func (g *Group) Borrow(owner Owner) *Link {
	g.mu.Lock()
	defer g.mu.Unlock()
	for len(g.spares) > 0 {
		last := g.spares[len(g.spares)-1]
		g.spares = slices.Delete(g.spares, len(g.spares)-1, len(g.spares))
		if last.IsUsable() {
			last.Own(owner)
			return last
		}
		last.Close()
	}
	link := g.pool.Open(g.login)
	link.Own(owner)
	return link
}

// Return takes back a borrowed Link that has no state but its labels.
func (g *Group) Return(link *Link) {
	g.mu.Lock()
	defer g.mu.Unlock()
	link.Own(nil)
	link.spareSince = time.Now()
	g.spares = append(g.spares, link)
}
