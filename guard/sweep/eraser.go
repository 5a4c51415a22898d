package sweep

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/pause"
	"levee/config"
)

// This file sweeps the rules that the application fills. Their values cannot be compared, so all are deleted.

// Each deleted value costs the application a computation. So the scan deletes erasedPerSecond at most, and so
// does each instance for the keys that are being read, which serve their old values until it is their turn.
const erasedPerSecond, erasedTogether = 500, 100

// NewEraser returns a Scanner for the rules that the application fills.
func NewEraser() *Scanner {
	sc := NewScanner()
	sc.sweepAll, sc.readRate = scan.eraseAll, rate.NewLimiter(erasedPerSecond, erasedTogether)
	return sc
}

// eraseAll first waits until the application's reads have caught up with whatever caused the sweep, and
// ends the leases of the misses that were given until then.
func (sc scan) eraseAll(ctx context.Context) error {
	var lag time.Duration
	for _, s := range sc.sweeps {
		lag = max(lag, s.pass.RecentTime())
	}
	pause.For(ctx, lag)
	if err := sc.endOldLeases(ctx, config.MissMemory); err != nil {
		return err
	}
	sc.keyRate = rate.NewLimiter(erasedPerSecond, erasedTogether)
	return sc.run(ctx, func(s *sweep, keys, _ []string) { sc.inBatches(s, keys, erasedTogether, s.pass.erase) })
}

func (p *pass) erase(ctx context.Context, keys []string) error {
	keys, err := p.withoutPermanent(ctx, keys)
	if err != nil {
		return err
	}
	if err := p.Cache.Invalidate(ctx, p.Rule.DB, keys); err != nil {
		return err
	}
	p.Metrics.Invalidations.Add(float64(len(keys)))
	p.Deleted(keys)
	return nil
}

// eraseForReaders deletes as many of the keys as the rate allows, and returns those. The change is still recent,
// so what the readers compute next is provisional.
func (p *pass) eraseForReaders(ctx context.Context, keys []string, pace *rate.Limiter) (erased []string, err error) {
	erased = slices.DeleteFunc(slices.Clone(keys), func(string) bool { return !pace.Allow() })
	keys, err = p.withoutPermanent(ctx, erased)
	if err != nil {
		return nil, err
	}
	return erased, p.InvalidateKeys(ctx, keys)
}

// withoutPermanent leaves out the keys with a text ID, no TTL and no row, which may be the application's own data.
func (p *pass) withoutPermanent(ctx context.Context, keys []string) ([]string, error) {
	if !p.format.HasTextID || len(keys) == 0 {
		return keys, nil
	}
	ttls, err := p.Cache.TTLs(ctx, p.Rule.DB, keys)
	if err != nil {
		return nil, err
	}
	var doomed, permanent []string
	var ids []backend.ID
	for i, key := range keys {
		if ttls[i] == -time.Millisecond {
			permanent, ids = append(permanent, key), append(ids, p.Table.ID(key))
		} else {
			doomed = append(doomed, key)
		}
	}
	if ids == nil {
		return doomed, nil
	}
	exists, err := ask(ctx, p, p.Table.Exists, ids)
	for i := range exists {
		if exists[i] {
			doomed = append(doomed, permanent[i])
		} else {
			p.spare(backend.CachedValue{Key: permanent[i]}, true)
		}
	}
	return doomed, err
}
