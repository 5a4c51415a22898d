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
	through := sending("through", s.levee.addr, "SET", "through:"+randomID, randomID+value())
	behind := sending("behind, until drained", s.levee.addr, "SET", "behind:"+randomID, randomID+value())
	return comparison{
		title:     "Writes",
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
