package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"levee/backend"
	"levee/config"
)

const (
	// leadInterval is the time between two claims of the lead, which save the position.
	leadInterval = 250 * time.Millisecond
	// serverInterval is the time between checks that the DSN still leads to the
	// server whose log is followed.
	serverInterval = 3 * time.Second
	// refusedDelay is the pause before a log that could not be followed is tried again.
	refusedDelay = time.Minute
	// maxCatchUp bounds a check's wait for the follower.
	maxCatchUp = 250 * time.Millisecond
	// minFollowerConns leaves loads and background work a connection each.
	minFollowerConns = 3
)

// errRewind ends a stream that has to start again, further back.
var errRewind = errors.New("taking over from an earlier position")

// A follower reads the database's log. On every instance it feeds the indexes.
// For each rule, the instance that has the lead also invalidates its keys.
type follower struct {
	guard   *Guard
	log     backend.Log
	leaders []*leader
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	// sweeping lets one rule sweep at a time.
	sweeping sync.Mutex

	// These belong to run.
	stream backend.Stream
	conn   *ticket
	// resume is where the next stream starts, with no change left out.
	resume  backend.Position
	lastErr string

	mu        sync.Mutex // guards the rest
	following bool
	reached   backend.Position
	advanced  chan struct{} // closed when reached changes; nil if nobody waits
	// caughtUp is the last time at which the follower is known to have had
	// every change so far.
	caughtUp time.Time
}

func newFollower(g *Guard, log backend.Log, rules []*Rule) *follower {
	f := &follower{guard: g, log: log}
	f.ctx, f.stop = context.WithCancel(g.ctx)
	for _, r := range rules {
		f.leaders = append(f.leaders, newLeader(r, f))
	}
	return f
}

// start runs the follower after a pause.
func (f *follower) start(pause time.Duration) {
	f.running.Go(func() { f.run(pause) })
	for _, l := range f.leaders {
		f.running.Go(func() { l.runSweeps(f.ctx) })
	}
	f.guard.workers.Go(f.running.Wait)
}

// close hands over the leads, and ends the indexes' reliance on this follower.
func (f *follower) close() {
	f.stop()
	f.running.Wait()
	for _, l := range f.leaders {
		if l.index != nil {
			l.index.complete.Store(false)
		}
	}
}

// open starts a stream at resume. If the log has a gap there, it starts at the
// end, and everything that depended on the log is given up.
func (f *follower) open() error {
	g := f.guard
	if cap(g.budget.all.conns) < minFollowerConns {
		return &backend.LogError{Reason: "the binlog needs a connection of its own", Fix: fmt.Sprintf("raise mysql.max_conns to %d", minFollowerConns)}
	}
	ctx, cancel := context.WithTimeout(f.ctx, bindTimeout)
	defer cancel()
	t, err := g.budget.admit(ctx, forLoad, g.metrics.binlogStatements)
	if err != nil {
		return err
	}
	var rules []config.Rule
	for _, r := range f.leaders {
		rules = append(rules, r.config)
	}
	unbroken := f.resume != backend.Position{}
	if f.stream, err = f.log.Follow(ctx, t, rules, f.resume); errors.Is(err, backend.ErrGap) {
		f.giveUp(err)
		unbroken = false
		f.stream, err = f.log.Follow(ctx, t, rules, f.resume)
	}
	if err != nil {
		t.release()
		return err
	}
	f.conn, f.resume = t, f.stream.Start()
	for i, r := range f.leaders {
		if r.index != nil {
			if !unbroken {
				r.index.doubt()
			}
			r.index.complete.Store(f.stream.Complete(i))
		}
	}
	if !unbroken || f.lastErr != "" {
		g.log.Info("following the binlog", "file", f.resume.File, "position", f.resume.Offset)
	}
	f.lastErr = ""
	f.advance(true, backend.Event{Reached: f.resume}, !unbroken)
	return nil
}

// giveUp forgets the position, when changes since then cannot be had.
func (f *follower) giveUp(why error) {
	f.resume = backend.Position{}
	for _, l := range f.leaders {
		l.unmap(why.Error())
	}
}

func (f *follower) run(pause time.Duration) {
	ctx := f.ctx
	for sleep(ctx, pause); ctx.Err() == nil; {
		var err error
		if f.stream == nil {
			err = f.open()
		}
		if err == nil {
			err = f.follow(ctx)
			f.stream.Close()
			f.conn.release()
			f.stream = nil
			f.advance(false, backend.Event{}, false)
		}
		if errors.Is(err, backend.ErrGap) {
			f.giveUp(err)
		}
		if err != nil && !errors.Is(err, errRewind) && ctx.Err() == nil {
			sleep(ctx, f.complain(err))
		}
	}
	if f.stream != nil {
		f.stream.Close()
		f.conn.release()
	}
	for _, l := range f.leaders {
		l.resign(f.resume)
	}
}

// complain logs a failure unless it is the same as the last, and returns how
// long to wait before the next try.
func (f *follower) complain(err error) time.Duration {
	refusal, refused := errors.AsType[*backend.LogError](err)
	switch {
	case refused && f.lastErr != err.Error():
		f.guard.log.Warn("not following the binlog", "reason", refusal.Reason, "fix", refusal.Fix)
	case !refused && f.lastErr == "":
		f.guard.log.Warn("lost the binlog; trying again", "error", err.Error())
	}
	if refused && refusal.Unlogged {
		f.resume = backend.Position{}
		for _, l := range f.leaders {
			l.blind = true
		}
	}
	if f.lastErr = err.Error(); refused && f.reached == (backend.Position{}) {
		return refusedDelay
	}
	return retryDelay
}

func (f *follower) follow(ctx context.Context) error {
	leads, servers := time.NewTicker(leadInterval), time.NewTicker(serverInterval)
	defer leads.Stop()
	defer servers.Stop()
	moved, events := make(chan struct{}, 1), f.stream.Events()
	err := f.lead(ctx)
	for err == nil {
		select {
		case event, ok := <-events:
			if !ok {
				return f.stream.Err()
			}
			f.apply(ctx, event, len(events) == 0)
		case <-leads.C:
			err = f.lead(ctx)
		case <-servers.C:
			server := f.resume.Server
			f.guard.workers.Go(func() { f.checkServer(ctx, server, moved) })
		case <-moved:
			return errors.New("mysql.dsn leads to another server")
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (f *follower) checkServer(ctx context.Context, server string, moved chan<- struct{}) {
	if end, err := f.end(ctx); err == nil && end.Server != server {
		signal(moved)
	}
}

func (f *follower) end(ctx context.Context) (backend.Position, error) {
	ctx, cancel := context.WithTimeout(ctx, serverInterval)
	defer cancel()
	t, err := f.guard.budget.admit(ctx, forCheck, f.guard.metrics.binlogStatements)
	if err != nil {
		return backend.Position{}, err
	}
	defer t.release()
	return f.log.End(ctx, t)
}

// apply feeds an event to the indexes and the leaders. Invalidations merge
// until the stream is idle.
func (f *follower) apply(ctx context.Context, event backend.Event, idle bool) {
	for _, change := range event.Changes {
		l := f.leaders[change.Rule]
		if l.index != nil {
			for _, id := range change.Present {
				l.index.filter.Add([]byte(l.keyOf(id)))
			}
			if change.Inserts {
				l.index.doubt()
			}
		}
		l.note(change)
	}
	if event.Resumable {
		f.resume = event.Reached
	}
	f.advance(true, event, false)
	for _, l := range f.leaders {
		if idle || len(l.keys) >= maxInvalidations {
			l.flush(ctx)
		}
	}
}

// lead claims each rule's lead, and fails with errRewind if one that it gains
// is behind this stream.
func (f *follower) lead(ctx context.Context) error {
	start := f.resume
	for _, l := range f.leaders {
		if from := l.claim(ctx, f.resume); from.Before(start) {
			start = from
		}
	}
	if start == f.resume {
		return nil
	}
	f.resume = start
	return errRewind
}

// advance publishes the follower's state. reached goes back only on a restart.
func (f *follower) advance(following bool, event backend.Event, restart bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.following = following; following && (restart || f.reached.Before(event.Reached)) {
		f.reached = event.Reached
	}
	if at := cmp.Or(event.Time, time.Now()); following {
		f.caughtUp = at
	}
	if f.advanced != nil {
		close(f.advanced)
		f.advanced = nil
	}
}

// state reports whether the log is followed, and how far behind at most.
func (f *follower) state() (following bool, lag time.Duration) {
	if f == nil {
		return false, 0
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.caughtUp.IsZero() {
		return false, 0
	}
	// Events bear whole seconds, and an idle log sends one each second.
	return f.following, max(0, time.Since(f.caughtUp)-2*time.Second)
}

// catchUp reports whether the indexes have had every change that was visible
// when it was called. That costs one statement.
func (f *follower) catchUp(ctx context.Context, t *ticket) bool {
	end, err := f.log.End(ctx, t)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, min(maxCatchUp, f.guard.timeout/4))
	defer cancel()
	for {
		f.mu.Lock()
		if same := f.following && f.reached.Server == end.Server; !same || !f.reached.Before(end) {
			f.mu.Unlock()
			return same
		}
		if f.advanced == nil {
			f.advanced = make(chan struct{})
		}
		advanced := f.advanced
		f.mu.Unlock()
		select {
		case <-advanced:
		case <-ctx.Done():
			return false
		}
	}
}
