package adopt

import (
	"context"
	"fmt"
	"slices"

	"levee/backend"
	"levee/config"
	"levee/guard/compare"
	"levee/internal/adopt/opaque"
)

// This file checks a rule with fill: client. Levee loads none of its values, so there is nothing to compare them with.

const ownDataFix = "if the application cannot compute them again, remove the rule or narrow its key"

// checkIndexedKey is for the statements of the ID index, which are the only ones that read the rule's rows.
func (c *checker) checkIndexedKey(ctx context.Context, b boundRule) {
	if !b.Index.Enabled {
		c.pass("the application computes the values, and Levee reads no row for them")
		return
	}
	ids, err := firstIDs(ctx, b.source)
	if err != nil {
		c.warn(err.Error(), c.databaseFix())
	}
	if ids == nil {
		return
	}
	switch access, err := b.source.PlanLoad(ctx, backend.Unlimited{}, ids[0]); {
	case err != nil:
		c.warn(err.Error(), "for a view, GRANT SHOW VIEW on it and SELECT on its tables")
	case access.AddIndex != "":
		c.fail("each check for an absent row reads the whole table", "run "+access.AddIndex)
	default:
		c.pass("the application computes the values, and Levee only checks which IDs have a row")
	}
}

func (c *checker) checkClientValues(ctx context.Context, b boundRule) {
	found, sawAllKeys, err := takeSurvey(ctx, c.server, b.Rule, b.source.Shape())
	if err != nil {
		c.warn(err.Error(), redisFix)
		return
	}
	c.checkOtherTypes(found)
	c.checkUUIDs(ctx, b, found)
	c.checkPermanentKeys(ctx, b, found)
	with, without, err := spreadByRow(ctx, b.Rule, b.source, sortedByKey(found[config.String]))
	if err != nil {
		c.fail(err.Error(), c.databaseFix())
		return
	}
	if with, err = takeSamples(ctx, c.server, b.Rule, with); err == nil {
		without, err = takeSamples(ctx, c.server, b.Rule, without)
	}
	if err != nil {
		c.warn(err.Error(), redisFix)
		return
	}
	values := filter(slices.Concat(with, without), func(s sample) bool { return !isNull(s.value) && !compare.IsMarker(b.Rule, s.value) })
	switch why := whyNoCacheOf(b.Rule, values); {
	case len(with)+len(without) == 0 && !sawAllKeys:
		c.warn("no key was found, but Redis has too many keys to look at all", "watch the rule under mode: shadow before it serves")
	case len(with)+len(without) == 0:
		c.pass("no key is cached yet")
	case why != "":
		c.warn(lowerFirst(why)+", and a change to a row would delete them", ownDataFix)
	default:
		c.pass("%d of %s have a row", len(with), count(len(with)+len(without), "sampled key"))
		c.checkStrays(values)
	}
	c.checkNull(b, values, without)
	c.checkClientEdits(ctx, b, values)
}

func (c *checker) checkOtherTypes(found survey) {
	for _, kind := range found.types() {
		if kind != config.String {
			c.warn(describe("keys of type "+string(kind)+" fit the rule", sortedByKey(found[kind]))+", but fill: client is only for strings",
				"to keep them out of the rule, narrow its key or give ids a pattern")
		}
	}
}

// checkStrays looks for a few locks, logins or counters among keys that are mostly a cache.
func (c *checker) checkStrays(values []sample) {
	strays := filter(values, func(s sample) bool {
		return compare.IsNumber(s.value) || (formOf(config.String, []sample{s}) == "" && whyOwnKeys([]sample{s}) != "")
	})
	if len(strays) > 0 {
		c.warn(describe("some keys look like counters, locks or logins", strays)+", and a change to their row would delete them", ownDataFix)
	}
}

// checkNull compares absent.reply with what the application caches for the keys that have no row.
func (c *checker) checkNull(b boundRule, values, withoutRow []sample) {
	var evidence []opaque.Sample
	for _, s := range withoutRow {
		evidence = append(evidence, opaque.Sample{ID: idText(s), Value: s.value})
	}
	null, isShared := opaque.SharedNull(evidence)
	reply := b.Absent.Reply
	hidden := filter(withoutRow, func(s sample) bool { return !isNull(s.value) && !compare.IsMarker(b.Rule, s.value) })
	switch form := formOf(config.String, values); {
	case reply == nil && isShared:
		c.warn(fmt.Sprintf("the application caches %s for IDs with no row, but the rule has no absent.reply, so bogus IDs reach the database", null.Name),
			"set absent: {"+replyLine(null.Reply)+"}")
	case reply == nil:
	case isShared && null.Reply != *reply:
		c.fail(fmt.Sprintf("the application caches %s for IDs with no row, and absent.reply is another value", null.Name), "set absent: {"+replyLine(null.Reply)+"}")
	case isShared:
		c.pass("absent.reply is what the application caches for IDs with no row")
	case len(hidden) > 0:
		c.warn(describe("IDs with no row have values of their own", hidden)+", and would get absent.reply",
			"unless those rows were just deleted, correct the table or remove absent.reply")
	case form != "" && compare.IsText([]byte(*reply)) && !isPHPNull(*reply):
		c.warn(fmt.Sprintf("the values are %s, and absent.reply is plain text, which the application may be unable to read", form),
			"have the application cache its null for an ID with no row, and run this again")
	}
}

func isPHPNull(reply string) bool { return reply == "N;" || reply == "b:0;" }

// checkClientEdits fails if it sees a value change while its expiry stays, which a SET of a computed value would not do.
func (c *checker) checkClientEdits(ctx context.Context, b boundRule, values []sample) {
	suspects := filter(values, func(s sample) bool { return formOf(config.String, []sample{s}) == "" })
	edited, err := c.watch(ctx, b, suspects, func(before, after []backend.Snapshot) (edited []sample, _ error) {
		for i, s := range suspects {
			if compare.Moved(before[i], after[i]) && compare.KeptExpiry(before[i], after[i]) {
				edited = append(edited, s)
			}
		}
		return edited, nil
	})
	switch {
	case err != nil:
		c.warn("cannot tell whether values are changed in place: "+err.Error(), redisFix)
	case len(edited) > 0:
		c.fail(describe("values are changed in place", edited)+": these are no cache, and a change to a row would delete them", ownDataFix)
	}
}
