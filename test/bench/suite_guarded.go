package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// guardedSuite compares hits on a rule's keys with GETs of keys that belong to
// no rule, through one instance. A rule's keys expire, which costs Redis a look of its own.
func guardedSuite(ctx context.Context, l *lab) (comparison, error) {
	const guarded, stale, relayed, expiring = "cache:shop:", "stale:shop:", "plain:shop:", "timed:shop:"

	s, err := l.startShops(ctx, "")
	if err != nil {
		return comparison{}, err
	}
	redis, instance := s.redis, s.levee
	if err := errors.Join(setKeys(ctx, redis, relayed, 0), setKeys(ctx, redis, expiring, 24*time.Hour)); err != nil {
		return comparison{}, err
	}
	for _, prefix := range []string{guarded, stale, relayed, expiring} {
		if err := readKeys(ctx, instance.addr, prefix); err != nil {
			return comparison{}, err
		}
	}

	return comparison{
		title:     "Guarded hits",
		workloads: l.plainAndPipelined(),
		subjects: []subject{
			l.sending("relayed GET", instance.addr, "GET", relayed+randomID),
			l.sending("relayed GET, with a TTL", instance.addr, "GET", expiring+randomID),
			onlyHits(instance, l.sending("guarded hit", instance.addr, "GET", guarded+randomID)),
			onlyHits(instance, l.sending("guarded hit, stale set", instance.addr, "GET", stale+randomID)),
		},
		baselines: []string{"relayed GET", "relayed GET, with a TTL"},
	}, nil
}

func (l *lab) plainAndPipelined() []workload {
	return []workload{{clients: 50, pipeline: 1, requests: l.requests}, {clients: 50, pipeline: 16, requests: l.requests * 10}}
}

// localSuite compares hits in Levee's own memory with Redis.
func localSuite(ctx context.Context, l *lab) (comparison, error) {
	const local = "local:shop:"
	s, err := l.startShops(ctx, "")
	if err != nil {
		return comparison{}, err
	}
	for range 3 { // a load, and the two hits that earn a copy
		if err := readKeys(ctx, s.levee.addr, local); err != nil {
			return comparison{}, err
		}
	}
	w := workload{clients: 50, pipeline: 16, requests: l.requests * 40, keys: manyKeys}
	direct, hit := l.sending("direct Redis", s.redis, "GET", local+randomID), l.sending("local hit", s.levee.addr, "GET", local+randomID)
	return comparison{
		title: "Local hits", workloads: []workload{w}, subjects: []subject{direct, hit}, baselines: []string{direct.name},
		notes: func(measured results) string {
			return fmt.Sprintf("A local hit costs Levee and Redis together %.2f times the processor time of a direct one.\n",
				ratio(measured[cell{w, hit.name}], measured[cell{w, direct.name}], costOf))
		},
	}, nil
}

// hashSuite compares HGETALL of a rule's keys with that of copies which belong to no rule.
func hashSuite(ctx context.Context, l *lab) (comparison, error) {
	const guarded, relayed = "hashes:shop:", "plains:shop:"
	s, err := l.startShops(ctx, `  - {name: hash, key: "hashes:shop:{id}", type: hash, table: shop, columns: [id, body], ttl: 24h}`+"\n")
	if err != nil {
		return comparison{}, err
	}
	client := redis.NewClient(&redis.Options{Addr: s.levee.addr})
	defer client.Close()
	for _, id := range keys("")[:keyCount] {
		if err := client.HSet(ctx, relayed+id, client.HGetAll(ctx, guarded+id).Val()).Err(); err != nil {
			return comparison{}, err
		}
	}
	plain := l.sending("relayed HGETALL", s.levee.addr, "HGETALL", relayed+randomID)
	return comparison{
		title: "Hash hits", workloads: l.plainAndPipelined(), baselines: []string{plain.name},
		subjects: []subject{plain, onlyHits(s.levee, l.sending("guarded HGETALL", s.levee.addr, "HGETALL", guarded+randomID))},
	}, nil
}

// rulesSuite measures what rules cost the keys that none of them has. Those start as the rules' do.
// Two like instances show how much of a difference is chance.
func rulesSuite(ctx context.Context, l *lab) (comparison, error) {
	const relayed = "cache:plain:"
	s, err := l.startShops(ctx, "")
	if err != nil {
		return comparison{}, err
	}
	c := comparison{title: "Unguarded GET", workloads: l.plainAndPipelined()[1:], baselines: []string{"1 rule"}}
	for _, each := range []struct {
		name  string
		rules int
	}{{"1 rule", 1}, {"1 rule, another instance", 1}, {"100 rules", 100}} {
		settings := fmt.Sprintf("mysql: {dsn: %q}\nrules:\n", s.db.DSN())
		for n := range each.rules {
			settings += fmt.Sprintf(`  - {name: r%[1]d, key: "cache:table%[1]d:{id}", table: shop, columns: [id]}`+"\n", n)
		}
		instance, err := l.startLevee(ctx, s.redis, settings)
		if err != nil {
			return comparison{}, err
		}
		c.subjects = append(c.subjects, l.sending(each.name, instance.addr, "GET", relayed+randomID))
	}
	return c, setKeys(ctx, s.redis, relayed, 0)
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
