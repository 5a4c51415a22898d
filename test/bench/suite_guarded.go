package main

import (
	"context"
	"fmt"
)

// guardedSuite compares hits on a rule's keys with GETs of keys that belong to
// no rule, through one instance.
func guardedSuite(ctx context.Context, l *lab) (comparison, error) {
	const guarded, stale, local, relayed = "cache:shop:", "stale:shop:", "local:shop:", "plain:shop:"

	s, err := l.startShops(ctx, "")
	if err != nil {
		return comparison{}, err
	}
	redis, instance := s.redis, s.levee
	if err := setKeys(ctx, redis, relayed); err != nil {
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
