package write

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/miss"
)

// A BacklogCache stores the queued writes in Redis.
type BacklogCache interface {
	Backlog(id backend.BacklogID, identity config.Identity) backend.Backlog
}

// A BacklogTable is the table that the queued writes go to. Its other methods may be called only once IsBound is true.
type BacklogTable interface {
	IsBound() bool
	// ID returns nil for a key that no row can have.
	ID(key string) backend.ID
	QueueWriter() backend.QueueWriter
}

// BacklogMetrics describe a backlog: its writes, the age of the oldest in seconds,
// and its dead letters.
type BacklogMetrics struct {
	Length, Age, DeadLetters prometheus.Gauge
}

// BacklogOptions configure a Backlog.
type BacklogOptions struct {
	Rule     *config.Rule
	Identity config.Identity
	Cache    BacklogCache
	Policy   *PolicyWatcher
	Table    BacklogTable
	Budget   *budget.Account
	// RulesBehind returns the rules that write behind now, which may or may not include this rule.
	RulesBehind func() []*config.Rule
	// Timeout bounds a step that an operator waits for, and CacheTimeout one of a miss.
	Timeout, CacheTimeout time.Duration
	// Written is called with each key that a retry may have set.
	Written func(key string)
	Metrics BacklogMetrics
	Report  failure.Report
}

// A Backlog is one rule's writes that wait in Redis for the database. Every instance
// appends to it, and one at a time drains it.
type Backlog struct {
	opts    BacklogOptions
	entries backend.Backlog
	drainer *drainer
	// closed is set when a reload is about to leave the backlog without a drainer.
	closed atomic.Bool
}

// NewBacklog returns a Backlog that takes no write until CheckPolicy or Start has seen
// that Redis will keep it.
func NewBacklog(opts BacklogOptions) *Backlog {
	entries := opts.Cache.Backlog(backend.BacklogID{DB: opts.Rule.DB, Rule: opts.Rule.Name}, opts.Identity)
	b := &Backlog{opts: opts, entries: entries}
	b.drainer = newDrainer(opts, entries, b.closed.Load)
	return b
}

// CheckPolicy fails only if Redis has answered, and has not named a safe eviction policy.
func (b *Backlog) CheckPolicy(ctx context.Context) error { return b.opts.Policy.check(ctx) }

// Prepare readies the database's record of progress. It needs the Table to be
// bound, and may be called only before Start, which otherwise does it.
func (b *Backlog) Prepare(ctx context.Context) error { return b.drainer.prepare(ctx) }

// Start runs the Backlog's workers until ctx has ended. It needs the Table to be bound.
func (b *Backlog) Start(ctx context.Context, workers *panics.Group) {
	workers.Keep(ctx, func(ctx context.Context) { b.opts.Policy.watch(ctx, b.opts.Report) })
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
	ctx, cancel := context.WithTimeout(ctx, b.opts.Timeout)
	defer cancel()
	state, err := b.entries.Poll(ctx)
	if err == nil && state.Length > 0 && !b.drainer.isOtherTargets.Load() {
		return fmt.Errorf("rule %s still has %d writes that have not reached the database; let them drain first", b.opts.Rule.Name, state.Length)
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
	defer b.drainer.hasWork.Send()
	return b.entries.Append(ctx, options, entries)
}

// appendOptions fails while no write may be queued.
func (b *Backlog) appendOptions() (backend.AppendOptions, error) {
	if err := b.opts.Policy.refusal(); err != nil {
		return backend.AppendOptions{}, err
	}
	if b.closed.Load() {
		return backend.AppendOptions{}, errors.New("the rules are being reloaded; try again")
	}
	rule := b.opts.Rule
	return backend.AppendOptions{Limit: rule.MaxBacklog, TTL: rule.TTL, Peers: BacklogIDs(b.opts.peers())}, nil
}

// peers returns the other rules that write behind.
func (o *BacklogOptions) peers() (peers []*config.Rule) {
	for _, rule := range o.RulesBehind() {
		if rule.Name != o.Rule.Name {
			peers = append(peers, rule)
		}
	}
	return peers
}

// BacklogIDs names the backlogs of rules that write behind.
func BacklogIDs(rules []*config.Rule) (ids []backend.BacklogID) {
	for _, rule := range rules {
		ids = append(ids, backend.BacklogID{DB: rule.DB, Rule: rule.Name})
	}
	return ids
}

// Pending returns the value of each key's last write that waits, or nil.
func (b *Backlog) Pending(ctx context.Context, keys []string) ([][]byte, error) {
	return b.entries.Pending(ctx, keys)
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
	ctx, cancel := context.WithTimeout(ctx, b.opts.CacheTimeout)
	defer cancel()
	values, err := b.Pending(ctx, keys)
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
