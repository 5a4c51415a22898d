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
	"levee/config"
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
	// recheckTime is the time between two tries while Redis is unavailable.
	recheckTime = 100 * time.Millisecond
)

// A sampler finds some cached keys of many rules in one scan.
type sampler struct {
	mu      sync.Mutex // guards the rest
	keys    map[*ruleBase][]string
	takenAt time.Time
}

var errSampled = errors.New("the sample is complete")

// keysOf returns some of r's keys. If that takes a scan, the scan also samples the other unbound rules of set.
func (s *sampler) keysOf(r *ruleBase, set *ruleSet) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if keys, isKnown := s.keys[r]; isKnown && time.Since(s.takenAt) < sampleLife {
		return keys
	}
	s.keys = map[*ruleBase][]string{}
	var prefixes []string
	for _, other := range set.rules {
		if other.ruleBase == r || (other.config.DB == r.config.DB && !other.env.Table.IsBound()) {
			s.keys[other.ruleBase], prefixes = nil, append(prefixes, other.config.Key.Prefix())
		}
	}
	ctx, cancel := context.WithTimeout(r.ctx, sampleTime)
	defer cancel()
	room := sampleSize * len(s.keys)
	// A scan that ends early has still given a sample.
	_ = r.env.Cache.ScanKeys(ctx, r.config.DB, backend.CommonPrefix(prefixes), func(keys []string, _ time.Duration) error {
		for _, key := range keys {
			for _, owner := range set.byPrefix.find([]byte(key)) {
				if found, isWanted := s.keys[owner.ruleBase]; isWanted && len(found) < sampleSize && owner.env.Table.Matches([]byte(key)) {
					s.keys[owner.ruleBase], room = append(found, key), room-1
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
func (b *binder) checkValues(ctx context.Context, set *ruleSet, shape backend.Shape, load func([]backend.ID) ([]backend.Row, error)) error {
	if b.config.Mode == config.ModeShadow || !b.holdsStrings || b.config.FilledByClient() {
		return nil
	}
	if p, err := b.recall(); p != nil || err != nil {
		return err
	}
	keys := slices.DeleteFunc(slices.Clone(set.samples.keysOf(b.ruleBase, set)), func(key string) bool { return table.ParseID(&b.config, shape, key) == nil })
	var forms compare.SerialisationDetector
	for batch := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(keys))), min(sampleBatch, shape.MaxLoad)) {
		values, err := b.env.Cache.Values(ctx, b.config.DB, "", batch)
		if err != nil {
			return err
		}
		// A value that looks like one of the rule's own needs no comparison with its row.
		var ids []backend.ID
		values = slices.DeleteFunc(values, func(v backend.CachedValue) bool { return forms.AddIfFamiliar(&b.config, v.Value) })
		for _, v := range values {
			ids = append(ids, table.ParseID(&b.config, shape, v.Key))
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
		return &backend.RuleError{Rule: b.config.Name, Setting: "value", Problem: fmt.Sprintf("%s; %s", problem, compare.ForeignFormFix)}
	}
	return nil
}

// checkValuesLate is for a rule that was bound while its values could not be read. It tries until they
// pass, and reports false if the rule is stopped first. Misses fail while the values are known to be foreign.
func (b *binder) checkValuesLate() bool {
	for {
		err := b.checkValues(b.ctx, b.rules.Load(), b.env.Table.Shape(), func(ids []backend.ID) ([]backend.Row, error) {
			return b.env.Table.LoadInBackground(b.ctx, budget.ForSchema, ids)
		})
		retry := recheckTime
		switch {
		case err == nil:
			b.foreignValues.Store(nil)
			b.hasUncheckedValues.Store(false)
			return true
		case isRuleError(err):
			b.foreignValues.Store(&err)
			retry = sampleLife
		}
		if !pause.For(b.ctx, retry) {
			return false
		}
	}
}

// refusal returns why the rule cannot serve although its database is well, or nil.
func (b *binder) refusal() error {
	if foreign := b.foreignValues.Load(); foreign != nil {
		return *foreign
	}
	return b.env.Table.Refusal()
}
