package main

import (
	"context"
	"fmt"
)

// relaySuite compares the cost of passing a GET on to one Redis.
func relaySuite(ctx context.Context, l *lab) (comparison, error) {
	const prefix = "plain:"

	redis, err := l.startRedis()
	if err != nil {
		return comparison{}, err
	}
	if err := setKeys(ctx, redis, prefix, 0); err != nil {
		return comparison{}, err
	}
	twemproxy, err := l.startTwemproxy(ctx, redis)
	if err != nil {
		return comparison{}, err
	}
	haproxy, err := l.startHAProxy(ctx, redis)
	if err != nil {
		return comparison{}, err
	}
	instance, err := l.startLevee(ctx, redis, "")
	if err != nil {
		return comparison{}, err
	}

	c := comparison{
		title: "Relayed GET",
		workloads: []workload{
			{clients: 1, pipeline: 1, requests: l.requests / 10},
			{clients: 50, pipeline: 1, requests: l.requests},
			{clients: 500, pipeline: 1, requests: l.requests},
			{clients: 50, pipeline: 16, requests: l.requests * 6},
		},
		baselines: []string{"direct Redis", "twemproxy"},
	}
	c.notes = func(measured results) string {
		w := c.workloads[2]
		return fmt.Sprintf("At %s, Levee's p99 is %.2f times twemproxy's.\n", w, ratio(measured[cell{w, "Levee"}], measured[cell{w, "twemproxy"}], p99Of))
	}
	for _, server := range []struct{ name, addr string }{
		{"direct Redis", redis},
		{"twemproxy", twemproxy},
		{"HAProxy", haproxy},
		{"Levee", instance.addr},
	} {
		if err := readKeys(ctx, server.addr, prefix); err != nil {
			return comparison{}, fmt.Errorf("%s: %w", server.name, err)
		}
		c.subjects = append(c.subjects, l.sending(server.name, server.addr, "GET", prefix+randomID))
	}
	return c, nil
}
