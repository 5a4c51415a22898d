package main

import (
	"context"
	"fmt"

	"levee/internal/testserver"
)

// shopSettings caches one column, so that a guarded value has the same bytes
// as a relayed one.
const shopSettings = `mysql: {dsn: %q}
rules:
  - name: shop
    key: "cache:shop:{id}"
    table: shop
    columns: [body]
    value: {column: body}
    ttl: 24h
  - {name: stale, key: "stale:shop:{id}", table: shop, value: {column: body}, ttl: 24h, stale: 1h}
  - {name: local, key: "local:shop:{id}", table: shop, value: {column: body}, ttl: 24h, local: {max_bytes: 64MiB}}
`

// guardedSuite compares hits on a rule's keys with GETs of keys that belong to
// no rule, through one instance.
func guardedSuite(ctx context.Context, l *lab) (comparison, error) {
	const guarded, stale, local, relayed = "cache:shop:", "stale:shop:", "local:shop:", "plain:shop:"

	redis, err := l.startRedis()
	if err != nil {
		return comparison{}, err
	}
	if err := setKeys(ctx, redis, relayed); err != nil {
		return comparison{}, err
	}
	db, err := l.startMySQL()
	if err != nil {
		return comparison{}, err
	}
	if err := createShops(ctx, db); err != nil {
		return comparison{}, err
	}
	instance, err := l.startLevee(ctx, redis, fmt.Sprintf(shopSettings, db.DSN()))
	if err != nil {
		return comparison{}, err
	}
	for _, prefix := range []string{guarded, stale, local, relayed} {
		if err := readKeys(ctx, instance.addr, prefix); err != nil {
			return comparison{}, err
		}
	}

	return comparison{
		title: "Guarded hits",
		workloads: []workload{
			{clients: 50, pipeline: 1, requests: l.requests},
			{clients: 50, pipeline: 16, requests: l.requests * 6},
		},
		subjects: []subject{
			sending("direct Redis", redis, "GET", relayed+randomID),
			sending("relayed GET", instance.addr, "GET", relayed+randomID),
			onlyHits(instance, sending("guarded hit", instance.addr, "GET", guarded+randomID)),
			onlyHits(instance, sending("guarded hit, stale set", instance.addr, "GET", stale+randomID)),
			sending("local hit", instance.addr, "GET", local+randomID),
		},
		baselines: []string{"relayed GET", "direct Redis"},
	}, nil
}

// createShops makes a table with a row for every ID that randomID can become.
func createShops(ctx context.Context, db *testserver.Database) error {
	if _, err := db.Admin.ExecContext(ctx, "CREATE TABLE shop (id BIGINT PRIMARY KEY, body TEXT NOT NULL)"); err != nil {
		return err
	}
	for i := range int64(keyCount) {
		if _, err := db.Admin.ExecContext(ctx, "INSERT INTO shop VALUES (?, ?)", firstID+i, value()); err != nil {
			return err
		}
	}
	return nil
}

// onlyHits fails a run unless the instance counted a guarded hit for each
// request. A key that missed its rule would measure the relay a second time.
func onlyHits(instance levee, s subject) subject {
	hits := func() (float64, error) { return instance.metric("levee_reads_total", `outcome="hit"`) }
	return subject{s.name, func(ctx context.Context, w workload) (sample, error) {
		before, err := hits()
		if err != nil {
			return sample{}, err
		}
		got, err := s.run(ctx, w)
		if err != nil {
			return sample{}, err
		}
		after, err := hits()
		if err != nil {
			return sample{}, err
		}
		if after-before < float64(w.requests) {
			return sample{}, fmt.Errorf("only %.0f of %d requests were guarded hits", after-before, w.requests)
		}
		return got, nil
	}}
}
