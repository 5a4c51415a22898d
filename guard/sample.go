package guard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"levee/backend"
	"levee/backend/pause"
	"levee/guard/budget"
	"levee/guard/compare"
	"levee/guard/table"
)

// This file keeps a new rule from serving over values that it could not have written.

const (
	// A sample has up to sampleSize keys of each rule, from a scan of at most sampleTime. It is used for sampleLife.
	sampleSize, sampleTime, sampleLife = 50, time.Second, 10 * time.Second
	// sampleBatch bounds the values, which may be large, that are read at once.
	sampleBatch = 10
	// recheckTime is the time between two tries while Redis is away.
	recheckTime = 100 * time.Millisecond
)

// A sampler finds some cached keys of many rules in one scan.
type sampler struct {
	mu      sync.Mutex // guards the rest
	keys    map[*Rule][]string
	takenAt time.Time
}

var errSampled = errors.New("the sample is complete")

// keysOf returns some of r's keys. If that takes a scan, it serves those of set that are not bound too.
func (s *sampler) keysOf(r *Rule, set *ruleSet) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if keys, isKnown := s.keys[r]; isKnown && time.Since(s.takenAt) < sampleLife {
		return keys
	}
	s.keys = map[*Rule][]string{}
	var prefixes []string
	for _, other := range set.rules {
		if other == r || (other.DB() == r.DB() && !other.table.IsBound()) {
			s.keys[other], prefixes = nil, append(prefixes, other.config.Key.Prefix())
		}
	}
	ctx, cancel := context.WithTimeout(r.ctx, sampleTime)
	defer cancel()
	room := sampleSize * len(s.keys)
	// A scan that ends early has still given a sample.
	_ = r.cache.ScanKeys(ctx, r.DB(), backend.CommonPrefix(prefixes), func(keys []string, _ time.Duration) error {
		for _, key := range keys {
			for _, owner := range set.byPrefix.find([]byte(key)) {
				if found, isWanted := s.keys[owner]; isWanted && len(found) < sampleSize && owner.table.Matches([]byte(key)) {
					s.keys[owner], room = append(found, key), room-1
				}
			}
		}
		if room == 0 {
			return errSampled
		}
		return ctx.Err()
	})
	s.takenAt = time.Now()
	return s.keys[r]
}

// checkValues fails with a *backend.RuleError if the application caches a new rule's rows in a form
// that it could not read from Levee. After any other error, the values are still unchecked.
func (r *Rule) checkValues(ctx context.Context, set *ruleSet, shape backend.Shape, load func([]backend.ID) ([]backend.Row, error)) error {
	if r.Shadows() || !r.HoldsStrings() {
		return nil
	}
	if p, err := r.recall(); p != nil || err != nil {
		return err
	}
	keys := slices.DeleteFunc(slices.Clone(set.samples.keysOf(r, set)), func(key string) bool { return table.ParseID(&r.config, shape, key) == nil })
	var forms compare.Forms
	for batch := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(keys))), min(sampleBatch, shape.MaxLoad)) {
		values, err := r.cache.Values(ctx, r.DB(), "", batch)
		if err != nil {
			return err
		}
		// A value that passes for the rule's needs no row.
		var ids []backend.ID
		values = slices.DeleteFunc(values, func(v backend.CachedValue) bool { return forms.AddIfFamiliar(&r.config, v.Value) })
		for _, v := range values {
			ids = append(ids, table.ParseID(&r.config, shape, v.Key))
		}
		if ids == nil {
			continue
		}
		rows, err := load(ids)
		if errors.Is(err, backend.ErrRow) || errors.Is(err, backend.ErrSlow) {
			continue
		}
		if err != nil {
			return err
		}
		for i, v := range values {
			forms.Add(v, rows[i])
		}
	}
	if problem := forms.Problem(); problem != "" {
		return &backend.RuleError{Rule: r.Name(), Setting: "value", Problem: fmt.Sprintf("%s; %s", problem, compare.ForeignFormFix)}
	}
	return nil
}

// checkValuesLate is for a rule that was bound while they could not be read. It reports whether they
// have passed before the rule was stopped. Misses fail for as long as they are known not to.
func (r *Rule) checkValuesLate(rules *currentRules) bool {
	for {
		err := r.checkValues(r.ctx, rules.Load(), r.table.Shape(), func(ids []backend.ID) ([]backend.Row, error) {
			return r.table.LoadInBackground(r.ctx, budget.ForSchema, ids)
		})
		retry := recheckTime
		switch {
		case err == nil:
			r.foreignValues.Store(nil)
			r.hasUncheckedValues.Store(false)
			return true
		case isRuleError(err):
			r.foreignValues.Store(&err)
			retry = sampleLife
		}
		if !pause.For(r.ctx, retry) {
			return false
		}
	}
}

// refusal returns why the rule cannot serve although its database is well, or nil.
func (r *Rule) refusal() error {
	if foreign := r.foreignValues.Load(); foreign != nil {
		return *foreign
	}
	return r.table.Refusal()
}
