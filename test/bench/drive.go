package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// drive runs a workload's requests on its clients, one in each interval if that
// is not zero. A request returns the time from which its latency counts.
func (l *lab) drive(ctx context.Context, addr string, w workload, interval time.Duration, request func(*redis.Client, int) (time.Time, error)) (sample, error) {
	return l.timed(w, func() (sample, error) { return drive(ctx, addr, w, interval, request) })
}

func drive(ctx context.Context, addr string, w workload, interval time.Duration, request func(*redis.Client, int) (time.Time, error)) (sample, error) {
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: w.clients, MaxRetries: -1})
	defer client.Close()
	return onThreads(ctx, w, interval, func(n int) (time.Time, error) { return request(client, n) })
}

// onThreads gives request n to thread n modulo their number.
func onThreads(ctx context.Context, w workload, interval time.Duration, request func(n int) (time.Time, error)) (sample, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()

	latencies, started := make([]time.Duration, w.requests), time.Now()
	var clients sync.WaitGroup
	for first := range w.clients {
		clients.Go(func() {
			for n := first; n < w.requests && ctx.Err() == nil; n += w.clients {
				time.Sleep(time.Until(started.Add(time.Duration(n) * interval)))
				from, err := request(n)
				latencies[n] = time.Since(from)
				if err != nil {
					fail(err)
				}
			}
		})
	}
	clients.Wait()
	slices.Sort(latencies)
	return sample{
		perSecond: float64(w.requests) / time.Since(started).Seconds(),
		p99Millis: latencies[len(latencies)*99/100].Seconds() * 1000,
	}, context.Cause(ctx)
}
