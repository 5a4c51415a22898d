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

// An instance numbers its clients from a random start between these. That is beyond Redis's
// own IDs, apart from those of other instances, and exact as a JavaScript number.
const minFirstID, maxFirstID = 1 << 40, 1 << 52

// A Roster has a Card for each of an instance's clients. The zero value is empty.
type Roster struct {
	mu     sync.Mutex // guards the rest
	cards  map[*Card]struct{}
	lastID int64
}

// A Card is what other clients may know of one. Any goroutine may read it.
type Card struct {
	id    int64
	conn  Conn
	since time.Time

	state atomic.Pointer[cardState]
	// last is the first command of its last batch, which began at the age activeAt.
	last     atomic.Pointer[command.Spec]
	activeAt atomic.Int64
	// knowsRedisID is set once the client has been told its own connection's ID.
	knowsRedisID atomic.Bool
}

type cardState struct {
	login  relay.Login
	labels relay.Labels
}

// A CardHolder is a relay.Owner that is a client.
type CardHolder interface{ Card() *Card }

// Join returns the Card of a client that has just connected.
func (r *Roster) Join(conn Conn) *Card {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cards == nil {
		r.cards, r.lastID = map[*Card]struct{}{}, minFirstID+rand.Int64N(maxFirstID-minFirstID)
	}
	r.lastID++
	card := &Card{id: r.lastID, conn: conn, since: time.Now()}
	card.state.Store(&cardState{})
	r.cards[card] = struct{}{}
	return card
}

// Leave undoes Join.
func (r *Roster) Leave(card *Card) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.cards, card)
}

// all returns the cards, the oldest first.
func (r *Roster) all() []*Card {
	r.mu.Lock()
	cards := slices.Collect(maps.Keys(r.cards))
	r.mu.Unlock()
	slices.SortFunc(cards, func(a, b *Card) int { return cmp.Compare(a.id, b.id) })
	return cards
}

func (c *Card) noteBatch(first *command.Spec) {
	c.last.Store(first)
	c.activeAt.Store(int64(time.Since(c.since)))
}

func (c *Card) noteState(s *State) { c.state.Store(&cardState{s.Login, s.Labels}) }

// sharingEntry has the fields of Redis 7.2, as they are for an idle client.
const sharingEntry = "id= addr= laddr= fd=-1 name= age= idle= flags=N db= sub=0 psub=0 ssub=0 multi=-1 qbuf=0 qbuf-free=0 argv-mem=0 " +
	"multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem=0 tot-mem=0 events=r cmd= user= redir=-1 resp= lib-name= lib-ver="

// entry returns the line of a client that has no connection of its own to Redis.
func (c *Card) entry() clientEntry {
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

// relabel makes Redis's line for a connection that of the client which has it. The
// connection may be another's a moment later, so its ID is shown only if the client has it.
func (c *Card) relabel(e clientEntry) clientEntry {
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
