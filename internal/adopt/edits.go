package adopt

import (
	"bytes"
	"context"
	"time"

	"levee/backend"
	"levee/backend/redis/cache"
	"levee/guard/compare"
)

const (
	// Values that may be changed in place are read editReads times, editPause apart.
	editReads, editPause = 20, 50 * time.Millisecond

	noCache = "these are no cache, and loading one again would lose its changes"
	editFix = "do not guard keys that INCR, APPEND, a script or the like changes; mode: shadow watches for such commands"
)

// checkEdits looks for keys that are changed in place, such as stock counters. It
// fails only for a change that it has seen itself.
func (c *checker) checkEdits(ctx context.Context, b boundRule, samples []sample) {
	differs := func(s sample) bool { return compare.Differs(b.Rule, s.value, s.row) }
	suspects := filter(samples, func(s sample) bool { return s.row.Found && (compare.IsNumber(s.value) || differs(s)) })
	counters := filter(suspects, func(s sample) bool { return compare.IsNumber(s.value) && (differs(s) || s.ttl < 0) })
	switch edited, err := c.watchForEdits(ctx, b, suspects); {
	case err != nil:
		c.warn("cannot tell whether values are changed in place: "+err.Error(), "check the servers' health and the Redis user's rights, and run this again")
	case len(edited) > 0:
		c.fail(describe("values are changed in place", edited)+": "+noCache, editFix)
	case len(counters) > 0:
		c.warn(describe("numbers that never expire or differ from their row may be counters", counters)+"\nif they are changed in place, "+noCache, editFix)
	}
}

// watchForEdits returns the keys whose value changes for another reason than a change of its row.
func (c *checker) watchForEdits(ctx context.Context, b boundRule, suspects []sample) (edited []sample, err error) {
	return c.watch(ctx, b, suspects, func(before, after []backend.Snapshot) ([]sample, error) {
		return editedBetween(ctx, b, suspects, before, after)
	})
}

// watch reads some keys again and again, until findEdited finds any that were edited between two reads.
func (c *checker) watch(ctx context.Context, b boundRule, suspects []sample, findEdited func(before, after []backend.Snapshot) ([]sample, error)) (edited []sample, err error) {
	if len(suspects) == 0 {
		return nil, nil
	}
	var keys []string
	for _, s := range suspects {
		keys = append(keys, s.key)
	}
	before, err := cache.New(c.server).Snapshots(ctx, b.DB, keys)
	for n := 0; n < editReads && edited == nil && err == nil; n++ {
		time.Sleep(editPause)
		var after []backend.Snapshot
		after, err = cache.New(c.server).Snapshots(ctx, b.DB, keys)
		if err == nil {
			edited, err = findEdited(before, after)
		}
		before = after
	}
	return edited, err
}

func editedBetween(ctx context.Context, b boundRule, suspects []sample, before, after []backend.Snapshot) (edited []sample, err error) {
	var moved []sample
	var places []int
	for i, s := range suspects {
		if compare.Moved(before[i], after[i]) {
			moved, places = append(moved, s), append(places, i)
		}
	}
	err = loadRows(ctx, b.source, moved)
	for n, i := range places {
		row := moved[n].row
		rowUnchanged := bytes.Equal(row.Value, suspects[i].row.Value) && row.Cacheable
		if compare.KeptExpiry(before[i], after[i]) || rowUnchanged && disagreements(b.Rule, after[i].Value, row) != nil {
			edited = append(edited, suspects[i])
		}
	}
	return edited, err
}
