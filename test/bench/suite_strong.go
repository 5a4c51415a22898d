package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const strongRule = `  - {name: strong, key: "strong:shop:{id}", table: shop, value: {column: body}, ttl: 24h, consistency: strong}` + "\n"

// strongSuite compares strong hits with eventual ones, and with what they replace.
func strongSuite(ctx context.Context, l *lab) (comparison, error) {
	const eventual, strong = "cache:shop:", "strong:shop:"

	s, err := l.startShops(ctx, strongRule, "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO $user")
	if err != nil {
		return comparison{}, err
	}
	time.Sleep(time.Second) // for the first start's sweeps
	if err := errors.Join(readKeys(ctx, s.levee.addr, eventual), readKeys(ctx, s.levee.addr, strong)); err != nil {
		return comparison{}, err
	}
	selects, err := l.pointSelects(ctx, s)
	if err != nil {
		return comparison{}, err
	}

	workloads := []workload{{clients: 1, pipeline: 1, requests: l.requests / 10}, {clients: 50, pipeline: 1, requests: l.requests}, {clients: 50, pipeline: 16, requests: l.requests * 6}}
	hits, statements, reads := onlyHits(s.levee, l.sending("strong hit", s.levee.addr, "GET", strong+randomID)), map[string]int{}, map[string]int{}
	counted := subject{hits.name, func(ctx context.Context, w workload) (sample, error) {
		before, err := s.questions(ctx)
		got, runErr := hits.run(ctx, w)
		after, countErr := s.questions(ctx)
		statements[w.String()] += after - before
		reads[w.String()] += w.requests
		return got, errors.Join(err, runErr, countErr)
	}}
	return comparison{
		title: "Strong hits", workloads: workloads,
		subjects:  []subject{onlyHits(s.levee, l.sending("eventual hit", s.levee.addr, "GET", eventual+randomID)), counted, selects},
		baselines: []string{"eventual hit", selects.name},
		notes: func(results) string {
			var costs []string
			for _, w := range workloads {
				costs = append(costs, fmt.Sprintf("%.4f at %s", float64(statements[w.String()])/float64(reads[w.String()]), w))
			}
			return "Statements for a strong hit: " + strings.Join(costs, "; ") + ".\n"
		},
	}, nil
}

// pointSelects reads the rows over a connection for each client. It cannot pipeline.
func (l *lab) pointSelects(ctx context.Context, s shops) (subject, error) {
	const clients = 50
	app, err := sql.Open("mysql", s.db.DSN())
	if err != nil {
		return subject{}, err
	}
	app.SetMaxIdleConns(clients)
	l.closers = append(l.closers, func() { _ = app.Close() })
	query, err := app.PrepareContext(ctx, "SELECT body FROM shop WHERE id = ?") //nolint:sqlclosecheck // it closes with app
	return subject{"point SELECT", func(ctx context.Context, w workload) (sample, error) {
		w.requests /= w.pipeline
		return l.drive(ctx, s.redis, w, 0, func(_ *redis.Client, n int) (time.Time, error) {
			return time.Now(), query.QueryRowContext(ctx, firstID+int64(n%keyCount)).Scan(new(string))
		})
	}}, err
}
