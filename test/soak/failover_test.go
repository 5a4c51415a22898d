package soak

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"levee/test/testserver"
)

// These faults move a name, and leave the open connections with the demoted server. Until
// an instance has noticed, it may take that server's word for a hit or for an absence. So
// the writes of that time count as ending with it, but not those of the strong rule.

// recentlyUsed matches a line of CLIENT LIST.
var recentlyUsed = regexp.MustCompile(` idle=[01] `)

// moveRedis loses no write, since FAILOVER waits for the replica.
func (tr *traffic) moveRedis() {
	old, next := tr.redis, tr.spareRedis
	says := func(server *testserver.Redis, texts ...string) func() bool {
		return func() bool {
			info := tr.tell(server, "INFO")
			return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(info, text) })
		}
	}
	tr.tell(next, "REPLICAOF", "127.0.0.1", old.Port())
	tr.await("the replica is in step", says(next, "master_link_status:up", "aof_rewrite_in_progress:0", "aof_rewrite_scheduled:0"))
	tr.await("the primary knows it", says(old, "state=online"))
	began := time.Now()
	tr.tell(old, "FAILOVER")
	tr.await("the failover has ended", says(old, "role:slave", "master_failover_state:no-failover"))

	tr.redis, tr.spareRedis = next, old
	tr.moveName("Redis", tr.redisName, next.Addr, func(p *instanceSlot) bool {
		// A write may succeed on a new connection while the instance has others to the old server. Levee pings
		// each of those twice a second, so only one that has fallen silent is idle for longer.
		inUse := recentlyUsed.FindAllString(tr.tell(old, "CLIENT", "LIST", "TYPE", "normal"), -1)
		const ours = 1
		return len(inUse) == ours && p.clients[0].Load().Set(tr.t.Context(), "probe", 1, 0).Err() == nil
	})
	tr.history.spare("", began)
}

func (tr *traffic) moveDatabase() {
	tr.failover.Lock()
	isLeft := tr.db.failOver()
	began := time.Now()
	tr.failover.Unlock()

	tr.moveName("database", tr.databaseName, tr.db.addr(), func(p *instanceSlot) bool {
		return isLeft() && errors.Is(p.clients[0].Load().Get(tr.t.Context(), "plain:-1").Err(), redis.Nil)
	})
	tr.history.spare(insertedRow, began)
}

// moveName waits until every instance has moved.
func (tr *traffic) moveName(server string, name *testserver.Name, addr string, hasMoved func(*instanceSlot) bool) {
	began := time.Now()
	name.MoveTo(addr)
	for _, p := range tr.slots {
		tr.await("every instance is on the new "+server, func() bool { return hasMoved(p) })
	}
	tr.longestMove[server] = max(tr.longestMove[server], time.Since(began).Round(10*time.Millisecond))
}
