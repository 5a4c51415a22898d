package soak

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// This file checks the rules that the application fills. A read may get a version that has been replaced only if it
// begins before the bound of a SET of that key and version. The bound is when the change reached Levee, which
// awaitLevee sees up to a heartbeat late. It is later only in these cases, which docs/client-fill.md names:
//
//	The miss ended after the change began         recentTime after that, or after the commit and maxLag if that is later
//	Another user's SET, in MULTI or begun by then  the SET's end
//	Three misses of the key seem abandoned         laxTime after the SET's end
//	Redis may have no count of the miss            when the first change after the SET reached Levee
//	Another user's SET may have had no review      likewise

const (
	maxLag     = 300 * time.Millisecond
	recentTime = maxLag + 500*time.Millisecond

	laxAfter, laxTime = 3, time.Second
	// scriptTimeout is how long Levee waits for a script that counts a miss or reviews a SET.
	scriptTimeout = 500 * time.Millisecond
	// lateSet is how long after its failure a SET may still run.
	lateSet = 3 * time.Second
	// aftermath follows a fault of Redis. It covers redis.timeout, and the recentTime of a lost change.
	aftermath = time.Second
)

type span struct{ from, to time.Time }

func (s span) overlaps(other span) bool { return !s.from.After(other.to) && !other.from.After(s.to) }
func (s span) length() time.Duration    { return s.to.Sub(s.from) }

// A change replaces one version of a row. What has yet to happen is at its history's never.
type change struct{ began, committed, reached time.Time }

// A request is a GET, and the SET that followed it, if any.
type request struct {
	row, version int
	key          string
	get, set     span

	isTagged, isHit                      bool
	isOtherUser, isInMulti, hasSetFailed bool
}

func (r request) hasSet() bool { return !r.set.from.IsZero() }

// A fillHistory is the changes and requests of one run of the application.
type fillHistory struct {
	firstRow     int
	start, never time.Time

	mu sync.Mutex // guards the rest, until the run has ended
	// changes has, for each row, the change that replaced each version.
	changes  map[int][]change
	requests map[string][]request
	// During outages Redis may refuse Levee's scripts, and during losses it may lose Levee's keys.
	outages, losses []span
}

func newFillHistory(firstRow int) *fillHistory {
	now := time.Now()
	return &fillHistory{firstRow: firstRow, start: now, never: now.AddDate(1, 0, 0), changes: map[int][]change{}, requests: map[string][]request{}}
}

func (h *fillHistory) add(r request) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests[r.key] = append(h.requests[r.key], r)
}

// beginChange returns the row's new version.
func (h *fillHistory) beginChange(row int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.changes[row] = append(h.changes[row], change{time.Now(), h.never, h.never})
	return len(h.changes[row])
}

// update edits the change that made a version.
func (h *fillHistory) update(row, version int, edit func(*change)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit(&h.changes[row][version-1])
}

func (h *fillHistory) lastVersion(row int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.changes[row])
}

// onReplica returns what a replica that lags by maxLag has, while the primary has version.
func (h *fillHistory) onReplica(row, version int) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	for version > 0 && time.Since(h.changes[row][version-1].began) < maxLag {
		version--
	}
	return version
}

// noteFault records a fault that began at since, and has just ended.
func (h *fillHistory) noteFault(effect redisEffect, since time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	during := span{since, time.Now().Add(aftermath)}
	switch effect {
	case refusesScripts:
		h.outages = append(h.outages, during)
	case losesKeys:
		h.losses = append(h.losses, during)
	case keepsCounts:
	}
}

// changeOf returns the change that replaced the request's version.
func (h *fillHistory) changeOf(r request) change {
	if changes := h.changes[r.row]; r.version < len(changes) {
		return changes[r.version]
	}
	return change{h.never, h.never, h.never}
}

// A fillTally shows how much a check has had to judge.
type fillTally struct {
	// hits counts those that began after a change of their row had reached Levee. Of them, oldHits got an older version.
	hits, oldHits int
	// lateSets had a version whose change had reached Levee. Of them, excusedSets may have gone unjudged, and laxSets may last a second.
	lateSets, excusedSets, laxSets int
}

// check returns a broken promise, if there is one.
func (h *fillHistory) check() (tally fillTally, err error) {
	for key, requests := range h.requests {
		sets := slices.DeleteFunc(slices.Clone(requests), func(r request) bool { return !r.hasSet() })
		isUnjudged, laxFrom, bounds := h.unjudged(sets), h.laxFrom(requests), make([]time.Time, len(sets))
		for i, set := range sets {
			bounds[i] = h.bound(set, requests)
			if set.lastRun().After(laxFrom) {
				bounds[i] = later(bounds[i], set.lastRun().Add(laxTime))
			}
			if isUnjudged[i] {
				bounds[i] = later(bounds[i], h.nextDelete(set))
			}
			if set.set.from.After(h.changeOf(set).reached) {
				tally.lateSets++
				if isUnjudged[i] {
					tally.excusedSets++
				} else if set.lastRun().After(laxFrom) {
					tally.laxSets++
				}
			}
		}
		for _, r := range requests {
			if !r.isHit {
				continue
			}
			var bound time.Time
			for i, set := range sets {
				if set.version == r.version && set.set.from.Before(r.get.to) {
					bound = later(bound, bounds[i])
				}
			}
			if r.get.from.After(bound) {
				return tally, fmt.Errorf("broken promise on %s: %s", key, h.describe(r, bound, sets))
			}
			if slices.ContainsFunc(h.changes[r.row], func(c change) bool { return c.reached.Before(r.get.from) }) {
				tally.hits++
			}
			if r.get.from.After(h.changeOf(r).reached) {
				tally.oldHits++
			}
		}
	}
	return tally, nil
}

// bound returns until when the value of a SET that Levee has judged may be read. all has the requests of its key.
func (h *fillHistory) bound(r request, all []request) time.Time {
	c := h.changeOf(r)
	bound := c.reached
	if r.get.to.After(c.began) {
		// A second change, or a sweep, within maxLag of the commit begins the time anew.
		bound = later(c.reached, c.committed.Add(maxLag)).Add(recentTime)
		if r.isTagged {
			// The time that a tag has left is carried to the key by a later round trip.
			bound = bound.Add(longestCommand(all, span{c.began, bound}))
		}
	}
	if r.isOtherUser && (r.isInMulti || r.set.from.Before(bound)) {
		bound = later(bound, r.set.to)
	}
	return bound
}

// laxFrom returns the first time at which laxAfter misses of a key have stayed unanswered over more SETs than that.
func (h *fillHistory) laxFrom(all []request) time.Time {
	type step struct {
		at           time.Time
		misses, sets int
	}
	var steps []step
	for _, r := range all {
		if !r.isHit {
			steps = append(steps, step{at: r.get.from, misses: 1})
		}
		if r.hasSet() {
			steps = append(steps, step{at: r.set.from, sets: 1})
		}
		if r.hasSet() && !r.hasSetFailed {
			steps = append(steps, step{at: r.set.to, misses: -1})
		}
	}
	slices.SortFunc(steps, func(a, b step) int { return a.at.Compare(b.at) })
	var unanswered, sets int
	for _, s := range steps {
		unanswered, sets = unanswered+s.misses, sets+s.sets
		if unanswered < laxAfter {
			sets = 0
		} else if sets > laxAfter {
			return s.at
		}
	}
	return h.never
}

// lastRun returns the latest time at which Redis may have run the SET.
func (r request) lastRun() time.Time {
	if r.hasSetFailed {
		return r.set.to.Add(lateSet)
	}
	return r.set.to
}

func longestCommand(requests []request, during span) (longest time.Duration) {
	for _, r := range requests {
		for _, command := range []span{r.get, r.set} {
			if command.overlaps(during) {
				longest = max(longest, command.length())
			}
		}
	}
	return longest
}

// unjudged reports which of a key's SETs a fault may have kept Levee from judging.
func (h *fillHistory) unjudged(sets []request) []bool {
	mayFail := func(command span) bool {
		return command.length() >= scriptTimeout || slices.ContainsFunc(h.outages, command.overlaps)
	}
	isUnjudged := make([]bool, len(sets))
	var mark func(int)
	mark = func(i int) {
		isUnjudged[i] = true
		// A SET whose own miss is not counted takes another's, whose SET then has none.
		for j, other := range sets {
			if !isUnjudged[j] && sets[i].set.overlaps(span{other.get.from, other.set.to}) {
				mark(j)
			}
		}
	}
	for i, r := range sets {
		isUncounted := mayFail(r.get) || slices.ContainsFunc(h.losses, span{r.get.from, r.lastRun()}.overlaps)
		isUnreviewed := r.isOtherUser && (r.hasSetFailed || mayFail(r.set))
		if isUncounted || isUnreviewed {
			mark(i)
		}
	}
	return isUnjudged
}

// nextDelete returns when the first change that began after a SET reached Levee.
func (h *fillHistory) nextDelete(r request) time.Time {
	for _, c := range h.changes[r.row] {
		if c.began.After(r.lastRun()) {
			return c.reached
		}
	}
	return h.never
}

func (h *fillHistory) describe(read request, bound time.Time, sets []request) string {
	at := func(t time.Time) time.Duration { return t.Sub(h.start).Round(time.Millisecond) }
	if bound.IsZero() {
		return fmt.Sprintf("a read at %v got version %d, which nobody had stored", at(read.get.from), read.version)
	}
	c := h.changeOf(read)
	text := fmt.Sprintf("a read at %v got version %d, whose bound was %v. It was replaced at %v, and that had reached Levee by %v.",
		at(read.get.from), read.version, at(bound), at(c.committed), at(c.reached))
	for _, r := range sets {
		if r.version == read.version && r.set.to.After(c.began) {
			text += fmt.Sprintf("\nmiss from %v to %v, SET from %v to %v; another user: %t, in MULTI: %t, failed: %t",
				at(r.get.from), at(r.get.to), at(r.set.from), at(r.set.to), r.isOtherUser, r.isInMulti, r.hasSetFailed)
		}
	}
	return text
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
