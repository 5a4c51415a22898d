package tags

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/failure"
	"levee/guard/queue"
	"levee/guard/worker"
)

// Parents lists one rule's keys under the parent rows from which a foreign key can cascade to them. It leaves
// Redis alone unless the log reports such cascades by tags. It is safe for concurrent use.
//
//	a load, or a sweep    → List, under the row's tags
//	a client's value      → NoteStored → listed under backend.UnknownParent
//	a cascade             → Invalidate; and package sweep compares the keys whose parents are unknown
//
// computed.go has what differs under fill: client.
type Parents struct {
	*worker.Env
	// scheme is nil until a stream has opened.
	scheme atomic.Pointer[scheme]
	// stored has the keys of clients' values, until they are listed.
	stored *queue.Queue[string]
	// hasUnlisted is set if this instance has stored a value that only a sweep can list.
	hasUnlisted atomic.Bool
	// hasCascade is set by Invalidate, and cleared by ReviewUnknown.
	hasCascade atomic.Bool
	// isPlanOld is set if a load has had other tags than the stream.
	isPlanOld atomic.Bool
	// Due is sent when there is work for ReviewUnknown.
	Due queue.Signal
	// changed wakes RunUpkeep.
	changed    queue.Signal
	failureLog rate.Sometimes
}

// A scheme is a backend.Coverage's TagScheme. Each has an Index of its own, which is unsealed at first, so
// the values that were tagged by an older schema are never taken for listed.
type scheme struct {
	name string
	// index is nil if name is empty.
	index *Index
}

const (
	// maxStored bounds the keys that wait to be listed, and storedPerTrip those of one round trip.
	maxStored, storedPerTrip = 100_000, 1024
	// noChange is the time to pass to NoteChanged in order to read a tag's keys without marking it as changed.
	noChange = time.Millisecond
)

// NewParents returns a Parents that holds the keys of NoteStored until RunListing is called.
func NewParents(env *worker.Env) *Parents {
	return &Parents{
		Env: env, stored: queue.New[string](maxStored), Due: queue.NewSignal(), changed: queue.NewSignal(),
		failureLog: rate.Sometimes{Interval: failure.AdviceInterval},
	}
}

// SetScheme is called when a stream has opened. It reports whether an urgent sweep has to be requested.
func (p *Parents) SetScheme(name string) (needsSweep bool) {
	if old := p.scheme.Load(); old == nil || old.name != name {
		s := &scheme{name: name}
		if name != "" {
			s.index = newIndex(p.Env, ":"+name)
			s.index.isUsed.Store(true)
			if p.Rule.FilledByClient() {
				s.index.adoptBy(p.loadTags(name))
			}
		}
		p.scheme.Store(s)
		p.changed.Send()
	}
	return p.hasUnlisted.Swap(false) && name != ""
}

// index returns nil unless the rule is known to have tags.
func (p *Parents) index() *Index {
	if s := p.scheme.Load(); s != nil {
		return s.index
	}
	return nil
}

// schemeForStoring returns nil if a value needs no tags, or if that is not known yet. SetScheme then asks for a sweep.
func (p *Parents) schemeForStoring() *scheme {
	if p.scheme.Load() == nil && !p.hasUnlisted.Load() {
		p.hasUnlisted.Store(true)
	}
	if s := p.scheme.Load(); s != nil && s.index != nil {
		return s
	}
	return nil
}

// NeedsTags reports whether the values that are about to be stored have to be listed first.
func (p *Parents) NeedsTags() bool { return p.schemeForStoring() != nil }

// List lists the keys of the rows that are Found and Cacheable. It returns the places of those that must not be
// cached, because a cascade may have come between their load and now. After an error that is all of them.
func (p *Parents) List(ctx context.Context, keys []string, rows []backend.Row) (overtaken []int, err error) {
	s := p.schemeForStoring()
	if s == nil {
		return nil, nil
	}
	var tagged []backend.TaggedKey
	var places []int
	for i, row := range rows {
		for _, tag := range p.tagsOf(s, row) {
			tagged, places = append(tagged, backend.TaggedKey{Tag: tag, Key: keys[i]}), append(places, i)
		}
	}
	if tagged == nil {
		return nil, nil
	}
	recent, err := s.index.Add(ctx, tagged)
	if err != nil {
		return slices.Compact(places), err
	}
	for n, left := range recent {
		switch {
		case left <= noChange:
		case tagged[n].Tag == backend.UnknownParent && p.Rule.Consistency != config.Strong:
			p.Due.Send()
		default:
			overtaken = append(overtaken, places[n])
		}
	}
	return slices.Compact(overtaken), nil
}

// tagsOf gives an absent row no tags. A cascade that could bring it back is not reported by tags.
func (p *Parents) tagsOf(s *scheme, row backend.Row) []string {
	switch {
	case !row.Found || !row.Cacheable:
		return nil
	case row.TagScheme != s.name:
		p.isPlanOld.Store(true)
		p.changed.Send()
		return []string{backend.UnknownParent}
	}
	return row.Tags
}

// NoteStored is called once a client may have given key a value. It does not block.
func (p *Parents) NoteStored(key string) {
	if p.mayNeedListing() && len(p.stored.Push(key)) > 0 {
		p.hasUnlisted.Store(true)
		p.Due.Send()
	}
}

// Invalidate is Index.Invalidate for the tags of changed parents. The values whose parents are unknown go too if the rule
// is strong, or cannot compare them. For any other rule they are left to ReviewUnknown.
func (p *Parents) Invalidate(ctx context.Context, tags []string, remove func(keys []string) error) (isComplete bool, err error) {
	x := p.index()
	if x == nil {
		return false, nil
	}
	if p.Rule.Consistency == config.Strong || p.Rule.FilledByClient() {
		tags = append(tags, backend.UnknownParent)
	} else {
		p.hasCascade.Store(true)
		p.Due.Send()
	}
	return x.Invalidate(ctx, tags, p.cascadeMemory(), remove)
}

// ReviewUnknown passes the keys whose parents are unknown to compare, which has to delete or List each.
// It reports whether an urgent sweep has to be requested instead.
func (p *Parents) ReviewUnknown(ctx context.Context, compare func(keys []string) error) (needsSweep bool) {
	x := p.index()
	if x == nil {
		return false
	}
	if p.Rule.FilledByClient() {
		return p.hasUnlisted.Swap(false)
	}
	recent := noChange
	if p.hasCascade.Swap(false) {
		recent = p.RecentTime()
	}
	entries, isComplete, err := x.store.NoteChanged(ctx, []string{backend.UnknownParent}, recent, maxKeys)
	if err == nil && isComplete {
		err = compare(keysOf(entries))
	}
	if err == nil && len(entries) > 0 {
		err = x.store.Remove(ctx, entries)
	}
	p.warn(err)
	if err == nil && len(entries) == maxKeys {
		p.Due.Send()
	}
	return p.hasUnlisted.Swap(false) || err != nil || !isComplete
}

// Seal is Index.Seal. If it fails, the tags stay as they were, and the sweep can go on.
func (p *Parents) Seal(ctx context.Context) {
	x := p.index()
	if x == nil {
		return
	}
	ctx, cancel := p.WithCacheTimeout(ctx)
	defer cancel()
	p.warn(x.Seal(ctx))
}

// warn logs a failure that is no trouble of the rule's, since sweeps make up for it. It does nothing if err is nil.
func (p *Parents) warn(err error) {
	if err == nil || errors.Is(err, context.Canceled) {
		return
	}
	p.failureLog.Do(func() {
		p.Log.Warn("cannot use the rule's tags, so a cascading foreign key sweeps the rule", "error", err.Error(),
			"fix", "if Redis refuses a command, give Levee's user +zadd +zscore +zrange +zrem")
	})
}

// RunListing lists the keys of NoteStored, until ctx ends.
func (p *Parents) RunListing(ctx context.Context) {
	if p.Rule.FilledByClient() {
		p.runListingOfComputed(ctx)
		return
	}
	for isLate := false; p.stored.Wait(ctx); {
		keys := p.stored.Take(storedPerTrip)
		isRecent, err := p.listUnknown(ctx, keys)
		if err != nil {
			p.Report("cannot tag the values that clients have stored; trying again", err)
			for _, key := range keys {
				p.NoteStored(key)
			}
			isLate = pause.For(ctx, pause.Retry)
			continue
		}
		// After a delay, a cascade that came meanwhile may no longer count as recent.
		if isRecent || isLate {
			p.Due.Send()
		}
		isLate = isLate && p.stored.Len() > 0
	}
}

func (p *Parents) listUnknown(ctx context.Context, keys []string) (isRecent bool, err error) {
	x := p.index()
	if x == nil {
		return false, nil
	}
	tagged := make([]backend.TaggedKey, len(keys))
	for i, key := range keys {
		tagged[i] = backend.TaggedKey{Tag: backend.UnknownParent, Key: key}
	}
	ctx, cancel := p.WithCacheTimeout(ctx)
	defer cancel()
	recent, err := x.Add(ctx, tagged)
	return slices.ContainsFunc(recent, func(left time.Duration) bool { return left > noChange }), err
}

// RunUpkeep prunes the tags, and has the schema read again if loads have other tags than the stream. It
// returns once ctx has ended. The Table must be bound first.
func (p *Parents) RunUpkeep(ctx context.Context) {
	var pruning <-chan time.Time
	for {
		x := p.index()
		var isDue queue.Signal
		if x != nil {
			isDue = x.isDue
		}
		if x != nil && pruning == nil {
			pruning = time.After(pruneInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
			if p.isPlanOld.Swap(false) {
				p.Table.RefreshFields(ctx)
				pause.For(ctx, pause.Retry)
			}
		case <-isDue:
			pruning = time.After(0)
		case <-pruning:
			pruning = nil
			if x != nil {
				rest, err := x.maintain(ctx)
				p.warn(err)
				pruning = time.After(rest)
			}
		}
	}
}
