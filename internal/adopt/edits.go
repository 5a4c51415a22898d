package adopt

import (
	"bytes"
	"context"
	"fmt"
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

// An editCandidate is a sampled value that has a row, and may be changed in place.
type editCandidate struct {
	sample
	row backend.Row
}

// checkEdits looks for keys that are changed in place, such as stock counters. It
// fails only for a change that it has seen itself.
func (c *checker) checkEdits(ctx context.Context, b boundRule, samples []sample, rows []backend.Row) {
	var candidates []editCandidate
	var counters []string
	for i, s := range samples {
		number, differs := compare.IsNumber(s.value), disagreements(b.Rule, s.value, rows[i]) != nil
		if rows[i].Found && (number || differs) {
			candidates = append(candidates, editCandidate{s, rows[i]})
		}
		if rows[i].Found && number && (differs || s.ttl < 0) {
			counters = append(counters, s.key)
		}
	}
	edited, err := c.watchForEdits(ctx, b, candidates)
	switch {
	case err != nil:
		c.warn("cannot tell whether values are changed in place: "+err.Error(), "check the servers' health and the Redis user's rights, and run this again")
	case edited != nil:
		c.fail(fmt.Sprintf("values are changed in place (%s, such as %q): %s", count(len(edited), "key"), edited[0], noCache), editFix)
	case counters != nil:
		c.warn(fmt.Sprintf("numbers that never expire or differ from their row may be counters (%s, such as %q)\nif they are changed in place, %s",
			count(len(counters), "key"), counters[0], noCache), editFix)
	}
}

// watchForEdits returns the keys whose value changes for another reason than a change of its row.
func (c *checker) watchForEdits(ctx context.Context, b boundRule, candidates []editCandidate) (edited []string, err error) {
	if len(candidates) == 0 {
		return nil, nil
	}
	keys := make([]string, len(candidates))
	for i, s := range candidates {
		keys[i] = s.key
	}
	before, err := cache.New(c.server).Snapshots(ctx, b.DB, keys)
	for n := 0; n < editReads && edited == nil && err == nil; n++ {
		time.Sleep(editPause)
		var after []backend.Snapshot
		after, err = cache.New(c.server).Snapshots(ctx, b.DB, keys)
		if err == nil {
			edited, err = editedBetween(ctx, b, candidates, before, after)
		}
		before = after
	}
	return edited, err
}

func editedBetween(ctx context.Context, b boundRule, candidates []editCandidate, before, after []backend.Snapshot) (edited []string, err error) {
	var moved []sample
	var places []int
	for i, s := range candidates {
		if compare.Moved(before[i], after[i]) {
			moved, places = append(moved, s.sample), append(places, i)
		}
	}
	rows, err := loadRows(ctx, b.source, moved)
	for n, row := range rows {
		i := places[n]
		rowUnchanged := bytes.Equal(row.Value, candidates[i].row.Value) && row.Cacheable
		if compare.KeptExpiry(before[i], after[i]) || rowUnchanged && disagreements(b.Rule, after[i].Value, row) != nil {
			edited = append(edited, candidates[i].key)
		}
	}
	return edited, err
}
