package main

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"
)

const itemsPerMADD = 100

// filterSuite compares BF.* commands with a plain GET through one instance.
func filterSuite(ctx context.Context, l *lab) (comparison, error) {
	addr, err := l.startRedis()
	if err != nil {
		return comparison{}, err
	}
	if err := setKeys(ctx, addr, "plain:", 0); err != nil {
		return comparison{}, err
	}
	instance, err := l.startLevee(ctx, addr, "")
	if err != nil {
		return comparison{}, err
	}
	client := redis.NewClient(&redis.Options{Addr: instance.addr})
	defer client.Close()
	// Every item that is tested is present, which is the slower case.
	for key, capacity := range map[string]int64{"small": 10_000, "large": 100_000_000, "growing": 100_000_000} {
		if err := client.BFReserve(ctx, key, 0.01, capacity).Err(); err != nil {
			return comparison{}, err
		}
		for i := range int64(keyCount) {
			if err := client.BFAdd(ctx, key, firstID+i).Err(); err != nil {
				return comparison{}, err
			}
		}
	}

	// Three random numbers make nearly every item a new one.
	madd := l.sending("BF.MADD, items at 100 a call", instance.addr,
		append([]string{"BF.MADD", "growing"}, slices.Repeat([]string{randomID + randomID + randomID}, itemsPerMADD)...)...)
	return comparison{
		title:     "Bloom filters",
		workloads: []workload{{clients: 50, pipeline: 1, requests: l.requests}},
		subjects: []subject{
			l.sending("relayed GET", instance.addr, "GET", "plain:"+randomID),
			l.sending("BF.EXISTS, capacity 10,000", instance.addr, "BF.EXISTS", "small", randomID),
			l.sending("BF.EXISTS, capacity 100 million", instance.addr, "BF.EXISTS", "large", randomID),
			{madd.name, func(ctx context.Context, w workload) (sample, error) {
				w.requests /= 30
				got, err := madd.run(ctx, w)
				return got.perItem(itemsPerMADD), err
			}},
		},
		baselines: []string{"relayed GET"},
	}, nil
}
