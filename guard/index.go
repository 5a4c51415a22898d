package guard

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/bloomidx"
)

const (
	// progressInterval is the time between log lines during a build.
	progressInterval = 5 * time.Second
	// tailInterval is the least time between two scans of the table's tail.
	tailInterval = 250 * time.Millisecond
	// restShare is how many times as long as a scan took the next one waits.
	restShare = 3
	// maxRetryDelay caps the growing pause between failed builds.
	maxRetryDelay = 30 * time.Second
)

// An index keeps a rule's Bloom filter close to its table. It can lag, so a
// "no" stands only once a check has confirmed it.
type index struct {
	*Rule
	filter *bloomidx.Index
	// span is the range of IDs when last seen. It only chooses the kind of check.
	span atomic.Pointer[backend.Range]
	// grown asks for a scan of the IDs above scanned, which run owns.
	grown   chan struct{}
	scanned string

	// doubts counts the times that the binlog may have missed an insert, from its
	// start on, and settled is that count when the last scan began. complete is
	// whether the table's inserts are all logged.
	doubts, settled atomic.Int64
	complete        atomic.Bool
	// seed is the identity of the shared filter when the last scan began.
	// doubted asks for a scan because that or doubts has changed.
	seed    atomic.Pointer[string]
	doubted chan struct{}

	// asked is set with doubted when an operator wants a scan.
	asked atomic.Bool

	toWitness *queue[*waiter]
	toCheck   *queue[*waiter]
	toLookUp  *queue[[]*waiter] // each item has the waiters of one key
	pace      *rate.Limiter
}

func newIndex(r *Rule) *index {
	x := &index{
		Rule:      r,
		filter:    bloomidx.New(r.config.Index.ErrorRate),
		grown:     make(chan struct{}, 1),
		doubted:   make(chan struct{}, 1),
		toWitness: newQueue[*waiter](maxUnconfirmed),
		toCheck:   newQueue[*waiter](maxUnconfirmed),
		toLookUp:  newQueue[[]*waiter](max(backend.MaxExists, int(lookupsPerSecond*r.guard.timeout.Seconds()/2))),
		pace:      rate.NewLimiter(checksPerSecond, checkBurst),
	}
	x.span.Store(&backend.Range{})
	return x
}

func (x *index) admits(key string) bool { return x.filter.MayContain([]byte(key)) }

// run builds the index and keeps it up, until ctx ends. It calls built after
// each build, good or bad.
func (x *index) run(ctx context.Context, workers *sync.WaitGroup, built func()) {
	defer built()
	b := x.bound.Load()
	workers.Go(func() { x.runWitness(ctx, b) })
	workers.Go(func() { x.runChecks(ctx, workers, b) })
	workers.Go(func() { x.runLookups(ctx, workers, b) })

	rebuild := time.NewTimer(0)
	defer rebuild.Stop()
	// After a doubt, a scan waits for rest, so that doubts in a row do not keep
	// the database scanning.
	delay, rest, hastened := retryDelay, retryDelay, true
	for ; ; x.publishStats() {
		select {
		case <-rebuild.C:
			started := time.Now()
			if err := x.build(ctx, b); err != nil {
				x.report("cannot build the index", err)
				rebuild.Reset(delay)
				delay = min(2*delay, maxRetryDelay)
			} else {
				delay, rest, hastened = retryDelay, max(retryDelay, restShare*time.Since(started)), false
				rebuild.Reset(x.config.Index.Rebuild)
			}
			x.publishStats()
			built()
		case <-x.doubted:
			if asked := x.asked.Swap(false); !hastened && (asked || x.inDoubt(ctx)) {
				hastened = true
				rebuild.Reset(min(rest, x.config.Index.Rebuild))
			}
		case <-x.grown:
			if err := x.scanTail(ctx, b); err != nil {
				x.report("cannot add new IDs to the index", err)
			}
			sleep(ctx, tailInterval)
		case <-ctx.Done():
			return
		}
	}
}

// doubt stops the index from relying on the binlog until it has been rebuilt.
func (x *index) doubt() {
	x.doubts.Add(1)
	x.metrics.indexFollowed.Set(0)
	signal(x.doubted)
}

// inDoubt reports whether a doubt has come since the last build began.
func (x *index) inDoubt(ctx context.Context) bool {
	if x.doubts.Load() != x.settled.Load() || x.config.Index.Confirm {
		return x.doubts.Load() != x.settled.Load()
	}
	now, err := x.witness(ctx, nil)
	return err == nil && !x.trusts(now)
}

// followed reports whether the filter has every ID up to the follower's position.
func (x *index) followed() bool {
	doubts := x.doubts.Load()
	return doubts > 0 && doubts == x.settled.Load() && x.complete.Load()
}

func (x *index) build(ctx context.Context, b *binding) error {
	started, doubts := time.Now(), x.doubts.Load()
	var expected int
	var span backend.Range
	err := x.background(ctx, forScan, func(ctx context.Context, t *ticket) (err error) {
		if expected, err = b.Estimate(ctx, t); err == nil && b.Shape.Ranged {
			span, err = b.Range(ctx, t)
		}
		return err
	})
	if err != nil {
		return err
	}
	var seed *string
	if !x.config.Index.Confirm {
		if now, err := x.witness(ctx, nil); err == nil {
			seed = &now.Identity
		}
	}
	expected = max(expected, x.filter.Stats().IDs)
	seen, logged := 0, started
	err = x.filter.Build(expected, func(add func([]byte)) error {
		return x.scan(ctx, b, nil, func(key []byte) {
			add(key)
			if seen++; seen%1024 == 0 && time.Since(logged) > progressInterval {
				x.log.Info("building the index", "ids", seen, "expected", expected)
				logged = time.Now()
			}
		})
	})
	if err != nil {
		return err
	}
	x.seed.Store(seed)
	x.settled.Store(doubts)
	x.span.Store(&span)
	x.scanned = span.Max
	stats := x.filter.Stats()
	x.log.Info("index built", "ids", stats.IDs, "bytes", stats.Bytes, "took", time.Since(started).Round(time.Millisecond))
	return nil
}

// scanTail adds the IDs above the last scan's maximum, so that new rows need
// no check. Those that commit out of order are left to the checks.
func (x *index) scanTail(ctx context.Context, b *binding) error {
	var span backend.Range
	err := x.background(ctx, forScan, func(ctx context.Context, t *ticket) (err error) {
		span, err = b.Range(ctx, t)
		return err
	})
	if err != nil {
		return err
	}
	var after backend.ID
	if x.scanned != "" {
		after = backend.ID{x.scanned}
	}
	if err := x.scan(ctx, b, after, x.filter.Add); err != nil {
		return err
	}
	x.span.Store(&span)
	x.scanned = span.Max
	return nil
}

// scan passes the key of every ID that follows after to add.
func (x *index) scan(ctx context.Context, b *binding, after backend.ID, add func(key []byte)) error {
	var key []byte
	visit := func(parts [][]byte) {
		key = x.config.Key.AppendKey(key[:0], parts)
		add(key)
	}
	for {
		err := x.background(ctx, forScan, func(ctx context.Context, t *ticket) (err error) {
			after, err = b.Scan(ctx, t, after, visit)
			return err
		})
		if err != nil || after == nil {
			return err
		}
	}
}

// noteID asks for the table's tail if id is a new maximum.
func (x *index) noteID(id string) {
	if top := x.span.Load().Max; !x.followed() && (top == "" || backend.CompareIntegers(id, top) > 0) {
		signal(x.grown)
	}
}

func (x *index) publishStats() {
	stats := x.filter.Stats()
	x.metrics.indexFollowed.Set(oneIf(x.followed()))
	x.metrics.indexIDs.Set(float64(stats.IDs))
	x.metrics.indexCapacity.Set(float64(stats.Capacity))
	x.metrics.indexBytes.Set(float64(stats.Bytes))
}
