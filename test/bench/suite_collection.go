package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const collectionRule = `  - {name: ranking, key: "ranking:{size}", type: zset, table: ranked, value: {column: member, score: id}, max_rows: 100000}` + "\n"

// collectionSuite shows how the cost of a cold sorted set grows with its rows.
func collectionSuite(ctx context.Context, l *lab) (comparison, error) {
	sizes := []int{100, 1000, 10_000, 50_000}
	setup := []string{"CREATE TABLE ranked (size INT, id INT, member CHAR(32), PRIMARY KEY (size, id))"}
	for _, size := range sizes {
		setup = append(setup, fmt.Sprintf("INSERT INTO ranked SELECT %[1]d, n, LPAD(n, 32, 'm') FROM (%s) numbers WHERE n < %[1]d", size, numbers(5)))
	}
	s, err := l.startShops(ctx, collectionRule, setup...)
	if err != nil {
		return comparison{}, err
	}
	direct, client := redis.NewClient(&redis.Options{Addr: s.redis}), redis.NewClient(&redis.Options{Addr: s.levee.addr})
	defer direct.Close()
	defer client.Close()

	const rounds = 21
	var table strings.Builder
	table.WriteString("| Rows | Cold `ZCARD` | For each row | Allocated for each row |\n|--:|--:|--:|--:|\n")
	for _, size := range sizes {
		key := fmt.Sprint("ranking:", size)
		before, err := s.levee.metric("go_memstats_alloc_bytes_total", "")
		var samples []sample
		for range rounds {
			err = errors.Join(err, direct.Del(ctx, key).Err())
			began := time.Now()
			if n, readErr := client.ZCard(ctx, key).Result(); int(n) != size {
				return comparison{}, fmt.Errorf("%s has %d members: %w", key, n, readErr)
			}
			samples = append(samples, sample{perSecond: 1 / time.Since(began).Seconds()})
		}
		after, afterErr := s.levee.metric("go_memstats_alloc_bytes_total", "")
		if err := errors.Join(err, afterErr); err != nil {
			return comparison{}, err
		}
		rates := sorted(samples, rateOf)
		took := 1 / median(rates)
		fmt.Fprintf(&table, "| %d | %.1f ms | %.1f µs | %.0f B |\n", size, took*1e3, took*1e6/float64(size), (after-before)/float64(rounds*size))
	}
	return comparison{title: "Cold collections", notes: func(results) string { return table.String() }}, nil
}
