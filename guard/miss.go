package guard

import (
	"context"
	"errors"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/failure"
	"levee/guard/load"
	"levee/guard/miss"
	"levee/guard/split"
)

// The failures that a client is told of. Their causes go to the log.
var (
	ErrDatabase   = failure.ErrDatabase
	ErrTimeout    = failure.ErrTimeout
	ErrOverloaded = failure.ErrOverloaded
	ErrFlood      = failure.ErrFlood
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
}

// Fills returns the fills that may still be on their way to Redis, though their misses have been answered.
func (g *Guard) Fills() *load.Fills { return &g.fills }

// Resolve answers the misses of each command within the timeout of their database. If a client has too many for one
// timeout, they are split into portions with a timeout each, as if its commands had come one by one.
func (g *Guard) Resolve(quota *Quota, misses []Miss) []Answer {
	started := time.Now()
	answers := resolveInPortions(quota, misses)
	for retried := true; retried; {
		retried = retryGivenUp(quota, misses, answers)
	}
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

// retryGivenUp resolves again the misses whose loads were given up, and reports whether there were any. The
// rules' policies now split them further. A retry is given up too only if it has waited longer than a policy's caution lasts.
func retryGivenUp(quota *Quota, misses []Miss, answers []Answer) bool {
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
	return again != nil
}

func resolveInPortions(quota *Quota, misses []Miss) (answers []Answer) {
	if len(misses) > 0 {
		measure := func(from int) (int, float64) { return measurePortion(misses, from) }
		quota.Each(len(misses), measure, func(from, to int) { answers = append(answers, resolveTogether(quota, misses[from:to])...) })
	}
	return answers
}

// measurePortion returns the end of the portion that starts at from, and how much of a full one it is. It
// ends between two commands. Only the keys that may cost a load count, each of them once.
func measurePortion(misses []Miss, from int) (to int, share float64) {
	seen := map[string]bool{}
	for to = from; to < len(misses) && (share < 1 || misses[to].Continues); to++ {
		if r, key := misses[to].Rule, misses[to].Key; r.table.IsBound() && r.Keys.mayHaveRow(key) && !seen[key] {
			seen[key] = true
			share += 1 / float64(r.table.Policy().Portion())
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
	parts := splitByRule(misses)
	// A rule gets all its misses at once, so that they share statements.
	for _, p := range parts {
		group, waiters := miss.NewGroup(quota, len(p.places), started.Add(p.rule.database.timeout))
		for i, w := range waiters {
			m := &misses[p.places[i]]
			w.Key, w.Fill, w.AwaitsFill, w.Offline = p.rule.config.CacheKey(m.Key), m.Fill, m.AwaitsFill, m.Offline
		}
		p.group = group
		p.rule.Loader.dispatch(waiters)
	}
	answers := make([]Answer, len(misses))
	for _, p := range parts {
		for i, answer := range p.group.Wait() {
			answers[p.places[i]] = answer
		}
	}
	return answers
}

// A rulePart is the misses of one rule, by their places in a call of Resolve.
type rulePart struct {
	rule   *Rule
	places []int
	group  *miss.Group
}

func splitByRule(misses []Miss) (parts []*rulePart) {
	byRule := map[*Rule]*rulePart{}
	for i, m := range misses {
		p := byRule[m.Rule]
		if p == nil {
			p = &rulePart{rule: m.Rule}
			byRule[m.Rule] = p
			parts = append(parts, p)
		}
		p.places = append(p.places, i)
	}
	return parts
}

func (r *Rule) countMiss(key string, outcome miss.Outcome, took time.Duration) {
	r.metrics.reads[outcome].Inc()
	r.metrics.missDuration.Observe(took.Seconds())
	r.hot.NoteRead([]byte(key))
	if r.Keys.local != nil && outcome == miss.Loaded {
		r.Keys.local.NoteMiss([]byte(key))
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
