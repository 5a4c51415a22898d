package clientfill

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"math/rand/v2"
	"time"

	"levee/backend"
	"levee/guard/failure"
)

// This file judges a client's SETs. If the client's own command can review them atomically, the steps are:
//
//	Describe → Tag → (Redis stores and reviews) → Note
//
// Otherwise a value that a change overtakes between Screen and the SET is visible until Review:
//
//	Describe → Tag → Screen → (Redis stores) → Review

// Describe returns the ClientSet of a value. keepsTTL is set if the command gives the key no new expiry.
func (f *Filler) Describe(key string, value []byte, condition backend.SetCondition, keepsTTL bool) backend.ClientSet {
	sum := sha1.Sum(value)
	set := backend.ClientSet{Key: key, Digest: hex.EncodeToString(sum[:]), Condition: condition}
	if !keepsTTL {
		set.Jitter = rand.Float64() * f.Rule.Jitter
	}
	return set
}

// Tag lists the keys under their tags. If it fails, the SETs must not be sent. A SET NX may be a lock, so
// only a miss before it tags its key.
func (f *Filler) Tag(ctx context.Context, sets []backend.ClientSet) error {
	var keys []string
	var recent []*time.Duration
	for i := range sets {
		if set := &sets[i]; set.Condition != backend.IfMissing {
			keys, recent = append(keys, set.Key), append(recent, &set.Recent)
		}
	}
	ctx, cancel := f.WithCacheTimeout(ctx)
	defer cancel()
	if err := f.tag(ctx, keys, recent); err != nil {
		f.Report("a client's write has failed", err)
		return failure.ErrCache
	}
	return nil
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
			f.Metrics.Sets[backend.SetDropped].Inc()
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
		f.Metrics.Sets[result.Outcome].Inc()
		if result.Outcome == backend.SetProvisional {
			f.retractor.Add(backend.ProvisionalFill{Key: sets[i].Key, Left: result.Left})
		}
	}
}
