package sweep

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"levee/config"
	"levee/guard/budget"
)

const (
	// maxComparisons bounds the keys that wait to be compared for their readers.
	maxComparisons = 100_000
	// maxCleared bounds the keys that are remembered as compared. Others are compared again.
	maxCleared = 1 << 20
	// impatientTime keeps a database that is silent from holding up every hit. A comparison
	// that works ends it.
	impatientTime = 5 * time.Second
)

// A doubt is the time from one request for a sweep to the next, or to the sweep's end.
type doubt struct {
	seed maphash.Seed

	mu sync.RWMutex // guards cleared
	// cleared has the hashes of the keys that have been compared or written since.
	cleared map[uint64]struct{}
}

func newDoubt() *doubt { return &doubt{seed: maphash.MakeSeed(), cleared: map[uint64]struct{}{}} }

func (d *doubt) hasCleared(key []byte) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	_, has := d.cleared[maphash.Bytes(d.seed, key)]
	return has
}

func (d *doubt) clear(keys ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.cleared) >= maxCleared {
		clear(d.cleared)
	}
	for _, key := range keys {
		d.cleared[maphash.String(d.seed, key)] = struct{}{}
	}
}

// beginDoubt raises the count after it has stored the doubt. In the other order, a reader could see
// the new count, find its key still trusted, and never learn that it was not.
func (s *Sweeper) beginDoubt() {
	s.doubt.Store(newDoubt())
	s.doubts.Add(1)
}

// DoubtCount counts the times that every key has had to be compared anew.
func (s *Sweeper) DoubtCount() int64 { return s.doubts.Load() }

// DoubtsAny reports whether Doubts may be true of a key.
func (s *Sweeper) DoubtsAny() bool { return s.doubt.Load() != nil }

// Doubts reports whether key has to be compared before it is read. It neither blocks nor allocates.
func (s *Sweeper) Doubts(key []byte) bool {
	d := s.doubt.Load()
	return d != nil && !d.hasCleared(key)
}

// NoteStored records that a client gives key a new value.
func (s *Sweeper) NoteStored(key string) {
	if d := s.doubt.Load(); d != nil {
		d.clear(key)
	}
}

// A comparison is one reader's wait for one key. ok is set before done is closed.
type comparison struct {
	key      string
	deadline time.Time
	done     chan struct{}
	ok       bool
}

// Compare has the keys swept at once. The function that it returns waits for that, within
// Patience, and reports whether all of them were. Just after such a wait was in vain, it
// does not wait at all.
func (s *Sweeper) Compare(keys []string) (wait func() bool) {
	deadline := time.Now().Add(s.opts.Patience)
	all := make([]*comparison, len(keys))
	for i, key := range keys {
		all[i] = &comparison{key: key, deadline: deadline, done: make(chan struct{})}
	}
	refused := s.toCompare.Push(all...)
	return func() bool {
		if at := s.gaveUpAt.Load(); at != nil && time.Since(*at) < impatientTime {
			return false
		}
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		ok := len(refused) == 0
		for _, c := range all[:len(all)-len(refused)] {
			select {
			case <-c.done:
				ok = ok && c.ok
			case <-timer.C:
				s.gaveUpAt.Store(new(time.Now()))
				return false
			}
		}
		return ok
	}
}

func (s *Sweeper) runComparisons(ctx context.Context) {
	budget.Batcher[[]*comparison]{
		Queue: s.toCompare, Account: s.opts.Budget, Purpose: budget.ForSweep,
		Take: s.takeComparisons, Work: s.compare,
	}.Run(ctx)
}

// takeComparisons returns those of as many keys as one statement takes.
func (s *Sweeper) takeComparisons() (batch []*comparison) {
	keys, now := map[string]bool{}, time.Now()
	for room := s.opts.Table.Shape().MaxLoad; len(keys) < room && s.toCompare.Len() > 0; {
		for _, c := range s.toCompare.Take(room - len(keys)) {
			switch {
			case !s.Doubts([]byte(c.key)) || s.opts.Table.ID(c.key) == nil:
				c.ok = true
				close(c.done)
			case now.Before(c.deadline):
				keys[c.key], batch = true, append(batch, c)
			}
		}
	}
	return batch
}

// compare clears the keys only of the doubt that there was when it began.
func (s *Sweeper) compare(ctx context.Context, ticket *budget.Ticket, batch []*comparison) {
	d, keys := s.doubt.Load(), make([]string, len(batch))
	for i, c := range batch {
		keys[i] = c.key
	}
	keys = distinct(keys)
	err := s.sweepKeys(ctx, ticket, keys)
	if err != nil {
		s.opts.Report("cannot compare keys that are read with their rows", err)
	} else if d != nil {
		d.clear(keys...)
	}
	if err == nil && len(batch) > 0 && time.Now().Before(batch[0].deadline) {
		s.gaveUpAt.Store(nil)
	}
	for _, c := range batch {
		c.ok = err == nil
		close(c.done)
	}
}

// sweepKeys ends the keys' leases only for a strong rule. That may cost a second load, and
// for any other it is soon enough when the sweep does it.
func (s *Sweeper) sweepKeys(ctx context.Context, ticket *budget.Ticket, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*s.opts.CacheTimeout)
	defer cancel()
	p := newPass(s.opts)
	p.withTicket = func(ctx context.Context, work func(context.Context, *budget.Ticket) error) error {
		return work(ctx, ticket)
	}
	defer func() { s.opts.Metrics.Invalidations.Add(float64(p.removed)) }()
	if s.opts.Rule.Consistency == config.Strong {
		if err := p.release(ctx, keys); err != nil {
			return err
		}
	}
	return p.correct(ctx, keys)
}
