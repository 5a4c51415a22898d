package sweep

import (
	"context"
	"slices"
	"time"

	"levee/backend/pause"
	"levee/guard/budget"
)

// reviewPause is the least time between two comparisons of the values whose parents are unknown.
const reviewPause = 250 * time.Millisecond

// runReviews compares the values whose parent rows are unknown with their rows, after a cascade. Those that
// are right get their tags, so a client's value is compared once.
func (s *Sweeper) runReviews(ctx context.Context) {
	for s.parents.Due.Wait(ctx) {
		began := time.Now()
		s.review(ctx)
		pause.For(ctx, max(reviewPause, min(restsPerSweep*time.Since(began), pause.Retry)))
	}
}

func (s *Sweeper) review(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, budget.BackgroundTimeout)
	defer cancel()
	if s.parents.ReviewUnknown(ctx, func(keys []string) error { return s.compareNow(ctx, keys) }) {
		s.Request("a foreign key may have cascaded to values that have no tags")
	}
}

// compareNow first ends the keys' leases, since a key is listed before it is filled.
func (s *Sweeper) compareNow(ctx context.Context, keys []string) error {
	p := s.newPass(nil)
	for batch := range slices.Chunk(p.ownKeys(keys), s.Table.Shape().MaxLoad) {
		if err := s.Cache.Release(ctx, s.Rule.DB, batch); err != nil {
			return err
		}
		if err := p.correct(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// ReverifyIfOwed has every key verified anew, if any instance has requested an urgent sweep that has not ended.
// Until that sweep ends, tags that count as complete may lack keys:
//
//	A:     finds that Redis has lost some tags, and requests a sweep
//	sweep: seals the tags, and has yet to reach a child's key
//	B:     reads a cascade, finds no key under its tag, and has not heard of the sweep
func (s *Sweeper) ReverifyIfOwed(ctx context.Context) error {
	if _, err := s.heartbeat.Beat(ctx, s.CacheTimeout(), nil); err != nil {
		return err
	}
	s.heartbeat.mu.Lock()
	defer s.heartbeat.mu.Unlock()
	if s.IsVerifying() {
		s.resetVerified()
	}
	return nil
}
