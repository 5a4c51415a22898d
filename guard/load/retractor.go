package load

import (
	"context"
	"maps"
	"slices"
	"time"

	"levee/backend"
	"levee/guard/queue"
	"levee/guard/worker"
)

const (
	// retractInterval is the time between two looks for fills that have ended.
	retractInterval = 250 * time.Millisecond
	// maxRetractions is the most keys in one round trip, and maxProvisional the
	// most that one rule keeps track of.
	maxRetractions, maxProvisional = 1024, 200_000
)

// A Retractor deletes provisional fills when their time is up. They expire by
// themselves, but a client can move that:
//
//	A: deletes the key
//	B: misses, caches the old row provisionally, extends its expiry
//	A: updates the row
//
// Each fill is noted twice: here, because Redis may lose any key, and in a list
// in Redis, because this instance may die.
type Retractor struct {
	*worker.Env
	// readsList reports whether this is the Retractor that reads the list, which all the rules of a Redis database share.
	readsList func() bool
	added     *queue.Queue[backend.ProvisionalFill]
	// ends has the time at which each key's fill ends. It belongs to Run.
	ends map[string]time.Time
}

// NewRetractor returns a Retractor that knows of no fills.
func NewRetractor(env *worker.Env, readsList func() bool) *Retractor {
	return &Retractor{Env: env, readsList: readsList, added: queue.New[backend.ProvisionalFill](maxProvisional), ends: map[string]time.Time{}}
}

// Add has a fill retracted when its time is up. It does not block.
func (r *Retractor) Add(fill backend.ProvisionalFill) { r.added.Push(fill) }

// Run returns once ctx has ended. This may be the last instance, so it first
// retracts the fills that it knows of, ended or not.
func (r *Retractor) Run(ctx context.Context) {
	ticks := time.NewTicker(retractInterval)
	defer ticks.Stop()
	for {
		select {
		case <-r.added.Pushed():
			fills := r.added.Take(maxProvisional)
			r.remember(fills)
			r.list(ctx, fills)
		case <-ticks.C:
			r.takeEnded(ctx)
			r.retract(ctx, r.endingBy(time.Now()), false)
		case <-ctx.Done():
			r.remember(r.added.Take(maxProvisional))
			r.retract(context.WithoutCancel(ctx), slices.Collect(maps.Keys(r.ends)), true)
			return
		}
	}
}

func (r *Retractor) remember(fills []backend.ProvisionalFill) {
	now := time.Now()
	for _, fill := range fills {
		if len(r.ends) < maxProvisional {
			r.ends[fill.Key] = now.Add(fill.Left)
		}
	}
}

func (r *Retractor) list(ctx context.Context, fills []backend.ProvisionalFill) {
	ctx, cancel := r.WithCacheTimeout(ctx)
	defer cancel()
	for chunk := range slices.Chunk(fills, maxRetractions) {
		if err := r.Cache.ListProvisional(ctx, r.Rule.DB, chunk); err != nil {
			r.Report("cannot tell other instances of provisional fills", err)
			return
		}
	}
}

// takeEnded starts to track the listed fills whose time is up. If Redis does not answer, they stay listed for the next
// try.
func (r *Retractor) takeEnded(ctx context.Context) {
	if !r.readsList() {
		return
	}
	ctx, cancel := r.WithCacheTimeout(ctx)
	defer cancel()
	now := time.Now()
	for len(r.ends) < maxProvisional {
		keys, _ := r.Cache.TakeEnded(ctx, r.Rule.DB, maxRetractions)
		for _, key := range keys {
			r.ends[key] = now
		}
		if len(keys) < maxRetractions {
			return
		}
	}
}

func (r *Retractor) endingBy(limit time.Time) (keys []string) {
	for key, end := range r.ends {
		if !end.After(limit) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (r *Retractor) retract(ctx context.Context, keys []string, early bool) {
	ctx, cancel := r.WithCacheTimeout(ctx)
	defer cancel()
	for chunk := range slices.Chunk(keys, maxRetractions) {
		remaining, err := r.Cache.Retract(ctx, r.Rule.DB, chunk, early)
		for _, key := range chunk {
			delete(r.ends, key)
		}
		r.remember(remaining)
		if err != nil {
			r.Report("cannot end provisional fills; trying again", err)
		}
	}
}
