package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	coldRows = 10_000
	// coldConns is what Levee has by default.
	coldConns   = 16
	keysPerMGET = 100

	coldRule = `  - {name: cold, key: "cold:{id}", table: cold, value: {column: body}}` + "\n"
)

// A cold is a table of which Redis has nothing at the start of each run.
type cold struct {
	shops
	lab    *lab
	direct *redis.Client
	query  *sql.Stmt
	// statements and keys add up each subject's runs.
	statements, keys map[string]int
}

func (l *lab) startCold(ctx context.Context) (*cold, error) {
	c := &cold{lab: l, statements: map[string]int{}, keys: map[string]int{}}
	var err error
	c.shops, err = l.startShops(ctx, coldRule,
		"CREATE TABLE cold (id BIGINT PRIMARY KEY, body TEXT NOT NULL)",
		fmt.Sprintf("INSERT INTO cold SELECT n, '%s' FROM (%s) numbers", value(), numbers(4)))
	if err != nil {
		return nil, err
	}
	app, err := sql.Open("mysql", c.db.DSN())
	if err != nil {
		return nil, err
	}
	app.SetMaxOpenConns(coldConns)
	app.SetMaxIdleConns(coldConns)
	c.direct = redis.NewClient(&redis.Options{Addr: c.redis})
	l.closers = append(l.closers, func() { _, _ = app.Close(), c.direct.Close() })
	c.query, err = app.PrepareContext(ctx, "SELECT body FROM cold WHERE id = ?")
	return c, err
}

// numbers returns a SELECT of the column n, from 0 up to 10 to the given power.
func numbers(power int) string {
	const digits = "(SELECT 0 d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	sum, tables := "d0.d", digits+" d0"
	for i := 1; i < power; i++ {
		sum, tables = fmt.Sprintf("(%s) * 10 + d%d.d", sum, i), fmt.Sprintf("%s, %s d%d", tables, digits, i)
	}
	return "SELECT " + sum + " AS n FROM " + tables
}

func coldKey(id int) string { return "cold:" + strconv.Itoa(id) }

// subject empties Redis and reads keys, width to a request. Its rate is of keys.
func (c *cold) subject(name, addr string, width int, read func(context.Context, *redis.Client, int) error) subject {
	return subject{name, func(ctx context.Context, w workload) (sample, error) {
		before, err := c.questions(ctx)
		if err := errors.Join(err, c.direct.FlushAll(ctx).Err()); err != nil {
			return sample{}, err
		}
		c.keys[name] += w.requests
		w.requests /= width
		got, err := c.lab.drive(ctx, addr, w, 0, func(client *redis.Client, n int) (time.Time, error) {
			return time.Now(), read(ctx, client, n*width)
		})
		after, countErr := c.questions(ctx)
		c.statements[name] += after - before
		return got.perItem(width), errors.Join(err, countErr)
	}}
}

// application is the usual recipe: GET, and on a miss SELECT and SET.
func (c *cold) application() subject {
	return c.subject("the application", c.redis, 1, func(ctx context.Context, client *redis.Client, id int) error {
		if err := client.Get(ctx, coldKey(id)).Err(); !errors.Is(err, redis.Nil) {
			return fmt.Errorf("no miss: %w", err)
		}
		var body string
		if err := c.query.QueryRowContext(ctx, id).Scan(&body); err != nil {
			return err
		}
		return client.Set(ctx, coldKey(id), body, 30*time.Minute).Err()
	})
}

// coldSuite compares misses through Levee with an application that loads rows itself.
func coldSuite(ctx context.Context, l *lab) (comparison, error) {
	c, err := l.startCold(ctx)
	if err != nil {
		return comparison{}, err
	}
	subjects := []subject{
		c.application(),
		c.subject("Levee, GET", c.levee.addr, 1, func(ctx context.Context, client *redis.Client, id int) error {
			return client.Get(ctx, coldKey(id)).Err()
		}),
		c.subject("Levee, MGET of 100", c.levee.addr, keysPerMGET, func(ctx context.Context, client *redis.Client, first int) error {
			keys := make([]string, keysPerMGET)
			for i := range keys {
				keys[i] = coldKey(first + i)
			}
			values, err := client.MGet(ctx, keys...).Result()
			if err == nil && values[keysPerMGET-1] != value() {
				err = errors.New("MGET did not return the row")
			}
			return err
		}),
	}
	return comparison{
		title:     "Cold misses, in keys a second",
		workloads: []workload{{clients: 1, pipeline: 1, requests: coldRows / 5}, {clients: 50, pipeline: 1, requests: coldRows}},
		subjects:  subjects,
		baselines: []string{subjects[0].name},
		notes: func(results) string {
			text := "Statements per key, over both workloads:"
			for _, s := range subjects {
				text += fmt.Sprintf(" %s %.2f;", s.name, float64(c.statements[s.name])/float64(c.keys[s.name]))
			}
			return text[:len(text)-1] + ".\n"
		},
	}, nil
}
