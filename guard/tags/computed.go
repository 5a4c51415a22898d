package tags

import (
	"context"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/table"
)

// This file tags the values that the application computes, each of which has one row. Levee loads that row just
// after the SET, only for its parents. A cascade may have come first, so a row that is gone or lacks a parent gets
// backend.UnknownParent. Every cascade changes that tag, and is remembered for longer than a computation may take:
//
//	A:     misses, and reads the row
//	B:     deletes its parent; the cascade finds no key, and changes UnknownParent
//	A:     SETs the old value
//	Levee: finds no row, lists the key under UnknownParent, sees that change, and deletes the key

// cascadeMemory is how long a cascade counts as recent.
func (p *Parents) cascadeMemory() time.Duration {
	if p.Rule.FilledByClient() {
		return config.MissMemory + p.RecentTime()
	}
	return p.RecentTime()
}

// mayNeedListing reports whether NoteStored has to queue a key. A computed value waits until the scheme is known,
// because the sweep that would make up for it deletes every value.
func (p *Parents) mayNeedListing() bool {
	if p.Rule.FilledByClient() {
		s := p.scheme.Load()
		return s == nil || s.index != nil
	}
	return p.schemeForStoring() != nil
}

// Readopt is Index.Readopt.
func (p *Parents) Readopt() {
	if x := p.index(); x != nil {
		x.Readopt()
	}
}

func (p *Parents) runListingOfComputed(ctx context.Context) {
	// No key in the queue is older than emptyAt.
	emptyAt := time.Now()
	for p.scheme.Load() == nil {
		if !pause.For(ctx, pause.Retry) {
			return
		}
	}
	for wasEmpty := p.stored.Len() == 0; p.stored.Wait(ctx); wasEmpty = p.stored.Len() == 0 {
		if wasEmpty {
			emptyAt = time.Now()
		}
		keys := slices.DeleteFunc(p.stored.Take(storedPerTrip), func(key string) bool { return p.Table.ID(key) == nil })
		for !p.listComputed(ctx, keys, emptyAt) {
			if !pause.For(ctx, pause.Retry) {
				return
			}
		}
	}
}

// listComputed reports whether it has succeeded. After a delay, a cascade that came meanwhile may no longer count as recent.
func (p *Parents) listComputed(ctx context.Context, keys []string, storedAfter time.Time) bool {
	x := p.index()
	if x == nil || len(keys) == 0 {
		return true
	}
	err := x.listOrDelete(ctx, keys, func(tag string, state backend.TagState) bool {
		return state.Recent > 0 || (tag == backend.UnknownParent && time.Since(storedAfter) > p.RecentTime())
	})
	if err != nil {
		p.Report("cannot tag the application's values; trying again", err)
	}
	return err == nil
}

// loadTags returns an Index's tagsOf. A row that cannot be loaded has unknown parents.
func (p *Parents) loadTags(scheme string) func(ctx context.Context, keys []string) []backend.TaggedKey {
	return func(ctx context.Context, keys []string) (tagged []backend.TaggedKey) {
		for batch := range slices.Chunk(keys, p.Table.Shape().MaxLoad) {
			ids, places := table.DistinctIDs(batch, func(key string) (string, backend.ID) { return p.Rule.RowKey(key), p.Table.ID(key) })
			rows, err := p.Table.LoadInBackground(ctx, budget.ForSweep, ids)
			if err != nil {
				p.Report("cannot find the parent rows of the application's values", err)
				rows = make([]backend.Row, len(ids))
			}
			for i, key := range batch {
				for _, tag := range p.tagsOfComputed(scheme, rows[places[i]]) {
					tagged = append(tagged, backend.TaggedKey{Tag: tag, Key: key})
				}
			}
		}
		return tagged
	}
}

func (p *Parents) tagsOfComputed(schemeName string, row backend.Row) []string {
	if tags := p.tagsOf(&scheme{name: schemeName}, row); len(tags) > 0 {
		return tags
	}
	return []string{backend.UnknownParent}
}
