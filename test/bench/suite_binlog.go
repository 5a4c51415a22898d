package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// updatesPerSecond is the pace of the binlog suite, which its clients share.
const updatesPerSecond = 500

// binlogSuite measures the time from a commit, with no DEL, to a fresh read.
func binlogSuite(ctx context.Context, l *lab) (comparison, error) {
	s, err := l.startShops(ctx, "", "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO $user")
	if err != nil {
		return comparison{}, err
	}
	version := 0
	update := func(ctx context.Context, w workload) (sample, error) {
		version++
		return l.drive(ctx, s.levee.addr, w, time.Second/updatesPerSecond, func(c *redis.Client, n int) (time.Time, error) {
			id := firstID + int64(n%keyCount)
			key, body := "cache:shop:"+strconv.FormatInt(id, 10), fmt.Sprint(version, "/", n)
			if err := c.Get(ctx, key).Err(); err != nil {
				return time.Time{}, err
			}
			_, err := s.db.Admin.ExecContext(ctx, "UPDATE shop SET body = ? WHERE id = ?", body, id)
			committed := time.Now()
			for got := ""; got != body && err == nil; {
				got, err = c.Get(ctx, key).Result()
			}
			return committed, err
		})
	}
	return comparison{
		title:     "From COMMIT to a fresh read, by the binlog",
		workloads: []workload{{clients: 10, pipeline: 1, requests: updatesPerSecond}},
		subjects:  []subject{{"Levee", update}},
	}, nil
}
