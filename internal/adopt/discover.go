package adopt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"levee/backend"
	"levee/backend/catalog"
	"levee/config"
	"levee/internal/adopt/infer"
)

// These bound a discovery, however large Redis and the database are.
const (
	maxKeyLength = 512
	// It reads samplesPerShape values of each shape, and tries tables for at most maxShapes shapes, narrower ones included.
	samplesPerShape  = 20
	maxShapes        = 300
	maxDiscoveryTime = 5 * time.Minute
)

// A discovery looks for the tables behind the keys in Redis.
type discovery struct {
	*drafter

	tables     []catalog.Table
	shapesLeft int
	deadline   time.Time
	rules      []*draft
}

// discover returns a rule for each shape of key whose values a table gives, and comments that list the other shapes.
func (w *drafter) discover(ctx context.Context) (rules []*draft, notes []string, err error) {
	v := &discovery{drafter: w, shapesLeft: maxShapes, deadline: time.Now().Add(maxDiscoveryTime)}
	ctx, cancel := context.WithDeadline(ctx, v.deadline.Add(stepTimeout))
	defer cancel()
	if v.tables, err = w.db.Tables(ctx, backend.Unlimited{}); err != nil {
		return nil, nil, err
	}
	if v.tables == nil {
		return nil, nil, fmt.Errorf("%s.dsn: the user sees no table with an index; end it with /database, and grant SELECT on that", config.Database{Name: w.database}.Section())
	}
	keys, notes, err := v.listKeys(ctx)
	if err != nil {
		return nil, nil, err
	}
	shapes := groupKeys(keys)
	reasons, err := v.matchAll(ctx, first(maxShapes, shapes))
	if err != nil {
		return nil, nil, err
	}
	if len(reasons) < len(shapes) || !v.mayGoOn() {
		notes = append(notes, comment("There are too many patterns to try them all. Give --table and --key for any that you miss.")...)
	}
	var misses []string
	for i, reason := range reasons {
		if left := v.unclaimed(shapes[i]); left > 0 {
			misses = append(misses, fmt.Sprintf("#   %.100q (%s)", shapes[i], count(left, "key")))
			for _, line := range comment("%s", reason) {
				misses = append(misses, "#    "+line[1:])
			}
		}
	}
	if misses != nil {
		notes = slices.Concat([]string{"# These keys have no rule:"}, misses, notes)
	}
	return v.rules, notes, nil
}

func (v *discovery) mayGoOn() bool { return v.shapesLeft > 0 && time.Now().Before(v.deadline) }

func (v *discovery) unclaimed(shape keyShape) int {
	return len(filter(shape.keys, func(k sample) bool { return !v.isClaimed(k.key) }))
}

// listKeys returns keys that no rule matches.
func (v *discovery) listKeys(ctx context.Context) (keys []sample, notes []string, err error) {
	seen, unfit := 0, 0
	keys, complete, err := scan(ctx, v.server, v.redisDB, "*", func(key string) bool {
		seen++
		if len(key) > maxKeyLength || !utf8.ValidString(key) || printable(key) != key {
			unfit++
			return false
		}
		return !strings.HasPrefix(key, config.ReservedPrefix) && !v.isClaimed(key)
	})
	switch {
	case seen == 0:
		notes = comment("Database %d of Redis has no keys. Let the application fill its cache, or name another with --db.", v.redisDB)
	case !complete:
		notes = comment("Redis has more keys than the %d that were looked at, so a rare pattern may be missing.", seen)
	}
	if unfit > 0 {
		notes = append(notes, comment("Left out as too long or not text: %s. Spring's RedisTemplate writes such keys unless it has a StringRedisSerializer for them.", count(unfit, "key"))...)
	}
	return keys, notes, err
}

// matchAll adds a rule for each shape that a table matches, and then tries the narrower shapes of the
// rest. Those come last, since one shape can have hundreds. For each shape that it had time for,
// it returns why some keys of the shape may still have no rule.
func (v *discovery) matchAll(ctx context.Context, shapes []keyShape) (reasons []string, err error) {
	var trials []trial
	for _, shape := range shapes {
		if !v.mayGoOn() {
			break
		}
		best, err := v.bestTrial(ctx, shape)
		if err != nil {
			return nil, err
		}
		trials, reasons = append(trials, best), append(reasons, v.adopt(best))
	}
	for i, best := range trials {
		if best.isMatch() {
			continue
		}
		nearer, err := v.matchAll(ctx, shapes[i].narrower())
		if err != nil {
			return nil, err
		}
		if n := slices.IndexFunc(nearer, func(reason string) bool { return strings.HasPrefix(reason, nearMiss) }); n >= 0 && best.draft == nil {
			reasons[i] = nearer[n]
		}
	}
	return reasons, nil
}

// adopt adds the trial's rule if it is a match. It returns why some keys of the shape may still have no rule.
func (v *discovery) adopt(t trial) (reason string) {
	if !t.isMatch() {
		return t.reason()
	}
	if why := t.draft.whyNoCache(); why != "" {
		return fmt.Sprintf("Table %s gives the values. %s %s", t.draft.Rule.Table, why, t.draft.flags())
	}
	if err := v.claim(t.draft); err != nil {
		return fmt.Sprintf("Table %s gives the values, but the %v.", t.draft.Rule.Table, strings.Replace(err.Error(), ":", "", 1))
	}
	v.rules = append(v.rules, t.draft)
	return fmt.Sprintf("They do not fit the key of rule %s.", t.draft.Rule.Name)
}

// bestTrial tries the likeliest tables on a shape's values, until one gives them all.
func (v *discovery) bestTrial(ctx context.Context, shape keyShape) (best trial, err error) {
	if v.unclaimed(shape) == 0 {
		return trial{}, nil
	}
	if len(shape.slots) > 0 && shape.literals[0] == "" || len(shape.slots) > config.MaxPlaceholders {
		return trial{obstacle: "They have no prefix in common."}, nil
	}
	found, err := sortByType(ctx, v.server, v.redisDB, spread(shape.keys, samplesPerShape))
	if len(found) == 0 {
		return trial{obstacle: "They have expired."}, err
	}
	kind := found.commonest(slices.Sorted(maps.Keys(found)))
	if !slices.Contains(ruleTypes, kind) {
		return trial{obstacle: fmt.Sprintf("No rule has the type %s.", kind)}, nil
	}
	samples, err := takeSamples(ctx, v.server, &config.Rule{Type: kind, DB: v.redisDB}, found.samples(kind))
	if err != nil {
		return best, err
	}
	values := filter(samples, func(s sample) bool { return !infer.IsMarker(s.value) })
	switch format := foreignFormat(values); {
	case format != "":
		return trial{obstacle: fmt.Sprintf("The values are %s, which Levee cannot write.", format)}, nil
	case len(values) == 0:
		return trial{obstacle: "The values are empty, stand for no row, or are too large to sample."}, nil
	}
	likeliest := candidates(v.tables, shape, infer.FieldNames(kind, values[0].value))
	if len(likeliest) > 0 {
		v.shapesLeft--
	}
	for _, c := range likeliest {
		d, err := v.try(ctx, shape.pattern(c.columns), c.table, kind, samples)
		if err := ctx.Err(); err != nil {
			return best, err
		}
		next := trial{draft: d, values: len(values)}
		if err != nil && !errors.Is(err, infer.ErrNoScore) {
			next.obstacle = fmt.Sprintf("No table that could be tried has rows with these IDs and values. Table %s could not: %s.", c.table, explain(err))
		}
		if next.isBetterThan(best) {
			best = next
		}
		if best.isMatch() && best.draft.result.same == len(values) || !time.Now().Before(v.deadline) {
			break
		}
	}
	return best, nil
}

// spread returns up to n keys, from all parts of the list.
func spread(keys []sample, n int) (some []sample) {
	n = min(n, len(keys))
	for i := range n {
		some = append(some, keys[i*len(keys)/n])
	}
	return some
}

// try returns no draft unless the values have something in common with the table's rows.
func (v *discovery) try(ctx context.Context, key, table string, kind config.Type, samples []sample) (*draft, error) {
	d, err := v.begin(ctx, table, key, true)
	if err != nil {
		return nil, err
	}
	d.Rule.Type = kind
	samples = withIDs(&d.Rule, d.source.Shape(), samples)
	if d.source, err = fitUUIDs(ctx, v.db, &d.Rule, d.source, samples); err != nil {
		return nil, err
	}
	// One statement rules out most tables, where study would send one for each key.
	if withRow, _, err := splitByRow(ctx, d.source, samples); err == nil && withRow == nil {
		return nil, nil
	}
	if err := v.study(ctx, d, samples); err != nil || d.MatchedColumns == 0 {
		return nil, err
	}
	d.result, d.untested = v.verify(ctx, d)
	return d, nil
}
