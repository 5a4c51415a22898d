package load

import (
	"context"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/compare"
	"levee/guard/failure"
	"levee/guard/miss"
)

// A FillCache stores what was loaded under a lease.
type FillCache interface {
	// Fill ends each lease, and caches its result unless the key was written since the
	// lease was taken. There is a result for each fill, also with an error.
	Fill(ctx context.Context, db int, freshness backend.Freshness, fills []backend.Fill) ([]backend.FillResult, error)
}

// A Schema describes a rule's values.
type Schema interface {
	Format() compare.Format
}

// FillerOptions configure a Filler.
type FillerOptions struct {
	Rule         *config.Rule
	Cache        FillCache
	Schema       Schema
	Retractor    *Retractor
	CacheTimeout time.Duration
}

// A Filler caches one rule's loaded rows, for misses and refreshes alike. Except for
// Retire, it needs the schema to have been read.
type Filler struct {
	opts    FillerOptions
	retired atomic.Bool
}

// NewFiller returns a Filler, which needs no goroutine.
func NewFiller(opts FillerOptions) *Filler { return &Filler{opts: opts} }

// Retire stops all caching, when a reload has removed the rule. No write voids its leases from then on:
//
//	A: misses, reads the old row
//	   a reload removes the rule
//	B: commits the new row, deletes the key, which is no longer guarded
//	A: stores the old row
func (f *Filler) Retire() { f.retired.Store(true) }

// Freshness says how the rule's values age.
func (f *Filler) Freshness() backend.Freshness {
	rule := f.opts.Rule
	return backend.Freshness{
		Stale:     rule.Stale,
		Refreshed: IsRefreshed(rule),
		Recorded:  f.opts.Schema.Format().NeedsRecord(),
		Backlog:   BacklogOf(rule),
	}
}

// IsRefreshed reports whether a rule's values are replaced before they are gone.
func IsRefreshed(rule *config.Rule) bool {
	return rule.Stale > 0 || rule.RefreshAhead > 0 || rule.Warm != ""
}

// BacklogOf returns the name of a rule's backlog, or "" if it has none.
func BacklogOf(rule *config.Rule) string {
	if rule.Write == config.WriteBehind {
		return rule.Name
	}
	return ""
}

// Fill ends the leases that token holds on the keys, and caches those of their rows
// that may be cached.
func (f *Filler) Fill(ctx context.Context, token string, keys []string, rows []backend.Row) error {
	fills := make([]backend.Fill, len(keys))
	for i, key := range keys {
		_, fills[i] = f.prepare(key, token, rows[i])
	}
	if _, err := f.send(ctx, fills); err != nil {
		return failure.OfCache{Err: err}
	}
	return nil
}

// prepare returns what to answer for a loaded row, and what to cache. A row that is being
// changed is served but not cached, because its key may have been deleted already:
//
//	A: updates the row, deletes the key
//	B: misses, reads the last committed row, stores it
//	A: commits
func (f *Filler) prepare(key, token string, row backend.Row) (miss.Answer, backend.Fill) {
	answer, fill := project(f.opts.Rule, row)
	if !row.Cacheable || f.retired.Load() {
		fill = backend.Fill{Kind: backend.FillNothing}
	}
	fill.Key, fill.Token = key, token
	return answer, fill
}

// send sends the fills even if ctx has ended, so that a stop leaves no lease behind. If Redis fails, no fill counts as
// accepted.
func (f *Filler) send(ctx context.Context, fills []backend.Fill) ([]backend.FillResult, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), f.opts.CacheTimeout)
	defer cancel()
	results, err := f.opts.Cache.Fill(ctx, f.opts.Rule.DB, f.Freshness(), fills)
	for i, result := range results {
		if result.Provisional > 0 && fills[i].Kind == backend.FillRow {
			f.opts.Retractor.add(backend.ProvisionalFill{Key: fills[i].Key, Left: result.Provisional})
		}
	}
	return results, err
}
