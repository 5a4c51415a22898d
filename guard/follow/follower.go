// Package follow reads a database's log, so that no cached row outlives a change to
// it. Where the log has a gap, the rule is swept and its index is rebuilt. Package
// coherence decides who leads, and from where.
//
//	event ─┬→ on every instance: add the new IDs to the index
//	       └→ on the leader: delete the keys → save the position in Redis
//
// Every instance deletes the keys of a strong rule, and so knows when they are gone.
package follow

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/coherence"
	"levee/guard/queue"
)

const (
	// leadInterval is the time between two claims of the lead. Each claim saves the position.
	leadInterval = 250 * time.Millisecond
	// A claim that would wait for another heartbeat is tried again every claimRetry, for up to
	// maxClaimDelay since the last. The follower reads on meanwhile.
	claimRetry, maxClaimDelay = 10 * time.Millisecond, coherence.LeadTime / 2
	// serverInterval is the time between checks that the server and its tables have not changed.
	serverInterval = 3 * time.Second
	// Opening a stream may take openTimeout, and for each rule the few round trips of openTimePerRule.
	openTimeout, openTimePerRule = 5 * time.Second, 200 * time.Millisecond
	// refusedDelay is the pause before a log that could never be followed is tried again.
	refusedDelay = time.Minute
	// minConns is one connection each for the stream, loads and background work.
	minConns = 3
)

// errRewind ends a stream that has to start again, further back.
var errRewind = errors.New("taking over from an earlier position")

// A Follower reads one database's log for one set of rules.
type Follower struct {
	opts     Options
	rules    []*invalidator // one for each of opts.Rules
	byRule   map[*config.Rule]*invalidator
	leads    []*lead // one for each Redis database
	barriers barriers
	progress progress
	// stuckSince is when, in Unix nanoseconds, Redis began to refuse the deletes, or 0.
	stuckSince atomic.Int64
	// failure is nil unless the last try to follow has failed.
	failure atomic.Pointer[error]
	// wantedSince is when, in Unix nanoseconds, opening the log first failed. It is 0 once a stream has
	// opened, and for a log that was never set up.
	wantedSince atomic.Int64

	ctx     context.Context
	stop    context.CancelFunc
	started sync.Once
	running panics.Group

	// These belong to run, once that has started.
	stream backend.Stream
	ticket *budget.Ticket // pays for the stream's connection
	// The next stream starts at cursor.Resume, so that no change is left out.
	cursor coherence.Cursor
	// unflushed is the position after the last event, or nil if flush has been called since.
	unflushed backend.Position
	// burst counts the times that the stream has been idle between two transactions.
	burst      int
	firstPause time.Duration
}

// New returns a Follower that stops when ctx ends.
func New(ctx context.Context, opts Options) *Follower {
	f := &Follower{opts: opts, byRule: map[*config.Rule]*invalidator{}, barriers: barriers{wanted: queue.NewSignal()}, firstPause: pause.Retry}
	f.cursor.Resume, f.progress.reached = opts.Resume, opts.Resume
	f.progress.changed.L = &f.progress.mu
	f.ctx, f.stop = context.WithCancel(ctx)
	for _, rule := range opts.Rules {
		if rule.IsNew && rule.Index != nil && opts.Resume != nil {
			rule.Index.MarkIncomplete()
		}
		l := f.leadOf(rule.Sweeper.Heartbeat())
		v := &invalidator{Member: rule, logBudget: opts.Budget, log: opts.Log.With("rule", rule.Rule.Name)}
		rule.Sweeper.Update(func(r *coherence.Rule) { v.watch = l.Watch(r) })
		if v.isStrong() {
			v.deletions = &deletions{seed: maphash.MakeSeed()}
		}
		f.rules, l.rules, f.byRule[rule.Rule] = append(f.rules, v), append(l.rules, v), v
	}
	return f
}

// Open may be called before Start, to open the log at once, so that an index built next can
// rely on it. If it fails, the Follower tries again once it is started.
func (f *Follower) Open() error {
	f.firstPause = 0
	err := f.open()
	if err != nil {
		f.firstPause = f.noteFailure(err)
	}
	return err
}

// Start runs the Follower, unless it runs already. The rules' Sweepers must be members of their
// Heartbeats by now. If the log is open, Start waits for the first claims, so that the sweep of
// a first start is owed before any key is trusted.
func (f *Follower) Start() {
	f.started.Do(func() {
		if f.stream != nil && errors.Is(f.claimLeads(), errRewind) {
			f.closeStream()
		}
		f.running.Keep(f.ctx, f.runBarriers)
		f.running.Keep(f.ctx, func(context.Context) { f.run() })
	})
}

// Close gives up the leads, and tells the indexes that inserts are no longer reported. It returns
// the position up to which the indexes have had every change, or nil.
func (f *Follower) Close() backend.Position {
	f.stop()
	f.running.Wait()
	if f.stream != nil {
		f.closeStream()
	}
	for _, rule := range f.opts.Rules {
		if rule.Index != nil {
			rule.Index.SetInsertsLogged(false)
		}
	}
	return f.cursor.Resume
}

// run follows one stream after another.
func (f *Follower) run() {
	pause.For(f.ctx, f.firstPause)
	for f.ctx.Err() == nil {
		err := panics.AsError(f.followStream)
		if errors.Is(err, backend.ErrGap) {
			f.giveUpPosition(err)
		}
		switch {
		case errors.Is(err, backend.ErrOutdated):
			// The next stream may watch other tables. Its lead then goes on from the position saved here.
			if f.cursor.Resume != nil {
				_ = f.claimLeads() // any rewind is in the cursor
			}
		case err != nil && !errors.Is(err, errRewind) && f.ctx.Err() == nil:
			pause.For(f.ctx, f.noteFailure(err))
		}
	}
	inParallel(f.leads, func(_ int, l *lead) { l.resign(f.cursor.Resume) })
}

// followStream returns when the stream ends, and closes it.
func (f *Follower) followStream() error {
	if f.stream == nil {
		if err := f.open(); err != nil {
			return err
		}
	}
	defer f.closeStream()
	events, moved := f.stream.Events(), make(chan error, 1)
	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	stream := f.stream
	f.running.Keep(ctx, func(ctx context.Context) { moved <- f.watchServer(ctx, stream) })

	err := f.claimLeads()
	// The time to the next claim counts from the end of the last, so that slow claims leave time to read.
	claimedAt, claims := time.Now(), time.NewTimer(leadInterval)
	for err == nil {
		select {
		case event, ok := <-events:
			if !ok {
				return f.stream.Err()
			}
			if !panics.Contain(func() { f.apply(event, len(events) == 0) }) {
				f.skip(event)
			}
		case <-claims.C:
			if slices.ContainsFunc(f.leads, (*lead).wouldWait) && time.Since(claimedAt) < maxClaimDelay {
				claims.Reset(claimRetry)
				continue
			}
			err = f.claimLeads()
			claimedAt = time.Now()
			claims.Reset(leadInterval)
		case err = <-moved:
		case <-f.ctx.Done():
			return nil
		}
	}
	return err
}

// open starts a stream at the cursor, or at the end if the log has a gap there.
func (f *Follower) open() error {
	if f.opts.Budget.MaxConns() < minConns {
		return &backend.FeedError{Reason: "the " + f.opts.Database.LogName() + " needs a connection of its own", Fix: fmt.Sprintf("raise %s.max_conns to %d", f.opts.Database.Section(), minConns)}
	}
	ctx, cancel := context.WithTimeout(f.ctx, openTimeout+time.Duration(len(f.rules))*openTimePerRule)
	defer cancel()
	ticket, err := f.opts.Budget.Admit(ctx, budget.ForLoad)
	if err != nil {
		return err
	}
	configs := make([]config.Rule, len(f.opts.Rules))
	for i, rule := range f.opts.Rules {
		configs[i] = *rule.Rule
	}
	var stream backend.Stream
	follow := func() (err error) {
		stream, err = f.opts.Source.Follow(ctx, ticket, configs, f.cursor.Resume)
		return err
	}
	err = panics.AsError(follow)
	if errors.Is(err, backend.ErrGap) {
		f.giveUpPosition(err)
		err = panics.AsError(follow)
	}
	if err != nil {
		ticket.Release()
		return err
	}
	f.adopt(stream, ticket)
	return nil
}

func (f *Follower) adopt(stream backend.Stream, ticket *budget.Ticket) {
	at, afterGap := stream.Start(), f.cursor.Resume == nil
	f.stream, f.ticket, f.cursor = stream, ticket, coherence.Cursor{Resume: at}
	for i, v := range f.rules {
		v.opened(at, afterGap, stream.Coverage(i))
	}
	if failure := f.failure.Swap(nil); afterGap || failure != nil {
		f.opts.Log.LogAttrs(f.ctx, slog.LevelInfo, "following the "+f.opts.Database.LogName(), at.Attrs()...)
	}
	f.progress.opened(at, afterGap)
}

// closeStream also flushes the pending deletes, because the next stream's progress begins at the cursor.
func (f *Follower) closeStream() {
	f.stream.Close()
	f.ticket.Release()
	f.stream, f.ticket = nil, nil
	f.progress.closed()
	f.flush(context.WithoutCancel(f.ctx))
}

// giveUpPosition is called when the changes since the cursor cannot be had.
func (f *Follower) giveUpPosition(why error) {
	f.cursor = coherence.Cursor{}
	for _, v := range f.rules {
		v.Sweeper.Update(func(*coherence.Rule) { v.watch.OnGap(why.Error()) })
	}
}

// noteFailure logs a failure unless it repeats the last, and returns how long to wait
// before the next try.
func (f *Follower) noteFailure(err error) time.Duration {
	refusal, refused := errors.AsType[*backend.FeedError](err)
	if !f.HasPosition() && (!refused || f.wasFollowed()) {
		f.wantedSince.CompareAndSwap(0, time.Now().UnixNano())
	} else {
		f.wantedSince.Store(0)
	}
	previous := f.failure.Swap(&err)
	if !refused {
		if previous == nil {
			f.opts.Log.Warn("lost the "+f.opts.Database.LogName()+"; trying again", "error", err.Error())
		}
		return pause.Retry
	}
	if previous == nil || (*previous).Error() != err.Error() {
		f.opts.Log.Warn("not following the "+f.opts.Database.LogName(), "reason", refusal.Reason, "fix", refusal.Fix)
	}
	if !f.HasPosition() && f.wantedSince.Load() == 0 {
		return refusedDelay
	}
	return pause.Retry
}

// apply passes an event to the indexes and the invalidators. Deletes merge until the stream is idle.
func (f *Follower) apply(event backend.Event, idle bool) {
	for _, change := range event.Changes {
		f.opts.Rules[change.Rule].feedIndex(change)
		f.rules[change.Rule].note(change, f.burst)
		f.cursor.IsPastResume = true
	}
	if event.Resumable {
		f.cursor = coherence.Cursor{Resume: event.Reached}
	}
	if event.Resumable && idle {
		f.burst++
	}
	f.unflushed = event.Reached
	if idle || slices.ContainsFunc(event.Changes, func(c backend.Change) bool { return f.rules[c.Rule].isFull() }) {
		f.flush(f.ctx)
	}
}

// flush deletes the keys that have changed, for all rules in the same round trip. Only then
// does the progress advance, which readers wait for.
func (f *Follower) flush(ctx context.Context) {
	if f.unflushed == nil {
		return
	}
	var busy []*invalidator
	for _, v := range f.rules {
		if v.hasWork() {
			busy = append(busy, v)
		}
	}
	inParallel(busy, func(_ int, v *invalidator) { v.invalidate(ctx, f.unflushed) })
	f.progress.advance(f.unflushed)
	f.unflushed = nil
}

func inParallel[T *lead | *invalidator](all []T, do func(int, T)) {
	var running panics.Group
	for i, one := range all {
		running.Go(func() { do(i, one) })
	}
	running.Wait()
}

// skip requests a sweep of every rule, in place of an event that could not be applied. Reading it again would not help.
func (f *Follower) skip(event backend.Event) {
	event.Changes = nil
	for i := range f.opts.Rules {
		event.Changes = append(event.Changes, backend.Change{Rule: i, Unmapped: "an event that cannot be applied", Inserts: true})
	}
	f.apply(event, false)
}

func (r *Member) feedIndex(change backend.Change) {
	if r.Index == nil {
		return
	}
	for _, id := range change.Present {
		r.Index.Add(r.Table.Key(id.OnPages(r.Rule.PagePlace(), min(1, r.Rule.Pages()))[0]))
	}
	if change.Inserts && change.Suspected {
		r.Index.Distrust()
	} else if change.Inserts {
		r.Index.MarkIncomplete()
	}
}
