// Package sweep corrects a rule's keys after any of its rows may have changed. It
// deletes only cached rows that are wrong. Right values stay, so a sweep causes no
// avalanche. The application's own data stays too, under keys that happen to match.
//
// While an urgent sweep is owed, a key that is read is first verified: compared with its row. So no
// reader waits for the scan of Redis to reach it. Package coherence decides when a sweep is owed.
package sweep

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/guard/coherence"
	"levee/guard/failure"
	"levee/guard/miss"
	"levee/guard/queue"
	"levee/guard/tags"
	"levee/guard/worker"
)

const (
	// More requests than this in a minute earn a warning.
	usualRequests = 20
	// A sweep is followed by a rest of this many times its length, up to maxRest.
	restsPerSweep, maxRest = 3, time.Minute
)

// A Sweeper drives one coherence.Rule: it passes on requests, sweeps when the record assigns that to
// this instance, and verifies the keys that are read meanwhile.
type Sweeper struct {
	*worker.Env
	tags      *tags.Index
	parents   *tags.Parents
	heartbeat *Heartbeat
	scanner   *Scanner
	// state is guarded by the Heartbeat's mutex, as are changes of verified.
	state coherence.Rule
	// verified is nil while all keys are trusted. generation counts the times that verified has been emptied.
	verified   atomic.Pointer[verifiedKeys]
	generation atomic.Int64
	toVerify   *queue.Queue[*miss.Waiter]
	// assigned is the signal to start a sweep.
	assigned          queue.Signal
	isRunning, isOwed atomic.Bool
	// markTried closes tried, after the first try to read the record.
	tried     chan struct{}
	markTried func()
	// gaveUpAt is when a reader's wait for a comparison last timed out, or nil.
	gaveUpAt                        atomic.Pointer[time.Time]
	usualRate                       *rate.Limiter
	requestLog, oftenLog, sparedLog rate.Sometimes
}

// New returns a Sweeper that trusts no key until it has seen the record. It must become a member of the heartbeat.
func New(env *worker.Env, tags *tags.Index, parents *tags.Parents, heartbeat *Heartbeat, scanner *Scanner) *Sweeper {
	s := &Sweeper{
		Env: env, tags: tags, parents: parents, heartbeat: heartbeat, scanner: scanner, toVerify: queue.New[*miss.Waiter](maxWaiting),
		assigned: queue.NewSignal(), tried: make(chan struct{}),
		requestLog: rate.Sometimes{Interval: failure.LogInterval},
		usualRate:  rate.NewLimiter(rate.Every(time.Minute/usualRequests), usualRequests),
		oftenLog:   rate.Sometimes{Interval: failure.AdviceInterval},
		sparedLog:  rate.Sometimes{Interval: failure.AdviceInterval},
	}
	s.state.KeepsFirstValues = env.Rule.FilledByClient()
	s.markTried = sync.OnceFunc(func() { close(s.tried) })
	s.resetVerified()
	return s
}

// Heartbeat returns the Heartbeat that the Sweeper is a member of.
func (s *Sweeper) Heartbeat() *Heartbeat { return s.heartbeat }

// IsOwed reports whether an urgent sweep has been requested, and has not ended.
func (s *Sweeper) IsOwed() bool { return s.isOwed.Load() }

// Update gives the machine an input that concerns only this rule, and carries out the output.
func (s *Sweeper) Update(input func(*coherence.Rule)) {
	s.heartbeat.mu.Lock()
	defer s.heartbeat.mu.Unlock()
	input(&s.state)
	s.carryOut()
}

// carryOut acts on the Rule's Output. The caller holds the Heartbeat's mutex.
func (s *Sweeper) carryOut() {
	output := s.state.TakeOutput()
	if output.Reason != "" {
		s.requestLog.Do(func() { s.Log.Info("sweeping the rule's cached values", "reason", output.Reason) })
	}
	switch {
	case output.IsTrusted && s.IsVerifying():
		s.Local.InvalidateAll()
		s.verified.Store(nil)
	case !output.IsTrusted && (output.Reverify || !s.IsVerifying()):
		s.resetVerified()
	}
	s.isOwed.Store(output.IsOwed)
	if output.Adopt {
		s.tags.Readopt()
		s.parents.Readopt()
	}
	if output.Sweep {
		s.assigned.Send()
	}
	if output.Beat {
		s.heartbeat.hasNews.Send()
	}
}

// Request requests an urgent sweep, and does not wait for it. No key is trusted when it returns.
func (s *Sweeper) Request(reason string) {
	s.Update(func(r *coherence.Rule) { r.Request(backend.UrgentSweep, reason) })
	if !s.usualRate.Allow() {
		s.oftenLog.Do(func() {
			s.Log.Warn("the rule is swept so often that many of its hits cost a load", "reason", reason,
				"fix", "for a table that it reads, say in also_reads which keys a row reaches")
		})
	}
}

// Run returns once ctx has ended. The Table must be bound first. It calls started after
// the first try to read the record.
func (s *Sweeper) Run(ctx context.Context, started func()) {
	var workers panics.Group
	defer workers.Wait()
	s.isRunning.Store(true)
	defer s.isRunning.Store(false)
	s.heartbeat.hasNews.Send()
	workers.Keep(ctx, s.runSweeps)
	workers.Keep(ctx, s.runReviews)
	// A comparison may delete a client's value, and the record usually shows that none is needed.
	select {
	case <-s.tried:
	case <-time.After(s.maxWait() / 4):
	}
	workers.Keep(ctx, s.runVerifications)
	select {
	case <-s.tried:
	case <-ctx.Done():
	}
	started()
	<-ctx.Done()
}

func (s *Sweeper) runSweeps(ctx context.Context) {
	for s.assigned.Wait(ctx) {
		due := &sweep{ctx: ctx, sweeper: s, done: make(chan struct{})}
		s.scanner.due.Push(due)
		select {
		case <-due.done:
		case <-ctx.Done():
		}
		if ctx.Err() == nil && due.pass != nil {
			s.finish(due)
			pause.For(ctx, max(pause.Retry, min(restsPerSweep*time.Since(due.began), maxRest)))
		}
	}
}

func (s *Sweeper) finish(ended *sweep) {
	if p := ended.pass; p.spared > 0 {
		s.sparedLog.Do(func() {
			s.Log.Warn("a sweep left values that have no row, because they may be the application's own", "keys", p.spared, "example", p.lastSpared,
				"fix", "if they are cached rows, give each text placeholder a pattern under ids, and delete those that have no TTL")
		})
	}
	if ended.err != nil {
		s.Report("cannot sweep the rule's cached values; trying again", ended.err)
		return
	}
	s.Metrics.Sweeps.Inc()
	s.Update((*coherence.Rule).FinishSweep)
}
