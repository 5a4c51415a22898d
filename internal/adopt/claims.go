package adopt

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/config"
)

// An existingRule is one that the file has already. No new rule may have its name, or match any of its keys.
type existingRule struct {
	rule *config.Rule
	// integers says, for each placeholder, whether it matches only integers.
	integers []bool
}

// claimRules records the rules that the file already has. A placeholder whose column's type
// cannot be learnt is assumed to match any text.
func (w *drafter) claimRules(ctx context.Context, rules []config.Rule) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for i, rule := range rules {
		c := existingRule{&rules[i], make([]bool, len(rule.Key.Names()))}
		if rule.Database == w.settings.Name {
			if source, err := w.db.Inspect(ctx, backend.Unlimited{}, rule); err == nil {
				c.integers = source.Shape().Integers(&rules[i])
			}
		}
		w.claims = append(w.claims, c)
	}
}

// claim names a draft, and fails if another rule has some of its keys.
func (w *drafter) claim(d *draft) error {
	own := existingRule{&d.Rule, d.source.Shape().Integers(&d.Rule)}
	for _, other := range w.claims {
		if key, ok := d.Rule.Key.Overlap(other.rule.Key, own.integers, other.integers); ok && other.rule.DB == w.redisDB {
			return fmt.Errorf("key: overlaps rule %s, as both match %q", other.rule.Name, key)
		}
	}
	d.Rule.Name = w.freeName(d.Rule)
	w.claims = append(w.claims, own)
	return nil
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9.-]+`)

// freeName prefers the table's name, and then the words of the key.
func (w *drafter) freeName(rule config.Rule) string {
	clean := func(text string) string { return strings.Trim(unfitForName.ReplaceAllString(text, "_"), "_") }
	words := clean(rule.Key.Prefix() + ":" + rule.Key.Suffix())
	name := cmp.Or(clean(rule.Table), words, "rule")
	names := []string{name, cmp.Or(words, name)}
	for n := range w.claims {
		names = append(names, name+"_"+strconv.Itoa(n+2))
	}
	return names[slices.IndexFunc(names, func(name string) bool {
		return !slices.ContainsFunc(w.claims, func(c existingRule) bool { return c.rule.Name == name })
	})]
}

func (w *drafter) isClaimed(key string) bool {
	return slices.ContainsFunc(w.claims, func(c existingRule) bool {
		parts, ok := c.rule.Key.Split([]byte(key), nil)
		for i, part := range parts {
			pattern := c.rule.IDs[c.rule.Key.Names()[i]].Pattern
			ok = ok && (!c.integers[i] || backend.IsInteger(part)) && (pattern == nil || len(pattern.Find(part)) == len(part))
		}
		return ok && c.rule.DB == w.redisDB
	})
}
