package adopt

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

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

// A survey is the keys that a bounded SCAN has found for a rule's pattern.
type survey struct {
	// matched counts the keys of any type, and complete is set if no key went unseen.
	matched  int
	complete bool
	// byType has up to maxKept keys of each type, and permanent all keys that have no TTL.
	byType, permanent map[string][]sample
}

func newSurvey() *survey {
	return &survey{byType: map[string][]sample{}, permanent: map[string][]sample{}}
}

// scan passes the keys that match a glob to visit, a page at a time, until visit wants no more.
// A key may come twice. scan reports whether it saw every key.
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
	v = newSurvey()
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
		s := found[i]
		s.kind, s.ttl = string(reply.Text()), time.Duration(ttls[i].Int())*time.Millisecond
		if s.kind == "none" {
			continue
		}
		v.matched++
		if s.ttl == -time.Millisecond {
			v.permanent[s.kind] = append(v.permanent[s.kind], s)
		}
		if len(v.byType[s.kind]) < maxKept {
			v.byType[s.kind] = append(v.byType[s.kind], s)
		}
	}
	return err
}

// samples returns some keys of one type, in order.
func (v *survey) samples(kind config.Type) []sample {
	keys := v.byType[kind.InRedis()]
	return sortedByKey(keys[:min(len(keys), maxSamples)])
}

func (v *survey) someOfEachType() (keys []sample) {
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

// typeOfRows returns the type that most keys with a row have.
func (v *survey) typeOfRows(ctx context.Context, source backend.Source) (config.Type, error) {
	best, most := config.String, 0
	for _, kind := range ruleTypes {
		rows, _, err := splitByRow(ctx, source, v.samples(kind))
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
func (v *survey) splitOthers(ctx context.Context, source backend.Source, ruleType config.Type) (rows, own []sample, err error) {
	for kind, keys := range v.byType {
		if kind == ruleType.InRedis() {
			continue
		}
		with, without, err := splitByRow(ctx, source, keys)
		if err != nil {
			return nil, nil, err
		}
		rows, own = append(rows, with...), append(own, without...)
	}
	return rows, own, nil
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

// describeTypes returns a line for each type among the keys.
func describeTypes(keys []sample) (lines []string) {
	byKind := map[string][]string{}
	for _, k := range keys {
		byKind[k.kind] = append(byKind[k.kind], k.key)
	}
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		lines = append(lines, fmt.Sprintf("%s (%s, such as %q)", kind, count(len(byKind[kind]), "key"), byKind[kind][0]))
	}
	return lines
}
