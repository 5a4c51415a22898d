package guard

import (
	"context"
	"slices"
	"time"

	"levee/backend"
)

const (
	// retractInterval is the time between two looks for fills that have ended.
	retractInterval = 250 * time.Millisecond
	// maxRetractions is the most keys in one round trip, and maxProvisional the
	// most that one rule keeps track of.
	maxRetractions, maxProvisional = 1024, 200_000
)

// A retractCache is what a retractor needs of Redis.
type retractCache interface {
	ListProvisional(ctx context.Context, db int, fills []backend.ProvisionalFill) error
	TakeEnded(ctx context.Context, db, n int) ([]string, error)
	Retract(ctx context.Context, db int, keys []string, early bool) (remaining []backend.ProvisionalFill, err error)
}

// A retractor deletes provisional fills when their time is up. They expire by
// themselves, but a client can move that:
//
//	A: deletes the key
//	B: misses, caches the old row provisionally, extends its expiry
//	A: updates the row
//
// Each fill is noted twice: here, because Redis may lose any key, and in a list
// in Redis, because this instance may die.
type retractor struct {
	cache   retractCache
	db      int
	timeout time.Duration
	// readsList reports whether this is the retractor that reads the list, which
	// all the rules of a database share.
	readsList func() bool
	report    func(what string, err error)
	filled    *queue[backend.ProvisionalFill]

	// ends has the time at which each key's fill ends. It belongs to run.
	ends map[string]time.Time
}

func newRetractor(r *Rule) *retractor {
	return &retractor{
		cache: r.guard.store, db: r.DB(), timeout: r.redisTimeout(), readsList: r.servesFirstInDB, report: r.report,
		filled: newQueue[backend.ProvisionalFill](maxProvisional), ends: map[string]time.Time{},
	}
}

// servesFirstInDB is true of one of the rules that serve each Redis database.
func (r *Rule) servesFirstInDB() bool {
	for _, other := range r.guard.Rules() {
		if other.DB() == r.DB() && !other.Shadows() {
			return other == r
		}
	}
	return false
}

// note takes on a fill that may be provisional.
func (t *retractor) note(key string, left time.Duration) {
	t.filled.push(backend.ProvisionalFill{Key: key, Left: left})
}

func (t *retractor) run(ctx context.Context) {
	ticks := time.NewTicker(retractInterval)
	defer ticks.Stop()
	for {
		select {
		case <-t.filled.filled:
			t.list(ctx, t.filled.take(maxProvisional))
		case <-ticks.C:
			t.takeEnded(ctx)
			t.retract(ctx, t.endingBy(time.Now()), false)
		case <-ctx.Done():
			// This may be the last instance.
			t.remember(t.filled.take(maxProvisional))
			t.retract(context.WithoutCancel(ctx), t.endingBy(time.Now().Add(backend.SettlingTime)), true)
			return
		}
	}
}

func (t *retractor) remember(fills []backend.ProvisionalFill) {
	now := time.Now()
	for _, f := range fills {
		if len(t.ends) < maxProvisional {
			t.ends[f.Key] = now.Add(f.Left)
		}
	}
}

func (t *retractor) list(ctx context.Context, fills []backend.ProvisionalFill) {
	t.remember(fills)
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	for fills := range slices.Chunk(fills, maxRetractions) {
		if err := t.cache.ListProvisional(ctx, t.db, fills); err != nil {
			t.report("cannot tell other instances of provisional fills", err)
			return
		}
	}
}

// takeEnded takes on the listed fills whose time is up. If Redis does not answer,
// they stay listed for the next try.
func (t *retractor) takeEnded(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	now := time.Now()
	for more := t.readsList(); more && len(t.ends) < maxProvisional; {
		keys, _ := t.cache.TakeEnded(ctx, t.db, maxRetractions)
		for _, key := range keys {
			t.ends[key] = now
		}
		more = len(keys) == maxRetractions
	}
}

func (t *retractor) endingBy(limit time.Time) (keys []string) {
	for key, end := range t.ends {
		if !end.After(limit) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (t *retractor) retract(ctx context.Context, keys []string, early bool) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	for keys := range slices.Chunk(keys, maxRetractions) {
		remaining, err := t.cache.Retract(ctx, t.db, keys, early)
		for _, key := range keys {
			delete(t.ends, key)
		}
		t.remember(remaining)
		if err != nil {
			t.report("cannot end provisional fills; trying again", err)
		}
	}
}
