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

// moveMySQL copies the tables once, so the old server never has a later write.
func (tr *traffic) moveMySQL() {
	tr.failover.Lock()
	old, next := tr.db, tr.spareDB
	old.Exec(tr.t, "SET GLOBAL read_only = ON")
	next.Exec(tr.t, "DELETE FROM account")
	for _, table := range []string{"item", "note", "account", "product", "levee_progress"} {
		tr.copyTable(table, old, next)
	}
	time.Sleep(10 * time.Millisecond) // no failover is quicker
	next.Exec(tr.t, "SET GLOBAL read_only = OFF")
	tr.db, tr.spareDB = next, old
	began := time.Now()
	tr.failover.Unlock()

	tr.moveName("MySQL", tr.mysqlName, next.Server.Addr, func(p *instanceSlot) bool {
		// Only the follower's connection may be left, and only until the server notices. So may one
		// that has fallen silent, on which background work waits for up to a minute.
		var others int
		tr.must(old.Admin.QueryRow("SELECT COUNT(*) FROM information_schema.processlist WHERE user = ? AND command NOT LIKE 'Binlog%' AND time < 3", old.Name).Scan(&others))
		return others == 0 && errors.Is(p.clients[0].Load().Get(tr.t.Context(), "plain:-1").Err(), redis.Nil)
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

func (s *site) copyTable(table string, from, to *testserver.Database) {
	rows, err := from.Admin.Query("SELECT * FROM " + table)
	s.must(err)
	defer rows.Close()
	columns, err := rows.Columns()
	s.must(err)
	var values []any
	for rows.Next() {
		row := make([]any, len(columns))
		for i := range row {
			row[i] = new(string)
		}
		s.must(rows.Scan(row...))
		values = append(values, row...)
	}
	s.must(rows.Err())
	tuple := ",(?" + strings.Repeat(",?", len(columns)-1) + ")"
	for chunk := range slices.Chunk(values, 5000*len(columns)) {
		to.Exec(s.t, "REPLACE INTO "+table+" VALUES "+strings.Repeat(tuple, len(chunk)/len(columns))[1:], chunk...)
	}
}
