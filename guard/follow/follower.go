// Package follow reads a database's log, so that no cached row outlives a change to
// it. Every change is either dealt with or made up for: where the log has a gap, the
// rule is swept and its index is rebuilt.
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
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/queue"
)

const (
	// leadInterval is the time between two claims of the lead, which save the position.
	leadInterval = 250 * time.Millisecond
	// serverInterval is the time between checks that the server and its tables are
	// still as the stream knows them.
	serverInterval = 3 * time.Second
	// openTimeout bounds the opening of a stream.
	openTimeout = 5 * time.Second
	// refusedDelay is the pause before a log that could never be followed is tried again.
	refusedDelay = time.Minute
	// minConns leaves loads and background work a connection each.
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
	// state is how far the indexes have come, and applied how far the deletes.
	state, applied state
	// stuckSince is when, in Unix nanoseconds, Redis began to refuse the deletes, or 0.
	stuckSince atomic.Int64
	// failure is nil unless the last try to follow has failed.
	failure atomic.Pointer[error]
	// wantedSince is when, in Unix nanoseconds, a log that should open first failed to, or 0.
	wantedSince atomic.Int64

	ctx     context.Context
	stop    context.CancelFunc
	running panics.Group

	// These belong to run, once that has started.
	stream backend.Stream
	ticket *budget.Ticket // that of the stream's connection
	// resume is where the next stream starts with no change left out, or nil.
	resume backend.Position
	// pastResume is set once the stream has given a change after that, as within a transaction.
	pastResume bool
	// calms counts the times that the stream has been idle between two transactions.
	calms int
	// last is the position after the last event so far.
	last backend.Position
	// lastError is the text of the failure since which no stream has opened.
	lastError  string
	firstPause time.Duration
}

// New returns a Follower that stops when ctx ends.
func New(ctx context.Context, opts Options) *Follower {
	f := &Follower{opts: opts, byRule: map[*config.Rule]*invalidator{}, barriers: barriers{wanted: queue.NewSignal()}, resume: opts.Resume, firstPause: pause.Retry}
	f.state.reached, f.applied.reached = opts.Resume, opts.Resume
	f.ctx, f.stop = context.WithCancel(ctx)
	for _, rule := range opts.Rules {
		if rule.IsNew && rule.Index != nil && opts.Resume != nil {
			rule.Index.MarkIncomplete()
		}
		l := f.leadOf(rule.Config.DB)
		v := &invalidator{rule: rule, lead: l, budget: opts.Budget, log: opts.Log.With("rule", rule.Config.Name)}
		if v.isStrong() {
			v.coverage.deletions = &deletions{seed: maphash.MakeSeed()}
		}
		f.rules, l.rules, f.byRule[rule.Config] = append(f.rules, v), append(l.rules, v), v
	}
	return f
}

func (f *Follower) leadOf(db int) *lead {
	if i := slices.IndexFunc(f.leads, func(l *lead) bool { return l.id.DB == db }); i >= 0 {
		return f.leads[i]
	}
	f.leads = append(f.leads, &lead{opts: &f.opts, id: backend.LeadID{DB: db, Log: f.opts.Name}})
	return f.leads[len(f.leads)-1]
}

// Open may be called before Start, to open the log at once, so that an index built
// next can rely on it, and a first start's sweep is owed before any read. If it fails, the
// Follower tries again once it is started.
func (f *Follower) Open() error {
	f.firstPause = 0
	err := f.open()
	if err != nil {
		f.firstPause = f.noteFailure(err)
	} else if errors.Is(f.claimLeads(), errRewind) {
		f.closeStream()
	}
	return err
}

// Start runs the Follower.
func (f *Follower) Start() {
	f.running.Keep(f.ctx, f.runBarriers)
	f.running.Keep(f.ctx, func(context.Context) { f.run() })
}

// Close hands over the leads, and ends the indexes' reliance on this Follower. It returns
// the position up to which they have had every change, or nil.
func (f *Follower) Close() backend.Position {
	f.stop()
	f.running.Wait()
	for _, rule := range f.opts.Rules {
		if rule.Index != nil {
			rule.Index.SetInsertsLogged(false)
		}
	}
	return f.resume
}

// run follows one stream after another.
func (f *Follower) run() {
	pause.For(f.ctx, f.firstPause)
	for f.ctx.Err() == nil {
		err := panics.AsError(f.followStream)
		if errors.Is(err, backend.ErrGap) {
			f.giveUpPosition(err)
		}
		if errors.Is(err, backend.ErrOutdated) {
			f.claimBeforeReopening()
		}
		if err != nil && !errors.Is(err, errRewind) && !errors.Is(err, backend.ErrOutdated) && f.ctx.Err() == nil {
			pause.For(f.ctx, f.noteFailure(err))
		}
	}
	if f.stream != nil {
		f.closeStream()
	}
	f.invalidate(context.Background())
	inParallel(f.leads, func(_ int, l *lead) { l.resign(f.resume) })
}

// claimBeforeReopening saves the position. The next stream may watch other tables, and its lead
// then goes on from here.
func (f *Follower) claimBeforeReopening() {
	if f.resume != nil {
		_ = f.claimLeads() // any rewind is in resume
	}
}

// followStream returns when the stream ends, and closes it.
func (f *Follower) followStream() error {
	if f.stream == nil {
		if err := f.open(); err != nil {
			return err
		}
	}
	defer f.closeStream()
	leads := time.NewTicker(leadInterval)
	defer leads.Stop()
	events, moved := f.stream.Events(), make(chan error, 1)
	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	stream := f.stream
	f.running.Keep(ctx, func(ctx context.Context) { moved <- f.watchServer(ctx, stream) })

	err := f.claimLeads()
	for err == nil {
		select {
		case event, ok := <-events:
			if !ok {
				return f.stream.Err()
			}
			if !panics.Contain(func() { f.apply(event, len(events) == 0) }) {
				f.skip(event)
			}
		case <-leads.C:
			err = f.claimLeads()
		case err = <-moved:
		case <-f.ctx.Done():
			return nil
		}
	}
	return err
}

// open starts a stream at resume. If the log has a gap there, it starts at the end,
// and everything that depended on the log is given up.
func (f *Follower) open() error {
	if f.opts.Budget.MaxConns() < minConns {
		return &backend.FeedError{Reason: "the binlog needs a connection of its own", Fix: fmt.Sprintf("raise mysql.max_conns to %d", minConns)}
	}
	ctx, cancel := context.WithTimeout(f.ctx, openTimeout)
	defer cancel()
	ticket, err := f.opts.Budget.Admit(ctx, budget.ForLoad)
	if err != nil {
		return err
	}
	configs := make([]config.Rule, len(f.opts.Rules))
	for i, rule := range f.opts.Rules {
		configs[i] = *rule.Config
	}
	var stream backend.Stream
	follow := func() (err error) {
		stream, err = f.opts.Source.Follow(ctx, ticket, configs, f.resume)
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
	afterGap := f.resume == nil
	f.stream, f.ticket, f.resume = stream, ticket, stream.Start()
	f.last, f.pastResume = f.resume, false
	for i, rule := range f.opts.Rules {
		shown := stream.Coverage(i)
		differs := f.rules[i].opened(f.resume, afterGap, shown)
		if rule.Index == nil {
			continue
		}
		if afterGap || differs {
			rule.Index.MarkIncomplete()
		}
		rule.Index.SetInsertsLogged(shown.HasInserts)
	}
	for _, l := range f.leads {
		l.identify()
	}
	if afterGap || f.lastError != "" {
		f.opts.Log.LogAttrs(f.ctx, slog.LevelInfo, "following the binlog", f.resume.Attrs()...)
	}
	f.lastError = ""
	f.failure.Store(nil)
	f.state.opened(f.resume, afterGap)
	f.applied.opened(f.resume, afterGap)
}

func (f *Follower) closeStream() {
	f.stream.Close()
	f.ticket.Release()
	f.stream, f.ticket = nil, nil
	f.state.closed()
	f.applied.closed()
}

// giveUpPosition is for when the changes since resume cannot be had.
func (f *Follower) giveUpPosition(why error) {
	f.resume = nil
	for _, rule := range f.opts.Rules {
		rule.Sweeper.Request(why.Error())
	}
}

// noteFailure logs a failure unless it is no news, and returns how long to wait
// before the next try.
func (f *Follower) noteFailure(err error) time.Duration {
	previous := f.lastError
	f.lastError = err.Error()
	refusal, refused := errors.AsType[*backend.FeedError](err)
	if !f.HasPosition() && (!refused || f.wasFollowed()) {
		f.wantedSince.CompareAndSwap(0, time.Now().UnixNano())
	} else {
		f.wantedSince.Store(0)
	}
	f.failure.Store(&err)
	if !refused {
		if previous == "" {
			f.opts.Log.Warn("lost the binlog; trying again", "error", err.Error())
		}
		return pause.Retry
	}
	if previous != f.lastError {
		f.opts.Log.Warn("not following the binlog", "reason", refusal.Reason, "fix", refusal.Fix)
	}
	if !f.HasPosition() && f.wantedSince.Load() == 0 {
		return refusedDelay
	}
	return pause.Retry
}

// wasFollowed reports whether the application may rely on the log, because an instance has
// followed it before. That is assumed if Redis does not say.
func (f *Follower) wasFollowed() bool {
	ctx, cancel := context.WithTimeout(f.ctx, f.opts.CacheTimeout)
	defer cancel()
	var was atomic.Bool
	inParallel(f.leads, func(_ int, l *lead) {
		if known, err := f.opts.Elector.WasFollowed(ctx, l.id.DB, l.id.Log); known || err != nil {
			was.Store(true)
		}
	})
	return was.Load()
}

// apply feeds an event to the indexes and the invalidators. Invalidations merge until the
// stream is idle. The indexes come before the state, on which CatchUp relies.
func (f *Follower) apply(event backend.Event, idle bool) {
	for _, change := range event.Changes {
		f.opts.Rules[change.Rule].feedIndex(change)
		f.rules[change.Rule].note(change, f.calms)
		f.pastResume = true
	}
	if event.Resumable {
		f.resume, f.pastResume = event.Reached, false
	}
	if event.Resumable && idle {
		f.calms++
	}
	f.state.advance(event.Reached)
	f.last = event.Reached
	if idle || slices.ContainsFunc(event.Changes, func(c backend.Change) bool { return f.rules[c.Rule].isFull() }) {
		f.flush()
	}
}

func (f *Follower) flush() {
	f.invalidate(f.ctx)
	f.applied.advance(f.last)
}

// invalidate deletes the keys that have changed, for all rules in the same round trip.
func (f *Follower) invalidate(ctx context.Context) {
	var busy []*invalidator
	for _, v := range f.rules {
		if v.hasWork() {
			busy = append(busy, v)
		}
	}
	inParallel(busy, func(_ int, v *invalidator) { v.invalidate(ctx, f.last) })
}

func inParallel[T *lead | *invalidator](all []T, do func(int, T)) {
	var running panics.Group
	for i, one := range all {
		running.Go(func() { do(i, one) })
	}
	running.Wait()
}

// skip makes up for an event that could not be applied. Reading it again would not help.
func (f *Follower) skip(event backend.Event) {
	event.Changes = nil
	for i := range f.opts.Rules {
		event.Changes = append(event.Changes, backend.Change{Rule: i, Unmapped: "an event that cannot be applied", Inserts: true})
	}
	f.apply(event, false)
}

func (r *Rule) feedIndex(change backend.Change) {
	if r.Index == nil {
		return
	}
	for _, id := range change.Present {
		r.Index.Add(r.Key(id.OnPages(r.Config.PagePlace(), min(1, r.Config.Pages()))[0]))
	}
	if change.Inserts && change.Suspected {
		r.Index.Distrust()
	} else if change.Inserts {
		r.Index.MarkIncomplete()
	}
}

// claimLeads claims each lead. It fails with errRewind if this stream has passed a
// change that the last leader had not dealt with. That includes the start of the transaction
// that it is reading:
//
//	A: leads, and stops in the middle of a large transaction
//	B: takes over, with the same saved position as its own
//	B: goes on from where it is, and the rows in between stay old
func (f *Follower) claimLeads() (err error) {
	f.flush()
	at, positions := f.resume, make([]backend.Position, len(f.leads))
	inParallel(f.leads, func(i int, l *lead) { positions[i] = l.claim(f.ctx, at) })
	for _, from := range positions {
		if from != nil && (from.Before(f.resume) || (f.pastResume && !f.resume.Before(from))) {
			f.resume, err = from, errRewind
		}
	}
	if slices.ContainsFunc(f.leads, (*lead).isStuck) {
		f.stuckSince.CompareAndSwap(0, time.Now().UnixNano())
	} else {
		f.stuckSince.Store(0)
	}
	return err
}
