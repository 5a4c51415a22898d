package adopt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/config"
	"levee/guard/table"
)

const (
	// A scan looks at up to maxPages pages on each server, and ends once it has found maxScanned keys.
	maxPages, pageSize = 1000, 1000
	maxScanned         = 100_000
	// maxLookedUp bounds the keys of one type that are looked up in the table.
	maxLookedUp = 20 * backend.MaxExists
)

// scan returns the keys that match a glob and are wanted, and reports whether it saw every key. It reads a page
// of each server in turn, so it looks at all of them, and one with few keys leaves its share to the others.
func scan(ctx context.Context, server *redis.Server, db int, glob string, wants func(key string) bool) (keys []sample, complete bool, err error) {
	pools, isFound := slices.Clone(server.Upstream().Primaries()), map[string]bool{}
	cursors := map[*relay.Pool]string{}
	for page := 0; page < maxPages && len(keys) < maxScanned; page++ {
		for _, pool := range pools {
			reply, err := redis.Ask(ctx, pool.Shared(server.Login(db), 0), "SCAN", cmp.Or(cursors[pool], "0"), "MATCH", glob, "COUNT", strconv.Itoa(pageSize))
			if err != nil {
				return nil, false, fmt.Errorf("look for cached values: %w", err)
			}
			for _, frame := range reply.Elements()[1].All() {
				if key := string(frame.Text()); !isFound[key] && wants(key) {
					isFound[key], keys = true, append(keys, sample{key: key})
				}
			}
			cursors[pool] = string(reply.Elements()[0].Text())
		}
		pools = slices.DeleteFunc(pools, func(pool *relay.Pool) bool { return cursors[pool] == "0" })
	}
	return keys, len(pools) == 0, nil
}

// A survey has keys under the names that TYPE gives them.
type survey map[config.Type][]sample

// takeSurvey finds the keys that a rule matches, and reports whether no key went unseen.
func takeSurvey(ctx context.Context, server *redis.Server, rule *config.Rule, shape backend.Shape) (v survey, complete bool, err error) {
	keys, complete := []sample{{key: rule.Key.Prefix()}}, true
	if len(rule.Key.Names()) > 0 {
		matches := func(key string) bool { return table.ParseID(rule, shape, key) != nil }
		keys, complete, err = scan(ctx, server, rule.DB, redis.Glob(rule.Key.Prefix()), matches)
	}
	if err == nil {
		v, err = sortByType(ctx, server, rule.DB, withIDs(rule, shape, keys))
	}
	return v, complete, err
}

// sortByType sets each key's ttl, and leaves out those that have expired.
func sortByType(ctx context.Context, server *redis.Server, db int, keys []sample) (survey, error) {
	v := survey{}
	for page := range slices.Chunk(keys, pageSize) {
		ttls, ttlErr := askEach(ctx, server, db, page, "PTTL")
		types, typeErr := askEach(ctx, server, db, page, "TYPE")
		if err := cmp.Or(ttlErr, typeErr); err != nil {
			return nil, fmt.Errorf("look for cached values: %w", err)
		}
		for i, s := range page {
			kind := config.Type(types[i].Text())
			s.ttl = time.Duration(ttls[i].Int()) * time.Millisecond
			v[kind] = append(v[kind], s)
		}
	}
	delete(v, "none")
	return v, nil
}

// samples returns some keys of one type, in order.
func (v survey) samples(kind config.Type) []sample {
	return sortedByKey(first(maxSamples, v[config.Type(kind.InRedis())]))
}

func (v survey) types() []config.Type { return slices.Sorted(maps.Keys(v)) }

func (v survey) someOfEachType() (keys []sample) {
	for _, kind := range ruleTypes {
		keys = append(keys, v.samples(kind)...)
	}
	return keys
}

func sortedByKey(keys []sample) []sample {
	return slices.SortedFunc(slices.Values(keys), func(a, b sample) int { return strings.Compare(a.key, b.key) })
}

// ruleTypes are the types that a rule can have and TYPE can tell apart.
var ruleTypes = []config.Type{config.String, config.Hash, config.List, config.Set, config.ZSet}

// commonest returns the first of the types that have the most keys.
func (v survey) commonest(types []config.Type) config.Type {
	return slices.MaxFunc(types, func(a, b config.Type) int { return len(v[a]) - len(v[b]) })
}

// typeOfRows returns the type that most keys with a row have.
func (v survey) typeOfRows(ctx context.Context, source backend.Source) (kind config.Type, err error) {
	withRow := survey{}
	for _, kind := range ruleTypes {
		if withRow[kind], _, err = splitByRow(ctx, source, v.samples(kind)); err != nil {
			return "", err
		}
	}
	return withRow.commonest(ruleTypes), nil
}

// describeOthers has a line for each other type than the rule's. It separates the keys that
// stand for a row of the table from those that are the application's own.
func (v survey) describeOthers(ctx context.Context, source backend.Source, ruleType config.Type) (rows, own []string, err error) {
	for _, kind := range v.types() {
		if string(kind) == ruleType.InRedis() {
			continue
		}
		with, without, err := splitByRow(ctx, source, first(maxLookedUp, v[kind]))
		if err != nil {
			return nil, nil, err
		}
		if with != nil {
			rows = append(rows, describe(string(kind), with))
		}
		if without != nil {
			own = append(own, describe(string(kind), without))
		}
	}
	return rows, own, nil
}

// spreadByRow returns some of the keys that have a row, and some of those that have none. A key without an ID counts as having one.
func spreadByRow(ctx context.Context, rule *config.Rule, source backend.Source, keys []sample) (with, without []sample, err error) {
	with = keys
	if len(rule.IDNames()) > 0 {
		with, without, err = splitByRow(ctx, source, spread(keys, maxLookedUp))
	}
	return spread(with, maxSamples), spread(without, maxSamples), err
}

// splitByRow separates the keys that have a row from those that have none, and sorts both.
func splitByRow(ctx context.Context, source backend.Source, keys []sample) (with, without []sample, err error) {
	for batch := range slices.Chunk(sortedByKey(keys), backend.MaxExists) {
		exists, err := source.Exists(ctx, backend.Unlimited{}, idsOf(batch))
		if err != nil {
			return nil, nil, err
		}
		for i, s := range batch {
			if exists[i] {
				with = append(with, s)
			} else {
				without = append(without, s)
			}
		}
	}
	return with, without, nil
}
