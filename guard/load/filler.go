package load

import (
	"context"
	"sync/atomic"

	"levee/backend"
	"levee/config"
	"levee/guard/failure"
	"levee/guard/miss"
	"levee/guard/tags"
	"levee/guard/worker"
)

// A Filler caches one rule's loaded rows, for misses and refreshes alike. Except for
// Retire, it needs the schema to have been read.
type Filler struct {
	*worker.Env
	retractor *Retractor
	parents   *tags.Parents
	retired   atomic.Bool
}

// NewFiller returns a Filler, which needs no goroutine.
func NewFiller(env *worker.Env, retractor *Retractor, parents *tags.Parents) *Filler {
	return &Filler{Env: env, retractor: retractor, parents: parents}
}

// Retire stops all caching, when a reload has removed the rule. No write voids its leases from then on:
//
//	A: misses, reads the old row
//	   a reload removes the rule
//	B: commits the new row, deletes the key, which is no longer guarded
//	A: stores the old row
func (f *Filler) Retire() { f.retired.Store(true) }

// IsRefreshed reports whether a rule's values are replaced before they are gone.
func IsRefreshed(rule *config.Rule) bool {
	return rule.Stale > 0 || rule.RefreshAhead > 0 || rule.Warm != ""
}

// Fill ends the leases that token holds on the keys, and caches those of their rows
// that may be cached.
func (f *Filler) Fill(ctx context.Context, token string, keys []string, rows []backend.Row) error {
	fills := make([]backend.Fill, len(keys))
	for i, key := range keys {
		_, fills[i] = f.prepare(key, token, rows[i])
	}
	if _, err := f.send(ctx, fills, rows); err != nil {
		return failure.ClientError{Kind: failure.ErrCache, Cause: err}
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
	answer, fill := project(f.Rule, row)
	if !row.Cacheable || f.retired.Load() {
		fill = backend.Fill{Kind: backend.FillNothing}
	}
	fill.Key, fill.Token = key, token
	return answer, fill
}

// tag lists the keys under their parent rows, and cancels the fills that a cascade may have missed:
//
//	A:   misses, reads the child's row
//	B:   deletes the parent
//	log: finds no key under the parent's tag
//	A:   lists the key, and stores the row
func (f *Filler) tag(ctx context.Context, fills []backend.Fill, rows []backend.Row) {
	if !f.parents.NeedsTags() {
		return
	}
	ctx, cancel := f.WithCacheTimeout(ctx)
	defer cancel()
	keys := make([]string, len(fills))
	for i := range fills {
		keys[i] = fills[i].Key
	}
	overtaken, err := f.parents.List(ctx, keys, rows)
	if err != nil {
		f.Report("cannot tag loaded rows, so they are not cached", err)
	}
	for _, i := range overtaken {
		fills[i] = backend.Fill{Kind: backend.FillNothing, Key: fills[i].Key, Token: fills[i].Token}
	}
}

// send sends the fills even if ctx has ended, so that a stop leaves no lease behind. If Redis fails, no fill counts as
// accepted. Each fill has its row at the same place.
func (f *Filler) send(ctx context.Context, fills []backend.Fill, rows []backend.Row) ([]backend.FillResult, error) {
	f.tag(ctx, fills, rows)
	ctx, cancel := f.WithCacheTimeout(context.WithoutCancel(ctx))
	defer cancel()
	freshness := backend.FillOptions{Stale: f.Rule.Stale, Recorded: IsRefreshed(f.Rule) || f.Table.Format().NeedsRecord(), Backlog: f.BacklogName()}
	results, err := f.Cache.Fill(ctx, f.Rule.DB, freshness, fills)
	for i, result := range results {
		if result.Provisional > 0 && fills[i].Kind == backend.FillRow {
			f.retractor.Add(backend.ProvisionalFill{Key: fills[i].Key, Left: result.Provisional})
		}
	}
	return results, err
}
