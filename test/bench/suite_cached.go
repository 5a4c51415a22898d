package main

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"levee/test/pipe"
	"levee/test/testserver"
	"levee/wire"
)

const (
	// The table item has so many rows. Those past keyCount are cold.
	items = 100_000
	// members is the size of a sorted set.
	members = 100
	// wideFields is the size of a large hash.
	wideFields = 64

	// Each instance has keys of its own, under the prefix of its distance.
	cachedRules = `mysql: {dsn: %q, binlog: required}
rules:
  - {name: plain%[2]d, key: "%[2]d:plain:{id}", table: item, value: {column: body}}
  - {name: strong%[2]d, key: "%[2]d:strong:{id}", table: item, value: {column: body}, consistency: strong}
  - {name: local%[2]d, key: "%[2]d:local:{id}", table: item, value: {column: body}, local: {max_bytes: 64MiB}}
  - {name: hash%[2]d, key: "%[2]d:hash:{id}", table: item, columns: [id, body], type: hash}
  - {name: wide%[2]d, key: "%[2]d:wide:{id}", table: wide, columns: "*", type: hash}
  - {name: written%[2]d, key: "%[2]d:written:{id}", table: item, value: {column: body}}
  - {name: board%[2]d, key: "%[2]d:board:{board}", table: score, type: zset, value: {column: player, score: points}}
`
)

// A cached is a table that an application caches by itself, and through Levee, from each distance.
type cached struct {
	db                  *testserver.Database
	redis, mysql, levee [distances]string
	// query reads a row of item, and wideQuery one of the view wide.
	query, wideQuery [distances]*sql.Stmt
	// coldID is the last row that any request has read cold.
	coldID atomic.Int64
}

// A reading is how the application reads one row, or fails if it gets none.
type reading func(ctx context.Context, to servers, key string, id int) error

func (l *lab) startCached(ctx context.Context) (*cached, error) {
	redis, err := l.startRedis("--user", "app", "on", ">pw", "~*", "+@all")
	if err != nil {
		return nil, err
	}
	db, err := l.startMySQL()
	if err != nil {
		return nil, err
	}
	wideColumns := "id"
	for n := range wideFields - 1 {
		wideColumns += fmt.Sprint(", body AS f", n)
	}
	for _, statement := range []string{
		"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO " + db.Name,
		fmt.Sprintf("CREATE TABLE item (id INT PRIMARY KEY, body TEXT NOT NULL) SELECT n AS id, '%s' AS body FROM (%s) numbers", value(), numbers(5)),
		fmt.Sprintf("CREATE TABLE score (board INT, player INT, points INT NOT NULL, PRIMARY KEY (board, player)) SELECT n DIV %d AS board, n AS player, n AS points FROM (%s) numbers", members, numbers(5)),
		"CREATE VIEW wide AS SELECT " + wideColumns + " FROM item",
		fmt.Sprintf("GRANT SHOW VIEW ON %[1]s.* TO %[1]s", db.Name),
	} {
		if _, err := db.Admin.ExecContext(ctx, statement); err != nil {
			return nil, err
		}
	}
	c := &cached{db: db, redis: [distances]string{near: redis}, mysql: [distances]string{near: db.Server.Addr}}
	if c.redis[far], err = l.startLatency(redis); err != nil {
		return nil, err
	}
	if c.mysql[far], err = l.startLatency(db.Server.Addr); err != nil {
		return nil, err
	}
	for d := range distances {
		instance, err := l.startLevee(ctx, c.redis[d], fmt.Sprintf(cachedRules, db.DSNVia(c.mysql[d]), d))
		if err != nil {
			return nil, err
		}
		app, err := sql.Open("mysql", db.DSNVia(c.mysql[d]))
		if err != nil {
			return nil, err
		}
		app.SetMaxIdleConns(50)
		l.closers, c.levee[d] = append(l.closers, func() { _ = app.Close() }), instance.addr
		if c.query[d], err = app.PrepareContext(ctx, "SELECT body FROM item WHERE id = ?"); err != nil { //nolint:sqlclosecheck // it closes with app
			return nil, err
		}
		if c.wideQuery[d], err = app.PrepareContext(ctx, "SELECT * FROM wide WHERE id = ?"); err != nil { //nolint:sqlclosecheck // likewise
			return nil, err
		}
	}
	time.Sleep(time.Second) // for the first start's sweeps
	return c, nil
}

func wantData(reply wire.Frame, err error) error {
	if err == nil && len(reply) < valueSize {
		return fmt.Errorf("the reply %q has no row", reply)
	}
	return err
}

// through returns the reading that sends one command, and leaves the rest to Levee.
func through(verb string) reading {
	return func(_ context.Context, to servers, key string, _ int) error {
		return wantData(to.of(key).Do(command(verb, key)))
	}
}

// aside returns the reading that follows a miss with a SELECT of so many columns, and stores the row.
func aside(verb string, query [distances]*sql.Stmt, columns int, store func(key string, row []string) [][]byte) reading {
	return func(ctx context.Context, to servers, key string, id int) error {
		reply, err := to.of(key).Do(command(verb, key))
		if err != nil || len(reply) >= valueSize {
			return err
		}
		row, places := make([]string, columns), make([]any, columns)
		for i := range row {
			places[i] = &row[i]
		}
		if err := query[to.distance].QueryRowContext(ctx, id).Scan(places...); err != nil {
			return err
		}
		_, err = to.of(key).Do(store(key, row)...)
		return err
	}
}

// rowReads are those of the rows under one rule's prefix, of which a share are cold.
type rowReads struct {
	*cached
	addrs     [distances]string
	rule      string
	coldShare float64
	read      reading
}

func (c *cached) reads(addrs [distances]string, rule string, coldShare float64, read reading) *rowReads {
	return &rowReads{c, addrs, rule, coldShare, read}
}

func prefixOf(rule string, d distance) string { return strconv.Itoa(int(d)) + ":" + rule + ":" }

func (r *rowReads) prefixAt(d distance) string { return prefixOf(r.rule, d) }

func coldRow(n int64) int { return keyCount + int(n%(items-keyCount)) }

func (r *rowReads) nextID() int {
	if rand.Float64() < r.coldShare {
		return coldRow(r.coldID.Add(1))
	}
	return rand.IntN(keyCount)
}

func (r *rowReads) readRow(ctx context.Context, to servers, id int) error {
	return r.read(ctx, to, r.prefixAt(to.distance)+strconv.Itoa(id), id)
}

// begin deletes the run's cold keys, in case the table has been gone through once, and warms the others.
func (r *rowReads) begin(ctx context.Context, d distance, requests int) error {
	cold := []string{"DEL", "none"}
	for n := range int64(2 * r.coldShare * float64(requests)) {
		cold = append(cold, r.prefixAt(d)+strconv.Itoa(coldRow(r.coldID.Load()+1+n)))
	}
	return r.warm(ctx, r.addrs[d], d, command(cold...), func(to servers, id int) error { return r.readRow(ctx, to, id) })
}

func (r *rowReads) way() way {
	return way{at: plain(r.addrs), begin: r.begin, request: func(ctx context.Context, to servers) error { return r.readRow(ctx, to, r.nextID()) }}
}

// warm sends a command straight to Redis. It then reads each hot row four times, which is
// enough for a local copy.
func (c *cached) warm(ctx context.Context, addr string, d distance, direct []byte, read func(to servers, id int) error) error {
	redis, err := pipe.Dial(ctx, c.redis[near], nil)
	if err == nil {
		_, err = redis.Do(direct)
	}
	if err != nil {
		return err
	}
	p, err := pipe.Dial(ctx, addr, nil)
	if err != nil {
		return err
	}
	_, err = onThreads(ctx, workload{clients: 200, requests: 4 * keyCount}, 0, func(n int) (time.Time, error) {
		return time.Now(), read(servers{[]*pipe.Pipe{p}, d}, n%keyCount)
	})
	return err
}

func (c *cached) getAside() reading {
	return aside("GET", c.query, 1, func(key string, row []string) [][]byte { return one("SET", key, row[0], "EX", "1800") })
}

func (c *cached) stringJob(name, rule string, coldShare float64) job {
	return job{name: name, without: c.reads(c.redis, "aside", coldShare, c.getAside()).way(), levee: c.reads(c.levee, rule, coldShare, through("GET")).way()}
}

func (c *cached) hashJob(name string, coldShare float64) job {
	byHand := aside("HGETALL", c.query, 1, func(key string, row []string) [][]byte {
		return [][]byte{command("HSET", key, "id", "1", "body", row[0]), command("EXPIRE", key, "1800")}
	})
	return job{name: name, without: c.reads(c.redis, "aside-hash", coldShare, byHand).way(), levee: c.reads(c.levee, "hash", coldShare, through("HGETALL")).way()}
}

func (c *cached) wideHashJob(name string, coldShare float64) job {
	byHand := aside("HGETALL", c.wideQuery, wideFields, func(key string, row []string) [][]byte {
		words := []string{"HSET", key}
		for n, value := range row {
			words = append(words, fmt.Sprint("f", n), value)
		}
		return [][]byte{command(words...), command("EXPIRE", key, "1800")}
	})
	return job{name: name, cost: 4, without: c.reads(c.redis, "aside-wide", coldShare, byHand).way(), levee: c.reads(c.levee, "wide", coldShare, through("HGETALL")).way()}
}

// sameJob sends the same commands either way, on a rule's keys. Levee has read each with warmUp.
func (c *cached) sameJob(name string, cost int, rule string, warmUp, commands func(key string) [][]byte) job {
	begin := func(ctx context.Context, d distance, _ int) error {
		return c.warm(ctx, c.levee[d], d, command("PING"), func(to servers, id int) error {
			_, err := to.pipes[0].Do(warmUp(prefixOf(rule, d) + strconv.Itoa(id))...)
			return err
		})
	}
	request := func(_ context.Context, to servers) error {
		_, err := to.pipes[0].Do(commands(hotKey(prefixOf(rule, to.distance)))...)
		return err
	}
	return job{name: name, cost: cost, without: way{at: plain(c.redis), begin: begin, request: request}, levee: way{at: plain(c.levee), begin: begin, request: request}}
}

// cachedSuite compares guarded commands with an application that caches by itself: it reads Redis,
// and follows a miss with a SELECT and a write.
func cachedSuite(ctx context.Context, l *lab) (comparison, error) {
	c, err := l.startCached(ctx)
	if err != nil {
		return comparison{}, err
	}
	lone := c.stringJob("One thread, all cold", "plain", 1)
	lone.threads = 1
	mget := func(n int) func(string) [][]byte {
		return func(key string) [][]byte { return ofMany(n, key[:len("0:plain:")], "MGET")(key) }
	}
	top := func(key string) [][]byte { return one("ZRANGE", key, "0", "-1") }
	ping := func(string) [][]byte { return one("PING") }
	del := func(key string) [][]byte { return one("DEL", key) }
	otherUser := c.sameJob("Guarded DEL, by another user than Levee's", 1, "written", ping, del)
	otherUser.levee.login = command("AUTH", "app", "pw")
	return l.jobComparison("Guarded keys, against cache-aside", []job{
		c.stringJob("Hits", "plain", 0),
		c.stringJob("1% cold", "plain", 0.01),
		c.stringJob("5% cold", "plain", 0.05), lone,
		c.stringJob("Strong hits", "strong", 0),
		c.stringJob("Local, 5% cold", "local", 0.05),
		c.hashJob("Hashes", 0),
		c.hashJob("Hashes, 5% cold", 0.05),
		c.wideHashJob("Hashes of 16 KiB", 0),
		c.wideHashJob("Hashes of 16 KiB, 5% cold", 0.05),
		c.sameJob("Sorted sets of 100", 3, "board", top, top),
		c.sameJob("MGET of 10", 2, "plain", get, mget(10)),
		c.sameJob("MGET of 100", 10, "plain", get, mget(100)),
		c.sameJob("Guarded DEL", 1, "written", ping, del), otherUser,
		c.sameJob("Guarded SET", 1, "written", ping, setTo(valueSize)),
		c.sameJob("Guarded SET of 16 KiB", 2, "written", ping, setTo(largeValue)),
	}), nil
}
