package converge

import (
	"fmt"
	"syscall"
	"time"
)

// slowStream is the bandwidth from the database during a change, in kB a second. A change of
// every shop then takes about as long to arrive as longChange.
const (
	slowStream              = 250
	shortChange, longChange = 300 * time.Millisecond, 1500 * time.Millisecond
)

// A change is what one session does.
type change struct {
	name string
	// lasts is about how long it takes to reach the instances.
	lasts      time.Duration
	statements func(*site) []string
}

func (s *site) newName() string { return fmt.Sprintf("'%060d'", s.random.Uint64()) }

// renameSome changes a tenth of the shops.
func (s *site) renameSome() string {
	return fmt.Sprintf("UPDATE shop SET name = %s WHERE id %% 10 = %d", s.newName(), s.random.IntN(10))
}

// reshape adds a column at a place, or drops it again.
func (s *site) reshape(place string) string {
	if _, err := s.db.admin.Exec("SELECT extra FROM shop LIMIT 0"); err == nil {
		return "ALTER TABLE shop DROP extra"
	}
	return "ALTER TABLE shop ADD extra INT " + place
}

var largeTransaction = change{"a large transaction", longChange, func(s *site) []string {
	return []string{fmt.Sprintf("UPDATE shop SET name = %s, owner_id = 1 + (id + %d) %% %d", s.newName(), s.random.IntN(owners), owners)}
}}

var commonChanges = []change{
	largeTransaction, largeTransaction, largeTransaction,
	{"small transactions", shortChange, func(s *site) (all []string) {
		for range 30 {
			id := 1 + s.random.IntN(cardRule.ids)
			all = append(all, pick(s.random, fmt.Sprintf("UPDATE shop SET name = %s WHERE id = %d", s.newName(), id),
				fmt.Sprint("DELETE FROM shop WHERE id = ", id), fmt.Sprintf("INSERT INTO review (shop_id) VALUES (%d)", id)), fmt.Sprintf(s.db.sleep, 0.01))
		}
		return all
	}},
	{"a delete of an owner", shortChange, func(s *site) []string {
		return []string{fmt.Sprint("DELETE FROM accounts.owner WHERE id = ", 1+s.random.IntN(owners))}
	}},
	{"a delete of a tenant", shortChange, func(s *site) []string {
		return []string{fmt.Sprint("DELETE FROM accounts.tenant WHERE id = ", 1+s.random.IntN(tenants))}
	}},
}

// A fault strikes during a change. It is over when strike returns, but an instance may stay stopped.
type fault struct {
	name   string
	strike func(s *site, victim *instance)
	// endsSessions is set if the change may fail.
	endsSessions bool
}

const briefly, stall = 500 * time.Millisecond, 2600 * time.Millisecond

var faults = []fault{
	{name: "no fault", strike: func(*site, *instance) {}},
	{name: "no fault", strike: func(*site, *instance) {}},
	{name: "an instance stops", strike: func(s *site, victim *instance) { s.stop(victim, syscall.SIGTERM) }},
	{name: "an instance is killed", strike: func(s *site, victim *instance) { s.stop(victim, syscall.SIGKILL) }},
	{name: "an instance freezes", strike: func(_ *site, victim *instance) {
		victim.Freeze()
		time.Sleep(stall)
		victim.Thaw()
	}},
	{name: "Redis refuses connections", strike: func(s *site, _ *instance) {
		s.toRedis.Cut()
		time.Sleep(briefly)
		s.must(s.toRedis.Restore())
	}},
	{name: "Redis stalls", strike: func(s *site, _ *instance) {
		s.redis.Freeze()
		time.Sleep(stall)
		s.redis.Thaw()
	}},
	{name: "Redis restarts from a snapshot", strike: func(s *site, _ *instance) { s.must(s.redis.Restart()) }},
	{name: "the database refuses connections", strike: func(s *site, _ *instance) {
		s.toDatabase.Cut()
		time.Sleep(briefly)
		s.must(s.toDatabase.Restore())
	}},
	{name: "the database crashes", endsSessions: true, strike: func(s *site, _ *instance) { s.must(s.db.crash()) }},
}
