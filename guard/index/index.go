// Package index keeps bogus IDs away from the database, and never hides a committed
// row. It holds a Bloom filter of a rule's keys. That can lag behind the table, so its
// "no" stands only once a check that began after the read has confirmed it.
//
//	Admits ── "no" ──→ ConfirmRejected ─┬→ check → found → the Loader
//	a cached absence → ConfirmAbsent ───┘        └ not found → answer
//
// One check serves all who wait for it, and takes the cheapest way that is sound: the
// log, the table's range, the clients' shared filter, or a lookup of the IDs.
package index

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/bloomidx"
	"levee/guard/miss"
	"levee/guard/queue"
	"levee/guard/worker"
)

// A Follower passes the inserts in the database's log to Add.
type Follower interface {
	// CatchUp reports whether every change that was visible at the call has been passed
	// on. That costs one statement at most, and it does not wait long.
	CatchUp(ctx context.Context, ticket backend.Budget) bool
}

// A Loader takes over the waiters whose rows exist.
type Loader interface {
	Join(waiters []*miss.Waiter)
}

// An Index keeps one rule's filter close to its table.
type Index struct {
	*worker.Env
	follower Follower
	loader   Loader
	filter   *bloomidx.Index
	// span is the range of IDs when last seen. It only chooses the kind of check.
	span atomic.Pointer[backend.Range]

	// gaps counts the times that the log may have missed an insert, including when it was first opened.
	// gapsScanned is that count when the last build began. The filter is complete only while the two are
	// equal.
	gaps, gapsScanned atomic.Int64
	// insertsLogged is set while a follower expects the log to have every insert.
	insertsLogged atomic.Bool
	// sharedAtBuild is the identity of the shared filter when the last build began.
	sharedAtBuild atomic.Pointer[string]

	// checkOutdated makes the builder check whether a build is needed, and rebuildAsked says that an
	// operator wants one anyway. grown asks for a scan of the IDs above the last maximum.
	checkOutdated, grown queue.Signal
	rebuildAsked         atomic.Bool

	toTest   *queue.Queue[*miss.Waiter]
	toCheck  *queue.Queue[*miss.Waiter]
	toLookUp *queue.Queue[[]*miss.Waiter] // each item has the waiters of one key
	// checkRate is shared by checks and lookups.
	checkRate     *rate.Limiter
	checkFailures checkFailures
}

// New returns an Index that admits every key until Run has built it. Only misses cause checks, so
// loader is nil for a rule that answers none.
func New(env *worker.Env, follower Follower, loader Loader) *Index {
	// Lookups that would not start within half the timeout are refused at once.
	maxLookups := max(backend.MaxExists, int(lookupsPerSecond*env.Timeout.Seconds()/2))
	x := &Index{
		Env: env, follower: follower, loader: loader,
		checkFailures: checkFailures{minSilence: env.Timeout / 2},
		filter:        bloomidx.New(env.Rule.Index.ErrorRate),
		checkOutdated: queue.NewSignal(),
		grown:         queue.NewSignal(),
		toTest:        queue.New[*miss.Waiter](maxUnconfirmed),
		toCheck:       queue.New[*miss.Waiter](maxUnconfirmed),
		toLookUp:      queue.New[[]*miss.Waiter](maxLookups),
		checkRate:     rate.NewLimiter(checksPerSecond, checkBurst),
	}
	x.span.Store(&backend.Range{})
	return x
}

// Run builds the index, keeps it up to date and checks its rejections, until ctx ends. It needs the Table to be bound.
// It calls built once, when the first build has ended, well or badly.
func (x *Index) Run(ctx context.Context, built func()) {
	var workers panics.Group
	defer workers.Wait()
	built = sync.OnceFunc(built)
	workers.Keep(ctx, x.runSharedTests)
	workers.Keep(ctx, x.runChecks)
	workers.Keep(ctx, x.runLookups)
	workers.Keep(ctx, func(ctx context.Context) { x.runBuilds(ctx, built) })
}

// Admits reports whether the table may have the key's row.
func (x *Index) Admits(key string) bool {
	return x.filter.MayContain([]byte(x.Rule.RowKey(key)))
}

// Stats describes the filter in use. It is zero until a build has succeeded.
func (x *Index) Stats() bloomidx.Stats { return x.filter.Stats() }

// Add adds the key of a row that exists, or soon may.
func (x *Index) Add(key string) { x.filter.Add([]byte(x.Rule.RowKey(key))) }

// Rebuild asks for a build, and does not wait for it.
func (x *Index) Rebuild() {
	x.rebuildAsked.Store(true)
	x.checkOutdated.Send()
}

// MarkIncomplete says that the log may have missed an insert. No check relies on the
// log again until a build that begins after this call has ended.
func (x *Index) MarkIncomplete() {
	x.Distrust()
	x.checkOutdated.Send()
}

// Distrust is MarkIncomplete without bringing that build forward.
func (x *Index) Distrust() { x.gaps.Add(1) }

// SetInsertsLogged says whether Add will be told of every insert from now on.
func (x *Index) SetInsertsLogged(logged bool) { x.insertsLogged.Store(logged) }

// IsFollowed reports whether the filter has every ID up to the follower's position.
func (x *Index) IsFollowed() bool {
	gaps := x.gaps.Load()
	return gaps > 0 && gaps == x.gapsScanned.Load() && x.insertsLogged.Load()
}
