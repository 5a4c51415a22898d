// Package demo runs the real server over an embedded Redis and SQLite, so that
// trying Levee needs no other program or file. Every figure that it prints is
// measured in that run.
package demo

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"

	"github.com/alicebob/miniredis/v2"

	"levee/backend"
	"levee/config"
	"levee/internal/instance"
)

// Rules need a DSN, but nothing dials this one: the instance is handed SQLite.
const configuration = `
listen: %q
admin: %q
redis: {url: "redis://%s"}
mysql: {dsn: "unix(unused)/demo"}
rules:
  - name: shop
    key: "` + keyPrefix + `{id}"
    table: shop
    columns: [id, name, address]
  - {name: card, key: "cache:card:{id}", type: hash, table: shop, columns: [id, name, address, sold], index: {enabled: false}}
  - {name: newest, key: "cache:newest", type: list, table: shop, value: {column: name}, order_by: id DESC, limit: 5, index: {enabled: false}}
  - {name: ranking, key: "cache:ranking", type: zset, table: shop, value: {column: id, score: sold}, order_by: sold DESC, limit: 100, index: {enabled: false}}
  - {name: page, key: "` + pagePrefix + `{id}", fill: client, table: shop, columns: [id], fill_wait: 10s, absent: {reply: no such shop}}
`

// Run shows what a stampede and a flood of bogus IDs cost the database, with
// and without Levee. It then serves on listen and admin until ctx ends.
func Run(ctx context.Context, listen, admin string, out io.Writer) error {
	db, err := openDatabase()
	if err != nil {
		return fmt.Errorf("create the shop table: %w", err)
	}
	defer db.db.Close()

	cache, err := miniredis.Run()
	if err != nil {
		return fmt.Errorf("start the embedded Redis: %w", err)
	}
	defer cache.Close()
	cache.ClockTTL(true)
	complete(cache.Server())

	cfg, err := config.Parse("demo", fmt.Appendf(nil, configuration, listen, admin, cache.Addr()))
	if err != nil {
		return err
	}
	shops, err := db.newSource(cfg.Rules[0])
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return instance.Run(ctx, cfg, backend.Databases{"": db}, "demo", log, func(levee *instance.Instance) error {
		select {
		case <-levee.Ready():
		case <-ctx.Done():
			return nil
		}
		switch err := compare(ctx, out, shops, cache, dialable(levee.Addr)); {
		case ctx.Err() != nil: // An interruption is no failure.
		case err != nil:
			return err
		default:
			printNextSteps(out, dialable(levee.Addr), dialable(levee.AdminAddr))
		}
		return nil
	})
}

func compare(ctx context.Context, out io.Writer, shops *source, cache *miniredis.Miniredis, levee string) error {
	fmt.Fprintf(out, `Levee is running over an embedded Redis and a SQLite table of %d made-up shops.
Each SQL statement is given %v of simulated latency, and counted by the database.
Without Levee, clients GET, then SELECT and SET on a miss. With it, they only GET,
except in the last row, where they keep their own code under fill: client.

`, shopCount, latency)
	const row = "%-50s %13v %11v\n"
	fmt.Fprintf(out, row, "SQL statements", "without Levee", "with Levee")
	for _, s := range scenarios() {
		without, err := s.measure(ctx, shops.database, cache.Addr(), shops.cacheAside(s.prefix))
		if err != nil {
			return fmt.Errorf("measure without Levee: %w", err)
		}
		cache.FlushAll() // Levee too starts with a cold cache.
		read := getOnly(s.prefix)
		if s.prefix == pagePrefix {
			read = shops.cacheAside(s.prefix)
		}
		with, err := s.measure(ctx, shops.database, levee, read)
		if err != nil {
			return fmt.Errorf("measure with Levee: %w", err)
		}
		fmt.Fprintf(out, row, s.title, without, with)
	}
	return nil
}

func printNextSteps(out io.Writer, addr, admin string) {
	host, port, _ := net.SplitHostPort(addr)
	cli := "redis-cli -p " + port
	if host != "127.0.0.1" {
		cli += " -h " + host
	}
	fmt.Fprintf(out, `
Serving on %[1]s. In another terminal, try:

  %[2]s GET cache:shop:7         # a miss: loaded from the table, then cached
  %[2]s TTL cache:shop:7         # 30 minutes, plus jitter
  %[2]s GET cache:shop:99999999  # no such shop: nil
  %[2]s SET greeting hello       # other commands go to Redis as they are
  %[2]s LEVEE.EXPLAIN cache:shop:7

The same table also fills a hash, a list and a ranking:

  %[2]s HGETALL cache:card:7
  %[2]s LRANGE cache:newest 0 -1
  %[2]s ZREVRANGE cache:ranking 0 2 WITHSCORES

Under fill: client, you compute the value, in any format:

  %[2]s GET cache:page:7         # nil: it is your turn, and other readers wait
  %[2]s DEL cache:page:7         # the row changes meanwhile
  %[2]s SET cache:page:7 old     # OK, but it was overtaken ...
  %[2]s EXISTS cache:page:7      # ... so nothing is stored

RedisBloom's commands work on any Redis:

  %[2]s BF.ADD seen alice
  %[2]s BF.MEXISTS seen alice bob

The status page is at http://%[3]s/
Press Ctrl-C to stop.
`, addr, cli, admin)
}

// dialable turns an address that means every interface into a loopback one.
func dialable(addr string) string {
	if host, port, err := net.SplitHostPort(addr); err == nil && net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return addr
}
