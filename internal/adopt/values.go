package adopt

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"levee/backend"
)

func (c *checker) checkValues(ctx context.Context, b boundRule) {
	const redisFix = "check Redis's health and the user's rights, and run this again"
	found, err := takeSurvey(ctx, c.server, b.Rule, b.source.Shape())
	if err != nil {
		c.warn(err.Error(), redisFix)
		return
	}
	c.checkTypes(ctx, b, found)
	c.checkUUIDs(ctx, b, found)
	samples, err := takeSamples(ctx, c.server, b.Rule, found.samples(b.Type))
	if err != nil {
		c.warn(err.Error(), redisFix)
		return
	}
	rows, err := loadRows(ctx, b.source, samples)
	if err != nil {
		c.fail(err.Error(), "correct the rule, or raise mysql.timeout")
		return
	}
	c.compareValues(b, samples, rows, found.complete)
	if b.Type.IsString() {
		c.checkEdits(ctx, b, samples, rows)
	}
}

// checkTypes fails if the application keeps rows as another type than the rule's.
func (c *checker) checkTypes(ctx context.Context, b boundRule, found *survey) {
	rows, own, err := found.splitOthers(ctx, b.source, b.Type)
	if err != nil {
		c.fail("cannot tell whether keys of other types stand for rows: "+err.Error(), "check MySQL's health, and run this again")
	}
	if rows != nil {
		c.fail("keys that stand for rows hold another type than a "+b.Type.InRedis()+", so Levee can neither fill nor invalidate them\n"+strings.Join(describeTypes(rows), "\n"),
			"if they are a cache of those rows, set the rule's type; if not, give the rule a key of its own")
	}
	if own != nil {
		c.warn("keys of other types match the rule, but have no row; Levee leaves them alone\n"+strings.Join(describeTypes(own), "\n"),
			"to keep them out of the rule, narrow its key or give ids a pattern")
	}
}

func (c *checker) compareValues(b boundRule, samples []sample, rows []backend.Row, sawAllKeys bool) {
	result := compareSamples(b.Rule, samples, rows)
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
			problem += fmt.Sprintf("\n%s (%s, such as %q)", what, count(len(keysBy[what]), "key"), keysBy[what][0])
		}
		c.warn(problem, "if most differ, correct the rule's columns, value or absent.reply; a few are probably out of date")
	}
}
