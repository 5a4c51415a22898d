package sweep

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"levee/config"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/miss"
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

// maxWait bounds a reader's wait for a comparison.
func (s *Sweeper) maxWait() time.Duration { return s.Timeout / 4 }

// Verify starts to compare the keys with their rows now. The function that it returns waits for that, up to maxWait, and
// reports whether every key was swept.
func (s *Sweeper) Verify(keys []string) (wait func() bool) {
	group, waiters := miss.NewGroup(nil, len(keys), time.Now().Add(s.maxWait()))
	for i, w := range waiters {
		w.Key = keys[i]
	}
	miss.AnswerAll(s.toVerify.Push(waiters...), miss.Answer{Err: failure.ErrOverloaded})
	return func() bool {
		if at := s.gaveUpAt.Load(); at != nil && time.Since(*at) < noWaitTime {
			return false
		}
		answers := group.Wait()
		if slices.ContainsFunc(answers, func(a miss.Answer) bool { return errors.Is(a.Err, failure.ErrTimeout) }) {
			s.gaveUpAt.Store(new(time.Now()))
		}
		return !slices.ContainsFunc(answers, func(a miss.Answer) bool { return a.Err != nil })
	}
}

func (s *Sweeper) runVerifications(ctx context.Context) {
	budget.Batcher[[]*miss.Waiter]{
		Queue: s.toVerify, Account: s.Budget, Purpose: budget.ForSweep,
		Take: s.takeVerifications, Work: s.verify,
	}.Run(ctx)
}

// takeVerifications returns the waits for as many keys as one statement takes.
func (s *Sweeper) takeVerifications() (batch []*miss.Waiter) {
	keys := map[string]bool{}
	for room := s.Table.Shape().MaxLoad; len(keys) < room && s.toVerify.Len() > 0; {
		for _, w := range s.toVerify.Take(room - len(keys)) {
			switch {
			case !s.MustVerify([]byte(w.Key)) || s.Table.ID(w.Key) == nil:
				w.Answer(miss.Answer{})
			case !w.Expired():
				keys[w.Key], batch = true, append(batch, w)
			}
		}
	}
	return batch
}

// verify adds the keys to the set that was current when it began, so they do not count after a later request.
func (s *Sweeper) verify(ctx context.Context, ticket *budget.Ticket, batch []*miss.Waiter) {
	verified, keys := s.verified.Load(), make([]string, len(batch))
	for i, w := range batch {
		keys[i] = w.Key
	}
	keys, err := s.sweepKeys(ctx, ticket, distinct(keys))
	if err != nil {
		s.Report("cannot compare keys that are read with their rows", err)
	} else if verified != nil {
		verified.add(keys...)
	}
	if err == nil && len(batch) > 0 && !batch[0].Expired() {
		s.gaveUpAt.Store(nil)
	}
	miss.AnswerAll(batch, miss.Answer{Err: err})
}

// sweepKeys returns the keys that it has dealt with. It ends the keys' leases only for a strong rule, because that may cost a second load.
// Other rules can leave it to the whole sweep.
func (s *Sweeper) sweepKeys(ctx context.Context, ticket *budget.Ticket, keys []string) ([]string, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	p := s.newPass(ticket)
	if s.Rule.FilledByClient() {
		return p.eraseForReaders(ctx, keys, s.scanner.readRate)
	}
	if s.Rule.Consistency == config.Strong {
		if err := p.release(ctx, keys); err != nil {
			return nil, err
		}
	}
	return keys, p.correct(ctx, keys)
}
