package adopt

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/redis"
	"levee/config"
	"levee/guard"
)

const (
	// A survey looks at up to maxPages pages of keys on each server.
	maxPages = 1000
	pageSize = "1000"
	// It ends once it has asked for the type of maxTyped keys.
	maxTyped = 100_000
	// maxKept bounds the keys of one type that it keeps.
	maxKept = 20 * backend.MaxExists
)

// A survey is what a bounded scan has found under a rule's key.
type survey struct {
	// matched counts the keys of any type, and complete is set if no key went unseen.
	matched  int
	complete bool
	// byType has keys without their values, by what TYPE answers.
	byType map[string][]sample
	// permanent has those that have no TTL.
	permanent []typedKey
}

// A typedKey is one that the rule matches, with what TYPE answers.
type typedKey struct {
	sample
	kind string
}

// scan passes the keys that match a glob to visit, a page at a time, until that has had enough.
// A key may come twice. It reports whether it saw them all.
func scan(ctx context.Context, server *redis.Server, db int, glob string, visit func(keys []string) (wantsMore bool, err error)) (complete bool, err error) {
	complete = true
	for _, pool := range server.Upstream().Primaries() {
		cursor, ended, wantsMore := "0", false, true
		for page := 0; !ended && wantsMore && page < maxPages; page++ {
			reply, err := redis.Ask(ctx, pool.Shared(server.Login(db), 0), "SCAN", cursor, "MATCH", glob, "COUNT", pageSize)
			if err != nil {
				return false, fmt.Errorf("look for cached values: %w", err)
			}
			var keys []string
			for _, frame := range reply.Elements()[1].All() {
				keys = append(keys, string(frame.Text()))
			}
			if wantsMore, err = visit(keys); err != nil {
				return false, fmt.Errorf("look for cached values: %w", err)
			}
			cursor = string(reply.Elements()[0].Text())
			ended = cursor == "0"
		}
		complete = complete && ended
	}
	return complete, nil
}

func takeSurvey(ctx context.Context, server *redis.Server, rule *config.Rule, shape backend.Shape) (v *survey, err error) {
	v = &survey{byType: map[string][]sample{}}
	if key := rule.Key.Prefix(); len(rule.Key.Names()) == 0 {
		v.complete = true
		return v, v.add(ctx, server, rule.DB, []sample{{key: key, id: guard.ParseID(rule, shape, key)}})
	}
	seen := map[string]bool{}
	v.complete, err = scan(ctx, server, rule.DB, redis.Glob(rule.Key.Prefix()), func(keys []string) (bool, error) {
		var found []sample
		for _, key := range keys {
			if id := guard.ParseID(rule, shape, key); id != nil && !seen[key] {
				seen[key], found = true, append(found, sample{key: key, id: id})
			}
		}
		err := v.add(ctx, server, rule.DB, found)
		return v.matched < maxTyped, err
	})
	return v, err
}

// add sorts keys by their type.
func (v *survey) add(ctx context.Context, server *redis.Server, db int, found []sample) error {
	ttls, err := askEach(ctx, server, db, found, "PTTL")
	if err != nil {
		return err
	}
	replies, err := askEach(ctx, server, db, found, "TYPE")
	for i, reply := range replies {
		kind := string(reply.Text())
		if kind == "none" {
			continue
		}
		v.matched++
		if ttls[i].Int() == -1 {
			v.permanent = append(v.permanent, typedKey{found[i], kind})
		}
		if len(v.byType[kind]) < maxKept {
			v.byType[kind] = append(v.byType[kind], found[i])
		}
	}
	return err
}

// samples returns some keys of one type, in order.
func (v *survey) samples(kind config.Type) []sample {
	keys := v.byType[kind.InRedis()]
	return slices.SortedFunc(slices.Values(keys[:min(len(keys), maxSamples)]), compareKeys)
}

func (v *survey) someOfEachType() (keys []sample) {
	for _, kind := range ruleTypes {
		keys = append(keys, v.samples(kind)...)
	}
	return keys
}

func compareKeys(a, b sample) int { return strings.Compare(a.key, b.key) }

// ruleTypes are those that a rule can have and TYPE can tell apart.
var ruleTypes = []config.Type{config.String, config.Hash, config.List, config.Set, config.ZSet}

// typeOfRows returns the type that most keys with a row have.
func (v *survey) typeOfRows(ctx context.Context, source backend.Source) (config.Type, error) {
	best, most := config.String, 0
	for _, kind := range ruleTypes {
		rows, _, err := splitByRow(ctx, source, string(kind), v.samples(kind))
		if err != nil {
			return "", err
		}
		if len(rows) > most {
			best, most = kind, len(rows)
		}
	}
	return best, nil
}

// splitOthers separates the keys of other types that stand for a row of the table
// from those that are the application's own.
func (v *survey) splitOthers(ctx context.Context, source backend.Source, ruleType config.Type) (rows, own []typedKey, err error) {
	for kind, keys := range v.byType {
		if kind == ruleType.InRedis() {
			continue
		}
		with, without, err := splitByRow(ctx, source, kind, slices.SortedFunc(slices.Values(keys), compareKeys))
		if err != nil {
			return nil, nil, err
		}
		rows, own = append(rows, with...), append(own, without...)
	}
	return rows, own, nil
}

func splitByRow(ctx context.Context, source backend.Source, kind string, keys []sample) (with, without []typedKey, err error) {
	for batch := range slices.Chunk(keys, backend.MaxExists) {
		exists, err := source.Exists(ctx, unlimited{}, idsOf(batch))
		if err != nil {
			return nil, nil, err
		}
		for i, s := range batch {
			if exists[i] {
				with = append(with, typedKey{s, kind})
			} else {
				without = append(without, typedKey{s, kind})
			}
		}
	}
	return with, without, nil
}

// describeTypes returns a line for each type among the keys.
func describeTypes(keys []typedKey) (lines []string) {
	byKind := map[string][]string{}
	for _, k := range keys {
		byKind[k.kind] = append(byKind[k.kind], k.key)
	}
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		lines = append(lines, fmt.Sprintf("%s (%s, such as %q)", kind, count(len(byKind[kind]), "key"), byKind[kind][0]))
	}
	return lines
}
