package guard

import (
	"context"
	"errors"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/load"
	"levee/guard/miss"
	"levee/guard/split"
)

type (
	// An Answer is what to tell the client about a Miss.
	Answer = miss.Answer
	// A Quota bounds the misses that one connection has under way.
	Quota = split.Quota
)

// A Miss is a guarded key that Redis did not have.
type Miss struct {
	Rule *Rule
	Key  string
	// Fill is false if the key must be left missing.
	Fill bool
	// AwaitsFill is set if the answer has to say whether the key is Stored. Any other may come before the fill.
	AwaitsFill bool
	// Offline is set if Redis did not miss the key, but could not be asked.
	Offline bool
	// Continues is set if the miss is of the same command as the one before it.
	Continues bool
	// These are for a rule that the application fills. MayWait is set if the read may wait for another client's
	// SET. Refreshes is set if Redis had the key, but it may be due for a refresh. IsQueued is set for a read in a
	// transaction, which must not get a value that a later command of it has stored.
	MayWait, Refreshes, IsQueued bool
}

// Fills returns the fills that may still be on their way to Redis, though their misses have been answered.
func (g *Guard) Fills() *load.PendingFills { return &g.fills }

// Resolve answers the misses of each command within the timeout of their database. If a client has too many for one
// timeout, they are split into portions with a timeout each, as if its commands had come one by one.
func (g *Guard) Resolve(quota *Quota, misses []Miss) []Answer {
	started := time.Now()
	answers := resolveInPortions(quota, misses)
	took := time.Since(started)
	for i, m := range misses {
		m.Rule.countMiss(m.Key, answers[i].Outcome, took)
		answers[i] = m.Rule.shapeAnswer(m.Key, answers[i])
		if m.Rule.ignoresCase && m.Rule.config.CacheKey(m.Key) != m.Key {
			answers[i].Stored = false
		}
	}
	return answers
}

// resolveInPortions tries again the misses whose loads were given up, which the rules' policies then split
// further. A retry is given up too only if it has waited longer than a policy's caution lasts.
func resolveInPortions(quota *Quota, misses []Miss) (answers []Answer) {
	if len(misses) == 0 {
		return nil
	}
	measure := func(from int) (int, float64) { return measurePortion(misses, from) }
	quota.Each(len(misses), measure, func(from, to int) { answers = append(answers, resolveTogether(quota, misses[from:to])...) })

	var again []Miss
	var places []int
	for i, a := range answers {
		if errors.Is(a.Err, backend.ErrBulky) {
			again, places = append(again, misses[i]), append(places, i)
		}
	}
	for i, a := range resolveInPortions(quota, again) {
		answers[places[i]] = a
	}
	return answers
}

// measurePortion returns the end of the portion that starts at from, and how much of a full one it is. It
// ends between two commands. Only the keys that may cost a load count, each of them once.
func measurePortion(misses []Miss, from int) (to int, share float64) {
	seen := map[string]bool{}
	for to = from; to < len(misses) && (share < 1 || misses[to].Continues); to++ {
		if r, key := misses[to].Rule, misses[to].Key; r.env.Table.IsBound() && r.Keys.mayHaveRow(key) && !seen[key] {
			seen[key] = true
			share += 1 / float64(r.env.Table.Policy().Portion())
		}
	}
	return to, share
}

// resolveTogether passes each miss through these steps:
//
//	a write that waits? → ID checks → index ── "maybe" ─────────→ lease → load → fill
//	                                    └ "no" → check ── found ──┘
func resolveTogether(quota *Quota, misses []Miss) []Answer {
	started := time.Now()
	// A rule gets all its misses at once, so that they share statements.
	places, groups := map[*Rule][]int{}, map[*Rule]*miss.Group{}
	for i, m := range misses {
		places[m.Rule] = append(places[m.Rule], i)
	}
	for r, own := range places {
		group, waiters := miss.NewGroup(quota, len(own), started.Add(r.env.Timeout))
		for i, w := range waiters {
			m := &misses[own[i]]
			w.Key, w.Fill, w.AwaitsFill, w.Offline = r.config.CacheKey(m.Key), m.Fill, m.AwaitsFill, m.Offline
		}
		groups[r] = group
		r.Loader.dispatch(waiters)
	}
	answers := make([]Answer, len(misses))
	for r, group := range groups {
		for i, answer := range group.Wait() {
			answers[places[r][i]] = answer
		}
	}
	return answers
}

func (r *Rule) countMiss(key string, outcome miss.Outcome, took time.Duration) {
	r.env.Metrics.Reads[outcome].Inc()
	r.env.Metrics.MissDuration.Observe(took.Seconds())
	r.hot.NoteRead([]byte(key))
	if r.env.Local != nil && outcome == miss.Loaded {
		r.env.Local.NoteMiss([]byte(key))
	}
}

// shapeAnswer gives an absence or a failure the form that the rule asks for.
func (r *Rule) shapeAnswer(key string, a Answer) Answer {
	switch a.Outcome {
	case miss.Absent, miss.Rejected:
		if marker := r.config.Absent.Reply; marker != nil {
			a.Value, a.Found = []byte(*marker), true
		} else {
			r.observer.NoteAbsent(key)
		}
	case miss.Failed:
		if r.config.OnError == config.OnErrorMiss {
			a.Err = nil
		}
	}
	return a
}

// ShadowMiss counts what the rule would have done about a miss.
func (r *Rule) ShadowMiss(key string) {
	r.hot.NoteRead([]byte(key))
	r.auditor.NoteShadowMiss(key)
}

// Untrack tells the clients that track the missed keys not to keep their answers.
// Redis would not: a DEL of a key that was never cached changes nothing.
func (g *Guard) Untrack(misses []Miss) error {
	ctx, cancel := context.WithTimeout(g.ctx, g.timeout)
	defer cancel()
	byDB := map[int][]string{}
	for _, m := range misses {
		db := m.Rule.DB()
		byDB[db] = append(byDB[db], m.Key)
	}
	for db, keys := range byDB {
		if err := g.cache.NotifyTracking(ctx, db, keys); err != nil {
			return err
		}
	}
	return nil
}
