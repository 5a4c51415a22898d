package adopt

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/compare"
	"levee/guard/table"
)

const redisFix = "check Redis's health and the user's rights, and run this again"

func (c *checker) checkValues(ctx context.Context, b boundRule) {
	found, sawAllKeys, err := takeSurvey(ctx, c.server, b.Rule, b.source.Shape())
	if err != nil {
		c.warn(err.Error(), redisFix)
		return
	}
	c.checkTypes(ctx, b, found)
	c.checkUUIDs(ctx, b, found)
	c.checkPermanentKeys(ctx, b, found)
	samples, err := takeSamples(ctx, c.server, b.Rule, found.samples(b.Type))
	if err != nil {
		c.warn(err.Error(), redisFix)
		return
	}
	if err := loadRows(ctx, b.source, samples); err != nil {
		c.fail(err.Error(), "correct the rule, or raise "+c.settings.Section()+".timeout")
		return
	}
	if problem := foreignForm(b.Rule, samples); problem != "" {
		c.fail(problem, compare.ForeignFormFix)
		return
	}
	c.compareValues(b, samples, sawAllKeys)
	if b.Type.IsString() {
		c.checkEdits(ctx, b, samples)
	}
}

func foreignForm(rule *config.Rule, samples []sample) string {
	var forms compare.SerialisationDetector
	for _, s := range samples {
		if rule.Type.IsString() && !forms.AddIfFamiliar(rule, s.value) {
			forms.Add(backend.CachedValue{Key: s.key, Value: s.value}, s.row)
		}
	}
	return forms.Problem()
}

// checkPermanentKeys fails if keys that are plainly the application's own fit the rule.
func (c *checker) checkPermanentKeys(ctx context.Context, b boundRule, found survey) {
	if !table.HasTextID(b.source.Shape()) {
		return
	}
	permanent := filter(found[config.Type(b.Type.InRedis())], func(s sample) bool { return s.ttl == -time.Millisecond })
	_, own, err := splitByRow(ctx, b.source, permanent)
	if err != nil {
		c.fail("cannot tell whether keys without a TTL stand for rows: "+err.Error(), c.databaseFix())
	}
	if own == nil {
		return
	}
	problem := "keys that have no TTL and no row fit the rule, and are probably the application's own"
	if b.DropsWrites() {
		problem += "; a write would delete them"
	}
	c.fail(problem+"\n"+describe(b.Type.InRedis(), own), exclusionFix(ctx, b, own[0].id))
}

// exclusionFix says how to narrow a rule so that it no longer matches an ID that has no row.
func exclusionFix(ctx context.Context, b boundRule, id backend.ID) string {
	for place, name := range b.IDNames() {
		pattern := table.SuggestPattern(ctx, backend.Unlimited{}, b.source, place)
		if fits, _ := regexp.MatchString("^(?:"+pattern+")$", id[place]); pattern != "" && !fits {
			return fmt.Sprintf("narrow the rule; the column's first values fit ids: {%s: {pattern: %q}}", name, pattern)
		}
	}
	return "give them or the rule another prefix, or narrow the rule by a pattern under ids; if they are old rows, delete them"
}

// checkTypes fails if the application keeps rows as another type than the rule's.
func (c *checker) checkTypes(ctx context.Context, b boundRule, found survey) {
	rows, own, err := found.describeOthers(ctx, b.source, b.Type)
	if err != nil {
		c.fail("cannot tell whether keys of other types stand for rows: "+err.Error(), c.databaseFix())
	}
	if rows != nil {
		c.fail("keys that stand for rows hold another type than a "+b.Type.InRedis()+", so Levee can neither fill nor invalidate them\n"+strings.Join(rows, "\n"),
			"if they are a cache of those rows, set the rule's type; if not, give the rule a key of its own")
	}
	if own != nil {
		c.warn("keys of other types match the rule, but have no row; Levee leaves them alone\n"+strings.Join(own, "\n"),
			"to keep them out of the rule, narrow its key or give ids a pattern")
	}
}

func (c *checker) compareValues(b boundRule, samples []sample, sawAllKeys bool) {
	result := compareSamples(b.Rule, samples)
	keysBy, different := result.keysBy, len(samples)-result.same
	switch {
	case len(samples) == 0 && !sawAllKeys:
		c.warn("no cached value was found to compare, but Redis has too many keys to look at all", "watch the rule under mode: shadow before it serves")
	case len(samples) == 0:
		c.pass("no cached value was found to compare")
	case different == 0:
		c.pass("Levee would give the same for %s", count(len(samples), "cached value"))
	default:
		problem := fmt.Sprintf("Levee would differ for %d of %s", different, count(len(samples), "cached value"))
		for _, what := range slices.Sorted(maps.Keys(keysBy)) {
			problem += "\n" + describe(what, keysBy[what])
		}
		c.warn(problem, "if most differ, correct the rule's columns, value or absent.reply; a few are probably out of date")
	}
}
