package main

import (
	"context"
	"time"
)

const writingRules = `  - {name: through, key: "through:{id}", table: shop, value: {column: body}, write: through}
  - {name: behind, key: "behind:{id}", table: shop, value: {column: body}, write: behind}
`

// writeSuite compares the two ways of writing rows, on keyCount hot keys.
func writeSuite(ctx context.Context, l *lab) (comparison, error) {
	s, err := l.startShops(ctx, writingRules, "GRANT INSERT, UPDATE, CREATE ON *.* TO $user")
	if err != nil {
		return comparison{}, err
	}
	through := l.sending("through", s.levee.addr, "SET", "through:"+randomID, randomID+value())
	behind := l.sending("behind, until drained", s.levee.addr, "SET", "behind:"+randomID, randomID+value())
	return comparison{
		title:     "Writing rows",
		workloads: []workload{{clients: 50, pipeline: 1, requests: l.requests}},
		subjects: []subject{
			{through.name, func(ctx context.Context, w workload) (sample, error) {
				w.requests /= 15
				return through.run(ctx, w)
			}},
			{behind.name, func(ctx context.Context, w workload) (sample, error) {
				started := time.Now()
				got, err := behind.run(ctx, w)
				for waiting := 1.0; waiting > 0 && err == nil; time.Sleep(10 * time.Millisecond) {
					waiting, err = s.levee.metric("levee_backlog_writes", `rule="behind"`)
				}
				got.perSecond = float64(w.requests) / time.Since(started).Seconds()
				return got, err
			}},
		},
		baselines: []string{through.name},
	}, nil
}

// voidSuite compares writes of a rule's keys with those of keys that belong to no rule.
func voidSuite(ctx context.Context, l *lab) (comparison, error) {
	const guarded, relayed = "cache:shop:", "plain:shop:"
	s, err := l.startShops(ctx, "")
	if err != nil {
		return comparison{}, err
	}
	return comparison{
		title: "Writes of guarded keys", workloads: l.plainAndPipelined(), baselines: []string{"relayed SET", "relayed DEL"},
		subjects: []subject{
			l.sending("relayed SET", s.levee.addr, "SET", relayed+randomID, value()),
			l.sending("guarded SET", s.levee.addr, "SET", guarded+randomID, value()),
			l.sending("relayed DEL", s.levee.addr, "DEL", relayed+randomID),
			l.sending("guarded DEL", s.levee.addr, "DEL", guarded+randomID),
		},
	}, nil
}
