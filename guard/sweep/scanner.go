package sweep

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/guard/coherence"
	"levee/guard/queue"
)

const (
	// A scan handles at most keysPerSecond of the rules' keys. After each page it rests for
	// restShare times as long as Redis took for the page.
	keysPerSecond, restShare = 10_000, 3
	// gatherTime lets the sweeps that one event has asked for begin together.
	gatherTime = 20 * time.Millisecond
	// maxRules bounds the sweeps that wait.
	maxRules = 1 << 20
)

// A Scanner runs the sweeps of one database's rules. Sweeps that are due together share one scan of Redis.
type Scanner struct {
	due      *queue.Queue[*sweep]
	sweepAll func(scan, context.Context) error
	// readRate is nil unless the keys that are being read are deleted, not compared.
	readRate *rate.Limiter
}

// A sweep is one rule's part in a scan. The Scanner sets pass, began and err before it closes done.
type sweep struct {
	// ctx is the rule's.
	ctx     context.Context
	sweeper *Sweeper
	done    chan struct{}

	// pass is nil if the sweep was no longer this instance's job when the scan began.
	pass  *pass
	began time.Time
	err   error
}

// NewScanner returns a Scanner that holds its sweeps until Run is called.
func NewScanner() *Scanner {
	return &Scanner{due: queue.New[*sweep](maxRules), sweepAll: scan.compareAll}
}

// Run returns once ctx has ended.
func (sc *Scanner) Run(ctx context.Context) {
	for sc.due.Wait(ctx) && pause.For(ctx, gatherTime) {
		byDB := map[int][]*sweep{}
		for _, s := range sc.due.Take(maxRules) {
			byDB[s.sweeper.Rule.DB] = append(byDB[s.sweeper.Rule.DB], s)
		}
		for _, sweeps := range byDB {
			err := panics.AsError(func() error { return sc.scanFor(ctx, sweeps) })
			for _, s := range sweeps {
				s.err = cmp.Or(s.err, err)
				close(s.done)
			}
		}
	}
}

func (s *sweep) isOver() bool { return s.pass == nil || s.err != nil || s.ctx.Err() != nil }

// A scan goes through the keys of one Redis database for some sweeps.
type scan struct {
	sweeps  []*sweep
	keyRate *rate.Limiter
}

func (sc *Scanner) scanFor(ctx context.Context, due []*sweep) error {
	for _, s := range due {
		s.sweeper.Update(func(r *coherence.Rule) {
			if r.BeginSweep() {
				s.pass, s.began = s.sweeper.newPass(nil), time.Now()
			}
		})
		if s.pass != nil && s.sweeper.IsOwed() {
			s.err = withRetries(s.ctx, s.sweeper.tags.Seal)
			s.sweeper.parents.Seal(s.ctx)
		}
	}
	sweeps := slices.DeleteFunc(slices.Clone(due), (*sweep).isOver)
	if len(sweeps) == 0 {
		return nil
	}
	return sc.sweepAll(scan{sweeps, rate.NewLimiter(keysPerSecond, keysPerSecond)}, ctx)
}

func (sc scan) compareAll(ctx context.Context) error {
	if err := sc.endOldLeases(ctx, sc.sweeps[0].pass.Timeout); err != nil {
		return err
	}
	return sc.run(ctx, func(s *sweep, keys, leased []string) {
		sc.inBatches(s, leased, maxReleases, s.pass.release)
		sc.inBatches(s, keys, s.pass.Table.Shape().MaxLoad, s.pass.correct)
	})
}

// endOldLeases returns once no load from before the sweep can fill its key:
//
//	A:     misses, reads the old row
//	B:     changes every row, which asks for a sweep
//	sweep: finds no value under the key
//	A:     stores the old row
//
// Their leases expire after leaseTime. In a small keyspace it is quicker to find and release them.
func (sc scan) endOldLeases(ctx context.Context, leaseTime time.Duration) error {
	allExpired := time.Now().Add(leaseTime)
	ctx, cancel := context.WithDeadline(ctx, allExpired)
	defer cancel()
	err := sc.run(ctx, func(s *sweep, _, leased []string) { sc.inBatches(s, leased, maxReleases, s.pass.release) })
	if !time.Now().Before(allExpired) {
		return nil
	}
	return err
}

// run scans Redis, and passes each page to the sweeps. It goes on as long as any sweep
// has neither failed nor had its rule stopped.
func (sc scan) run(ctx context.Context, visit func(s *sweep, keys, leased []string)) error {
	first := sc.sweeps[0].pass
	return first.Cache.ScanCached(ctx, first.Rule.DB, sc.commonPrefix(), func(keys, leased []string, took time.Duration) error {
		pause.For(ctx, min(restShare*took, pause.Retry))
		keys, leased = distinct(keys), distinct(leased)
		isWanted := false
		for _, s := range sc.sweeps {
			visit(s, keys, leased)
			isWanted = isWanted || !s.isOver()
		}
		if !isWanted {
			return context.Canceled
		}
		return ctx.Err()
	})
}

// distinct sorts keys in place and drops repeats, since a load takes each key once.
func distinct(keys []string) []string {
	slices.Sort(keys)
	return slices.Compact(keys)
}

func (sc scan) commonPrefix() string {
	var prefixes []string
	for _, s := range sc.sweeps {
		prefixes = append(prefixes, s.pass.Rule.Key.Prefix())
	}
	return backend.CommonPrefix(prefixes)
}

// A step deals with one batch of a rule's keys, and can be repeated.
type step func(ctx context.Context, keys []string) error

// inBatches passes the keys that belong to the sweep's rule to a step, at the scan's pace.
func (sc scan) inBatches(s *sweep, keys []string, size int, do step) {
	for batch := range slices.Chunk(s.pass.ownKeys(keys), size) {
		if s.isOver() {
			return
		}
		s.err = sc.keyRate.WaitN(s.ctx, len(batch))
		if s.err == nil {
			s.err = withRetries(s.ctx, func(ctx context.Context) error { return do(ctx, batch) })
		}
	}
}
