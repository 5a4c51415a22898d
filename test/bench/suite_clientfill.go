package main

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"levee/test/pipe"
)

const (
	// pageSize is that of a rendered page. A SET of it is too large for a script.
	pageSize = 100_000
	// bodies is the number of rows whose keys are read as hits.
	bodies = 100

	// Each instance has keys of its own, under the prefix of its distance.
	clientFillRules = `mysql: {dsn: %q, binlog: required}
rules:
  - {name: small%[2]d, key: "%[2]d:small:{id}", table: body, value: {column: small}, ttl: 24h}
  - {name: large%[2]d, key: "%[2]d:large:{id}", table: body, value: {column: large}, ttl: 24h}
  - {name: computed%[2]d, key: "%[2]d:computed:{id}", table: body, fill: client}
  - {name: product%[2]d, key: "%[2]d:product:{id}", table: product%[2]d, fill: client}
`
)

// A clientFill is the servers of an application that computes its own values, from each distance.
type clientFill struct {
	redis, levee [distances]string
	app          [distances]*sql.DB
	// lastID counts up for whatever must be new: a cold key, or a run's rows.
	lastID atomic.Int64
}

// A payload is one size of value. rule is the ordinary rule whose values have that size.
type payload struct {
	name, rule string
	size, cost int
}

func payloads() []payload {
	return []payload{{"256 B", "small", valueSize, 1}, {"100 kB", "large", pageSize, 10}}
}

func (l *lab) startClientFill(ctx context.Context) (*clientFill, error) {
	redis, err := l.startRedis("--user", "app", "on", ">pw", "~*", "+@all")
	if err != nil {
		return nil, err
	}
	db, err := l.startMySQL()
	if err != nil {
		return nil, err
	}
	setup := []string{
		"GRANT UPDATE, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + db.Name,
		"CREATE TABLE body (id INT PRIMARY KEY, small TEXT NOT NULL, large MEDIUMTEXT NOT NULL)",
		fmt.Sprintf("INSERT INTO body SELECT n, REPEAT('v', %d), REPEAT('v', %d) FROM (%s) numbers", valueSize, pageSize, numbers(2)),
	}
	for _, table := range []string{"product0", "product1", "unguarded0", "unguarded1"} {
		setup = append(setup, fmt.Sprintf("CREATE TABLE %s (id INT PRIMARY KEY, version INT NOT NULL) SELECT n AS id, 0 AS version FROM (%s) numbers", table, numbers(5)))
	}
	for _, statement := range setup {
		if _, err := db.Admin.ExecContext(ctx, statement); err != nil {
			return nil, err
		}
	}
	c, mysql := &clientFill{redis: [distances]string{near: redis}}, [distances]string{near: db.Server.Addr}
	if c.redis[far], err = l.startLatency(redis); err != nil {
		return nil, err
	}
	if mysql[far], err = l.startLatency(db.Server.Addr); err != nil {
		return nil, err
	}
	for d := range distances {
		instance, err := l.startLevee(ctx, c.redis[d], fmt.Sprintf(clientFillRules, db.DSNVia(mysql[d]), d))
		if err != nil {
			return nil, err
		}
		if c.app[d], err = sql.Open("mysql", db.DSNVia(mysql[d])); err != nil {
			return nil, err
		}
		c.app[d].SetMaxIdleConns(50)
		l.closers, c.levee[d] = append(l.closers, func() { _ = c.app[d].Close() }), instance.addr
	}
	time.Sleep(time.Second) // for the first start's sweeps
	return c, nil
}

// deleteKeys deletes the keys that match a pattern, straight on Redis.
func (c *clientFill) deleteKeys(ctx context.Context, pattern string) error {
	const script = "for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end return 1"
	redis, err := pipe.Dial(ctx, c.redis[near], nil)
	if err == nil {
		_, err = redis.Do(command("EVAL", script, "0", pattern))
	}
	return err
}

// hits reads a rule's keys through Levee. If the application fills them, they are first stored with the payload.
func (c *clientFill) hits(rule string, p payload, isFilledByClient bool) way {
	read := func(to servers, id int) error {
		reply, err := to.pipes[0].Do(command("GET", prefixOf(rule, to.distance)+strconv.Itoa(id)))
		if err == nil && len(reply) < p.size {
			err = fmt.Errorf("ID %d reads as %.20q", id, reply)
		}
		return err
	}
	begin := func(ctx context.Context, d distance, _ int) error {
		through, err := pipe.Dial(ctx, c.levee[d], nil)
		if err != nil {
			return err
		}
		_, err = onThreads(ctx, workload{clients: 20, requests: bodies}, 0, func(id int) (time.Time, error) {
			if isFilledByClient {
				_, err := through.Do(command("SET", prefixOf(rule, d)+strconv.Itoa(id), strings.Repeat("v", p.size), "EX", "86400"))
				return time.Now(), err
			}
			return time.Now(), read(servers{[]*pipe.Pipe{through}, d}, id)
		})
		return err
	}
	return way{at: plain(c.levee), begin: begin, request: func(_ context.Context, to servers) error { return read(to, rand.IntN(bodies)) }}
}

// coldFills reads a key that is new, and stores the payload at once.
func (c *clientFill) coldFills(addrs [distances]string, p payload, login []byte) way {
	// The IDs start with these digits, which tells their keys from those of the hits.
	const cold = "9000"
	value := strings.Repeat("v", p.size)
	begin := func(ctx context.Context, _ distance, _ int) error { return c.deleteKeys(ctx, "?:computed:"+cold+"*") }
	request := func(_ context.Context, to servers) error {
		key := fmt.Sprint(prefixOf("computed", to.distance), cold, c.lastID.Add(1))
		reply, err := to.pipes[0].Do(command("GET", key))
		if err != nil {
			return err
		}
		if !reply.IsNull() {
			return fmt.Errorf("%s was no miss", key)
		}
		_, err = to.pipes[0].Do(command("SET", key, value, "EX", "1800"))
		return err
	}
	return way{at: plain(addrs), login: login, begin: begin, request: request}
}

// clientFillSuite compares a hit under fill: client with one under an ordinary rule, and a miss and its SET with direct Redis.
func clientFillSuite(ctx context.Context, l *lab) (comparison, error) {
	c, err := l.startClientFill(ctx)
	if err != nil {
		return comparison{}, err
	}
	var jobs []job
	for _, p := range payloads() {
		direct := c.coldFills(c.redis, p, nil)
		jobs = append(jobs,
			job{name: "Hits of " + p.name + ", against an ordinary rule's", cost: p.cost, without: c.hits(p.rule, p, false), levee: c.hits("computed", p, true)},
			job{name: "Miss and SET of " + p.name, cost: p.cost + 2, without: direct, levee: c.coldFills(c.levee, p, nil)},
			job{name: "Miss and SET of " + p.name + ", by another user than Levee's", cost: p.cost + 2, without: direct, levee: c.coldFills(c.levee, p, command("AUTH", "app", "pw"))},
		)
	}
	return l.jobComparison("Keys that the application fills", jobs), nil
}
