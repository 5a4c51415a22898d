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
	// maxWaiting bounds the keys that wait to be verified for their readers.
	maxWaiting = 100_000
	// maxVerified bounds the keys that are remembered as verified. Beyond it, all are verified again.
	maxVerified = 1 << 20
	// After a wait for a comparison has timed out, readers do not wait for noWaitTime, or until a
	// comparison succeeds. That keeps a silent database from holding up every hit.
	noWaitTime = 5 * time.Second
)

// verifiedKeys has the keys that were compared with their rows, or written by a client, since
// the last urgent request for a sweep.
type verifiedKeys struct {
	seed maphash.Seed

	mu     sync.RWMutex // guards hashes
	hashes map[uint64]struct{}
}

func (v *verifiedKeys) has(key []byte) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	_, has := v.hashes[maphash.Bytes(v.seed, key)]
	return has
}

func (v *verifiedKeys) add(keys ...string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.hashes) >= maxVerified {
		clear(v.hashes)
	}
	for _, key := range keys {
		v.hashes[maphash.String(v.seed, key)] = struct{}{}
	}
}

// resetVerified raises the generation last. In the other order, a reader could see the new
// generation, find its key still trusted, and never learn that it was not.
func (s *Sweeper) resetVerified() {
	s.verified.Store(&verifiedKeys{seed: maphash.MakeSeed(), hashes: map[uint64]struct{}{}})
	s.generation.Add(1)
}

// Generation rises each time that every key has to be verified anew.
func (s *Sweeper) Generation() int64 { return s.generation.Load() }

// IsVerifying reports whether MustVerify may be true of any key.
func (s *Sweeper) IsVerifying() bool { return s.verified.Load() != nil }

// MustVerify reports whether key has to be compared with its row before it is read. It neither
// blocks nor allocates.
func (s *Sweeper) MustVerify(key []byte) bool {
	verified := s.verified.Load()
	return verified != nil && !verified.has(key)
}

// NoteStored records that a client gives key a new value.
func (s *Sweeper) NoteStored(key string) {
	if verified := s.verified.Load(); verified != nil {
		verified.add(key)
	}
}

// A verification is one reader's wait for one key. ok is set before done is closed.
type verification struct {
	key      string
	deadline time.Time
	done     chan struct{}
	ok       bool
}

// Verify starts to compare the keys with their rows now. The function that it returns waits for that, up to MaxWait, and
// reports whether every key was swept.
func (s *Sweeper) Verify(keys []string) (wait func() bool) {
	deadline := time.Now().Add(s.opts.MaxWait)
	all := make([]*verification, len(keys))
	for i, key := range keys {
		all[i] = &verification{key: key, deadline: deadline, done: make(chan struct{})}
	}
	refused := s.toVerify.Push(all...)
	return func() bool {
		if at := s.gaveUpAt.Load(); at != nil && time.Since(*at) < noWaitTime {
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

func (s *Sweeper) runVerifications(ctx context.Context) {
	budget.Batcher[[]*verification]{
		Queue: s.toVerify, Account: s.opts.Budget, Purpose: budget.ForSweep,
		Take: s.takeVerifications, Work: s.verify,
	}.Run(ctx)
}

// takeVerifications returns the waits for as many keys as one statement takes.
func (s *Sweeper) takeVerifications() (batch []*verification) {
	keys, now := map[string]bool{}, time.Now()
	for room := s.opts.Table.Shape().MaxLoad; len(keys) < room && s.toVerify.Len() > 0; {
		for _, c := range s.toVerify.Take(room - len(keys)) {
			switch {
			case !s.MustVerify([]byte(c.key)) || s.opts.Table.ID(c.key) == nil:
				c.ok = true
				close(c.done)
			case now.Before(c.deadline):
				keys[c.key], batch = true, append(batch, c)
			}
		}
	}
	return batch
}

// verify adds the keys to the set that was current when it began, so they do not count after a later request.
func (s *Sweeper) verify(ctx context.Context, ticket *budget.Ticket, batch []*verification) {
	verified, keys := s.verified.Load(), make([]string, len(batch))
	for i, c := range batch {
		keys[i] = c.key
	}
	keys = distinct(keys)
	err := s.sweepKeys(ctx, ticket, keys)
	if err != nil {
		s.opts.Report("cannot compare keys that are read with their rows", err)
	} else if verified != nil {
		verified.add(keys...)
	}
	if err == nil && len(batch) > 0 && time.Now().Before(batch[0].deadline) {
		s.gaveUpAt.Store(nil)
	}
	for _, c := range batch {
		c.ok = err == nil
		close(c.done)
	}
}

// sweepKeys ends the keys' leases only for a strong rule, because that may cost a second load.
// Other rules can leave it to the whole sweep.
func (s *Sweeper) sweepKeys(ctx context.Context, ticket *budget.Ticket, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*s.opts.CacheTimeout)
	defer cancel()
	p := newPass(&s.opts, ticket)
	if s.opts.Rule.Consistency == config.Strong {
		if err := p.release(ctx, keys); err != nil {
			return err
		}
	}
	return p.correct(ctx, keys)
}
