package write

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/guard/miss"
	"levee/guard/queue"
	"levee/guard/worker"
)

// A Backlog is one rule's writes that wait in Redis for the database. Every instance
// appends to it, and one at a time drains it.
type Backlog struct {
	*worker.Env
	entries backend.Backlog
	policy  *PolicyWatcher
	// peers returns the other rules of this database that write behind now.
	peers   func() []*config.Rule
	drainer *drainer
	// hasWork is sent when this instance changes the backlog.
	hasWork queue.Signal
	size    atomic.Pointer[Size]
	// ownedByOtherTarget is set while the backlog is another target's.
	ownedByOtherTarget atomic.Bool
	// closed is set when a reload is about to leave the backlog without a drainer.
	closed atomic.Bool
}

// NewBacklog returns a Backlog that takes no write until CheckPolicy or Start has seen
// that Redis will keep it.
func NewBacklog(env *worker.Env, policy *PolicyWatcher, peers func() []*config.Rule) *Backlog {
	entries := env.Cache.Backlog(backend.BacklogID{DB: env.Rule.DB, Rule: env.Rule.Name}, env.Identity)
	b := &Backlog{Env: env, entries: entries, policy: policy, peers: peers, hasWork: queue.NewSignal()}
	b.drainer = &drainer{Backlog: b, order: writeOrder{rule: env.Rule.Name, waits: map[string]headWait{}}}
	b.size.Store(&Size{})
	return b
}

// A Size counts the writes that wait and the dead letters. Age is the oldest write's.
type Size struct {
	Length, Dead int
	Age          time.Duration
}

// Size returns the Size as it was at the last try to drain.
func (b *Backlog) Size() Size { return *b.size.Load() }

// CheckPolicy fails only if Redis has answered, and has not named a safe eviction policy.
func (b *Backlog) CheckPolicy(ctx context.Context) error { return b.policy.check(ctx) }

// Prepare readies the database's record of progress. It needs the Table to be
// bound, and may be called only before Start, which otherwise does it.
func (b *Backlog) Prepare(ctx context.Context) error { return b.drainer.prepare(ctx) }

// Start runs the Backlog's workers until ctx has ended. It needs the Table to be bound.
func (b *Backlog) Start(ctx context.Context, workers *panics.Group) {
	workers.Keep(ctx, func(ctx context.Context) { b.policy.watch(ctx, b.Report) })
	workers.Keep(ctx, b.drainer.run)
}

// Close refuses further writes, and fails unless all have reached the database. It
// refuses before it counts:
//
//	reload: finds the backlog empty
//	A:      queues a write, is told OK
//	reload: removes the rule, and nobody drains that write
func (b *Backlog) Close(ctx context.Context) error {
	b.closed.Store(true)
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	state, err := b.entries.Poll(ctx)
	if err == nil && state.Length > 0 && !b.ownedByOtherTarget.Load() {
		return fmt.Errorf("rule %s still has %d writes that have not reached the database; let them drain first", b.Rule.Name, state.Length)
	}
	if err != nil {
		return err
	}
	return b.entries.Leave(ctx)
}

// Reopen undoes Close.
func (b *Backlog) Reopen() { b.closed.Store(false) }

func (b *Backlog) append(ctx context.Context, sets []Set) error {
	options, err := b.appendOptions()
	if err != nil {
		return err
	}
	entries := make([]backend.BacklogEntry, len(sets))
	for i, set := range sets {
		entries[i] = backend.BacklogEntry{Key: set.Key, Value: string(set.Value)}
	}
	defer b.hasWork.Send()
	return b.entries.Append(ctx, options, entries)
}

// appendOptions fails while no write may be queued.
func (b *Backlog) appendOptions() (backend.AppendOptions, error) {
	if err := b.policy.refusal(); err != nil {
		return backend.AppendOptions{}, err
	}
	if b.closed.Load() {
		return backend.AppendOptions{}, errors.New("the rules are being reloaded; try again")
	}
	rule := b.Rule
	return backend.AppendOptions{Limit: rule.MaxBacklog, TTL: rule.TTL, Peers: BacklogIDs(b.peers())}, nil
}

// BacklogIDs names the backlogs of rules that write behind.
func BacklogIDs(rules []*config.Rule) (ids []backend.BacklogID) {
	for _, rule := range rules {
		ids = append(ids, backend.BacklogID{DB: rule.DB, Rule: rule.Name})
	}
	return ids
}

// AnswerPending answers the misses whose key has a write that waits, and returns the
// others. The database has only an older row for those:
//
//	A: sets the key, which is then evicted or deleted
//	A: misses, and loads the row that its write has yet to reach
func (b *Backlog) AnswerPending(ctx context.Context, waiters []*miss.Waiter) (others []*miss.Waiter) {
	keys := make([]string, len(waiters))
	for i, w := range waiters {
		keys[i] = w.Key
	}
	ctx, cancel := b.WithCacheTimeout(ctx)
	defer cancel()
	values, err := b.entries.Pending(ctx, keys)
	if err != nil {
		miss.AnswerAll(waiters, miss.Answer{Err: err})
		return nil
	}
	for i, w := range waiters {
		if values[i] != nil {
			w.Answer(miss.Answer{Outcome: miss.Hit, Value: values[i], Found: true})
		} else {
			others = append(others, w)
		}
	}
	return others
}
