package clientfill

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"math/rand/v2"
	"time"

	"levee/backend"
)

// This file judges a client's SETs. If the client's own command can review them atomically, the steps are:
//
//	Describe → Tag → (Redis stores and reviews) → Note
//
// Otherwise a value that a change overtakes between Screen and the SET is visible until Review:
//
//	Describe → Tag → Screen → (Redis stores) → Review

// Describe returns the ClientSet of a value. A value with a fixed expiry gets no jitter.
func (f *Filler) Describe(key string, value []byte, condition backend.SetCondition, hasFixedExpiry bool) backend.ClientSet {
	sum := sha1.Sum(value)
	set := backend.ClientSet{Key: key, Digest: hex.EncodeToString(sum[:]), Condition: condition}
	if !hasFixedExpiry {
		set.Jitter = rand.Float64() * f.Rule.Jitter
	}
	return set
}

// untaggedLife is how long a value lasts that no change would find.
const untaggedLife = time.Second

// Tag lists the keys under their tags. If that fails, their values will be provisional.
func (f *Filler) Tag(ctx context.Context, sets []backend.ClientSet) {
	keys, recent := make([]string, len(sets)), make([]*time.Duration, len(sets))
	for i := range sets {
		keys[i], recent[i] = sets[i].Key, &sets[i].Recent
	}
	ctx, cancel := f.WithCacheTimeout(ctx)
	defer cancel()
	if err := f.tag(ctx, keys, recent); err != nil {
		f.Report("cannot tag the application's values, so they last a second", err)
		for i := range sets {
			sets[i].Recent = untaggedLife
		}
	}
}

// NeedScreening reports for which of the SETs Screen would do anything. After a failure that is none.
func (f *Filler) NeedScreening(ctx context.Context, sets []backend.ClientSet) []bool {
	ctx, cancel := f.WithCacheTimeout(ctx)
	defer cancel()
	needs, err := f.Cache.NeedScreening(ctx, f.Rule.DB, sets)
	if err != nil {
		f.Report("cannot screen the application's values", err)
	}
	return needs
}

// Screen reports which of the SETs must not be sent. After a failure that is none, and Review decides.
func (f *Filler) Screen(ctx context.Context, sets []backend.ClientSet) (isDropped []bool) {
	ctx, cancel := f.WithCacheTimeout(ctx)
	defer cancel()
	results, err := f.Cache.ScreenSets(ctx, f.Rule.DB, sets)
	if err != nil {
		f.Report("cannot screen the application's values", err)
	}
	isDropped = make([]bool, len(sets))
	for i, result := range results {
		switch result.Outcome {
		case backend.SetDropped:
			isDropped[i] = true
			f.count(backend.SetDropped)
		case backend.SetProvisional:
			// This instance may die before its Review.
			f.retractor.Add(backend.ProvisionalFill{Key: sets[i].Key, Left: result.Left})
		}
	}
	return isDropped
}

// Review judges SETs that have run, or may have. It deletes the values that it cannot judge.
func (f *Filler) Review(ctx context.Context, sets []backend.ClientSet) {
	reviewing, cancel := f.WithCacheTimeout(ctx)
	defer cancel()
	results, err := f.Cache.ReviewSets(reviewing, f.Rule.DB, sets)
	f.Note(sets, results)
	if err == nil {
		return
	}
	f.Report("cannot review the application's values, so they are deleted", err)
	var unjudged []string
	for i, set := range sets {
		if results[i].Outcome == backend.SetRelayed && set.Condition != backend.IfMissing {
			unjudged = append(unjudged, set.Key)
		}
	}
	deleting, cancel := f.WithCacheTimeout(ctx)
	defer cancel()
	if err := f.Cache.Invalidate(deleting, f.Rule.DB, unjudged); err != nil {
		f.Report("cannot delete values that may be old", err)
	}
}

// Note takes the results of SETs that have been reviewed. It does not block.
func (f *Filler) Note(sets []backend.ClientSet, results []backend.SetResult) {
	for i, result := range results {
		f.count(result.Outcome)
		if result.Outcome == backend.SetStored || result.Outcome == backend.SetProvisional {
			f.parents.NoteStored(sets[i].Key)
		}
		if result.Outcome == backend.SetProvisional {
			f.retractor.Add(backend.ProvisionalFill{Key: sets[i].Key, Left: result.Left})
		}
	}
}

// Each dropped SET adds a point, and each that is kept takes keptPoints away. At maxDropPoints, nearly all are dropped.
const keptPoints, maxDropPoints = 10, 200

func (f *Filler) count(outcome backend.SetOutcome) {
	f.Metrics.Sets[outcome].Inc()
	switch {
	case outcome == backend.SetDropped && f.dropPoints.Add(1) >= maxDropPoints:
		f.dropPoints.Store(0)
		f.dropLog.Do(func() {
			f.Log.Warn("nearly all of the application's SETs are dropped, because their keys change after the miss",
				"fix", "send no DEL between a miss and its SET, and name under columns only those that the values depend on")
		})
	case outcome != backend.SetDropped && f.dropPoints.Load() > 0:
		f.dropPoints.Add(-keptPoints)
	}
}
