package handler

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend/redis/relay"
	"levee/wire/command"
)

// An instance numbers its clients from a random start in this range. The IDs then differ from Redis's own
// and from those of other instances, and are exact as JavaScript numbers.
const minFirstID, maxFirstID = 1 << 40, 1 << 52

// A Registry has a Registration for each of an instance's clients. The zero value is empty.
type Registry struct {
	mu            sync.Mutex // guards the rest
	registrations map[*Registration]struct{}
	lastID        int64
}

// A Registration is what CLIENT LIST shows of one client. Any goroutine may read it.
type Registration struct {
	id    int64
	conn  Conn
	since time.Time

	state atomic.Pointer[registeredState]
	// last is the first command of its last batch, which began at the age activeAt.
	last     atomic.Pointer[command.Spec]
	activeAt atomic.Int64
	// knowsRedisID is set once the client has been told its own connection's ID.
	knowsRedisID atomic.Bool
}

type registeredState struct {
	login  relay.Login
	labels relay.Labels
}

// A RegisteredOwner is a relay.Owner that is a client.
type RegisteredOwner interface{ Registration() *Registration }

// Join returns the Registration of a client that has just connected.
func (r *Registry) Join(conn Conn) *Registration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.registrations == nil {
		r.registrations, r.lastID = map[*Registration]struct{}{}, minFirstID+rand.Int64N(maxFirstID-minFirstID)
	}
	r.lastID++
	registration := &Registration{id: r.lastID, conn: conn, since: time.Now()}
	registration.state.Store(&registeredState{})
	r.registrations[registration] = struct{}{}
	return registration
}

// Leave undoes Join.
func (r *Registry) Leave(registration *Registration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.registrations, registration)
}

// all returns the registrations, the oldest first.
func (r *Registry) all() []*Registration {
	r.mu.Lock()
	registrations := slices.Collect(maps.Keys(r.registrations))
	r.mu.Unlock()
	slices.SortFunc(registrations, func(a, b *Registration) int { return cmp.Compare(a.id, b.id) })
	return registrations
}

func (c *Registration) noteBatch(first *command.Spec) {
	c.last.Store(first)
	c.activeAt.Store(int64(time.Since(c.since)))
}

func (c *Registration) noteState(s *State) { c.state.Store(&registeredState{s.Login, s.Labels}) }

// sharingEntry has the fields of Redis 7.2, as they are for an idle client.
const sharingEntry = "id= addr= laddr= fd=-1 name= age= idle= flags=N db= sub=0 psub=0 ssub=0 multi=-1 qbuf=0 qbuf-free=0 argv-mem=0 " +
	"multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r cmd= user= redir=-1 resp= lib-name= lib-ver="

// entry returns the line of a client that has no connection of its own to Redis.
func (c *Registration) entry() clientEntry {
	e, s := c.relabel(parseEntry(sharingEntry)), c.state.Load()
	e.set("id", strconv.FormatInt(c.id, 10))
	e.set("db", strconv.Itoa(s.login.DB))
	e.set("user", s.login.Name())
	e.set("resp", "2")
	if s.login.RESP3 {
		e.set("resp", "3")
	}
	e.set("cmd", "NULL")
	if last := c.last.Load(); last != nil && last.IsKnown() {
		e.set("cmd", last.Name)
	}
	return e
}

// relabel turns Redis's line for a connection into the line of the client that holds it. The connection
// may go to another client a moment later, so Redis's ID is kept only if the client has been told it.
func (c *Registration) relabel(e clientEntry) clientEntry {
	if !c.knowsRedisID.Load() {
		e.set("id", strconv.FormatInt(c.id, 10))
	}
	labels, age := c.state.Load().labels, time.Since(c.since)
	addr, local := c.conn.RemoteAddr().String(), c.conn.LocalAddr().String()
	if c.conn.LocalAddr().Network() == "unix" {
		addr, local = local+":0", local+":0" // as Redis has it
	}
	e.set("addr", addr)
	e.set("laddr", local)
	e.set("name", labels.Name)
	e.set("lib-name", labels.Library)
	e.set("lib-ver", labels.Version)
	e.set("age", strconv.Itoa(int(age.Seconds())))
	e.set("idle", strconv.Itoa(int((age - time.Duration(c.activeAt.Load())).Seconds())))
	return e
}
