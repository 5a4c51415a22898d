package adopt

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"levee/backend"
	"levee/backend/catalog"
	"levee/config"
	"levee/guard/compare"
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
	rules      []proposal
	// firstRows has what has been read of each table without a key.
	firstRows map[string]*tableStart
}

// discover returns a rule for each shape of key that caches a table's rows, and comments that list the other shapes.
func (w *drafter) discover(ctx context.Context) (rules []proposal, notes []string, err error) {
	v := &discovery{drafter: w, deadline: time.Now().Add(maxDiscoveryTime), firstRows: map[string]*tableStart{}}
	ctx, cancel := context.WithDeadline(ctx, v.deadline.Add(stepTimeout))
	defer cancel()
	if v.tables, err = w.db.Tables(ctx, backend.Unlimited{}); err != nil {
		return nil, nil, err
	}
	if v.tables == nil {
		return nil, nil, fmt.Errorf("%s.dsn: the user sees no table; end it with /database, and grant SELECT on that", w.settings.Section())
	}
	keys, notes, err := v.listKeys(ctx)
	if err != nil {
		return nil, nil, err
	}
	shapes := groupKeys(keys)
	verdicts, isComplete := make([]verdict, min(maxShapes, len(shapes))), len(shapes) <= maxShapes
	// A rule that Levee fills does more for the application, so every shape gets that chance first.
	for _, try := range []attempt{v.adoptLoaded, v.adoptComputed} {
		v.shapesLeft = maxShapes
		if err := v.matchAll(ctx, first(maxShapes, shapes), verdicts, try); err != nil {
			return nil, nil, err
		}
		isComplete = isComplete && v.mayGoOn()
	}
	if !isComplete {
		notes = append(notes, comment("There are too many patterns to try them all. Give --table and --key for any that you miss.")...)
	}
	var misses []string
	for i, verdict := range verdicts {
		if left := len(v.unclaimed(shapes[i]).keys); left > 0 && verdict.rank != untried {
			misses = append(misses, fmt.Sprintf("#   %.100q (%s)", shapes[i], count(left, "key")))
			for _, line := range comment("%s", verdict.reason) {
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

// unclaimed returns the shape with the keys that no rule matches.
func (v *discovery) unclaimed(shape keyShape) keyShape {
	shape.keys = filter(shape.keys, func(k sample) bool { return !v.isClaimed(k.key) })
	return shape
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

// An attempt adds a rule for a shape if it can.
type attempt func(context.Context, keyShape) (verdict, error)

// matchAll makes the attempt on each shape that is not settled, and then on the narrower shapes of those that
// still are not. These come last, since one shape can have hundreds. It keeps each shape's most telling verdict.
func (v *discovery) matchAll(ctx context.Context, shapes []keyShape, verdicts []verdict, try attempt) error {
	for i, shape := range shapes {
		if verdicts[i].rank == settled || !v.mayGoOn() {
			continue
		}
		next, err := try(ctx, v.unclaimed(shape))
		if err != nil {
			return err
		}
		if next.rank >= verdicts[i].rank {
			verdicts[i] = next
		}
	}
	for i, shape := range shapes {
		if verdicts[i].rank == settled || !v.mayGoOn() {
			continue
		}
		narrower := shape.narrower()
		nearer := make([]verdict, len(narrower))
		if err := v.matchAll(ctx, narrower, nearer, try); err != nil {
			return err
		}
		for n, next := range nearer {
			if next.rank >= near && verdicts[i].rank < near && len(v.unclaimed(narrower[n]).keys) > 0 {
				verdicts[i] = verdict{near, next.reason}
			}
		}
	}
	return nil
}

// A shapeSample has some values of a shape's commonest type.
type shapeSample struct {
	shape   keyShape
	kind    config.Type
	samples []sample
	// values has the samples that do not stand for "no such row".
	values []sample
}

// sample reads some of a shape's values. If there are none to try a table on, the verdict says why.
func (v *discovery) sample(ctx context.Context, shape keyShape) (*shapeSample, verdict, error) {
	switch {
	case len(shape.keys) == 0:
		return nil, verdict{}, nil
	case len(shape.slots) > 0 && shape.literals[0] == "":
		return nil, vaguely("They have no prefix in common."), nil
	case len(shape.slots) > config.MaxPlaceholders:
		return nil, vaguely("They vary in %d places, and a rule's key has at most %d placeholders.", len(shape.slots), config.MaxPlaceholders), nil
	}
	found, err := sortByType(ctx, v.server, v.redisDB, spread(shape.keys, samplesPerShape))
	if len(found) == 0 {
		return nil, vaguely("They have expired."), err
	}
	s := &shapeSample{shape: shape, kind: found.commonest(found.types())}
	if !slices.Contains(ruleTypes, s.kind) {
		return nil, vaguely("No rule has the type %s.", s.kind), nil
	}
	s.samples, err = takeSamples(ctx, v.server, &config.Rule{Type: s.kind, DB: v.redisDB}, found.samples(s.kind))
	s.values = filter(s.samples, func(s sample) bool { return !isNull(s.value) })
	switch {
	case len(s.samples) == 0:
		return nil, vaguely("The values are too large to sample, or have just expired."), err
	case len(s.values) == 0:
		return nil, vaguely("Every sampled value is empty, or stands for no row."), nil
	}
	return s, verdict{}, nil
}

// adoptLoaded adds a rule that Levee fills, if a table gives the shape's values.
func (v *discovery) adoptLoaded(ctx context.Context, shape keyShape) (verdict, error) {
	s, obstacle, err := v.sample(ctx, shape)
	if s == nil {
		return obstacle, err
	}
	if s.kind.IsString() && slices.ContainsFunc(s.values, func(s sample) bool { return compare.Serialisation(s.value) != "" }) {
		return vaguely("%s", cannotWrite(s.kind, formOf(s.kind, s.values))), nil
	}
	best, looked, err := v.bestTrial(ctx, s)
	switch {
	case err != nil:
		return verdict{}, err
	case best.draft == nil && s.kind.IsString():
		return vaguely("No table gives the values."), nil // adoptComputed looks further
	case best.draft == nil:
		return v.whyNoTable(ctx, s, looked), nil
	case !best.isMatch():
		return best.verdict(), nil
	}
	if why := best.draft.whyNoCache(); why != "" {
		return verdict{settled, fmt.Sprintf("Table %s gives the values. %s %s", best.draft.Rule.Table, why, best.draft.flags())}, nil
	}
	return verdict{settled, v.adopt(best.draft, best.draft).reason}, nil
}

// adopt adds a rule, unless another has some of the keys of its draft.
func (v *discovery) adopt(rule proposal, d *draft) verdict {
	if err := v.claim(d); err != nil {
		return verdict{near, fmt.Sprintf("Table %s has the rows, but the %v.", d.Rule.Table, strings.Replace(err.Error(), ":", "", 1))}
	}
	v.rules = append(v.rules, rule)
	return verdict{settled, fmt.Sprintf("They do not fit the key of rule %s.", d.Rule.Name)}
}

// bestTrial tries the likeliest tables on a shape's values, until one gives them all.
func (v *discovery) bestTrial(ctx context.Context, s *shapeSample) (best trial, looked search, err error) {
	likeliest := candidates(v.tables, s.shape, s.shape.slots, infer.FieldNames(s.kind, s.values[0].value))
	if len(likeliest) > 0 {
		v.shapesLeft--
	}
	looked.untried = max(0, len(likeliest)-maxCandidates)
	for _, c := range first(maxCandidates, likeliest) {
		d, hasRows, err := v.try(ctx, s.shape.pattern(c.columns), c.table, s.kind, s.samples)
		if err := ctx.Err(); err != nil {
			return best, looked, err
		}
		looked.add(c.table, hasRows, err)
		if next := (trial{draft: d, values: len(s.values)}); next.isBetterThan(best) {
			best = next
		}
		if best.isMatch() && best.draft.result.same == len(s.values) || !time.Now().Before(v.deadline) {
			break
		}
	}
	return best, looked, nil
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
func (v *discovery) try(ctx context.Context, key, table string, kind config.Type, samples []sample) (d *draft, hasRows bool, err error) {
	d, err = v.begin(ctx, table, key, true)
	if err != nil {
		return nil, false, err
	}
	d.Rule.Type = kind
	samples = withIDs(&d.Rule, d.source.Shape(), samples)
	if d.source, err = fitUUIDs(ctx, v.db, &d.Rule, d.source, samples); err != nil {
		return nil, false, err
	}
	// One statement rules out most tables, where study would send one for each key.
	if withRow, _, err := splitByRow(ctx, d.source, samples); err == nil && withRow == nil {
		return nil, false, nil
	}
	if err := v.study(ctx, d, samples); err != nil || d.MatchedColumns == 0 {
		return nil, true, err
	}
	d.result, d.untested = v.verify(ctx, d)
	return d, true, nil
}
