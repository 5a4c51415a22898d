// Package sweep corrects a rule's keys after any of its rows may have changed. It
// deletes only cached rows that are wrong. Right values stay, so a sweep causes no
// avalanche, and so does the application's own data under keys that happen to match.
//
// While a sweep is owed, a key that is read is compared first. So no reader waits for the
// scan of Redis to reach it.
package sweep

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/compare"
	"levee/guard/failure"
	"levee/guard/queue"
)

const (
	// More requests than this in a minute earn a warning.
	usualRequests = 20
	// A sweep is followed by a rest of this many times its length, up to maxRest.
	restsPerSweep, maxRest = 3, time.Minute
)

// A Cache has the keys. Where a method takes a backlog, it leaves out the keys that
// have a write waiting there.
type Cache interface {
	// ScanCached visits the keys of any type, and those that have a lease or a cached absence.
	ScanCached(ctx context.Context, db int, prefix string, visit backend.VisitCached) error
	// Release ends leases and cached absences, and leaves the values.
	Release(ctx context.Context, db int, keys []string) error
	// Values reads those of the keys that hold the rule's type.
	Values(ctx context.Context, db int, backlog string, keys []string) ([]backend.CachedValue, error)
	// Recorded reports which of the values are on record as Levee's own fills.
	Recorded(ctx context.Context, db int, values []backend.CachedValue) ([]bool, error)
	// Remove deletes each key that still holds the value.
	Remove(ctx context.Context, db int, backlog string, values []backend.CachedValue) (removed []string, err error)
}

// A Table has the rows.
type Table interface {
	Shape() backend.Shape
	Format() compare.Format
	// ID returns nil for a key that no row can have.
	ID(key string) backend.ID
	Load(ctx context.Context, ticket backend.Budget, ids []backend.ID) ([]backend.Row, error)
	Exists(ctx context.Context, ticket backend.Budget, ids []backend.ID) ([]bool, error)
}

// Metrics count whole sweeps and the keys that they deleted, and show whether one is owed.
type Metrics struct {
	Sweeps, Invalidations prometheus.Counter
	Owed                  prometheus.Gauge
}

// Options are what a Sweeper works with.
type Options struct {
	Rule *config.Rule
	// Servers gives what backend.SweepReport has under that name.
	Servers func(context.Context) string
	// CatchesUp reports whether the log makes up for a time when no instance was running.
	CatchesUp func() bool
	// Backlog is as in backend.Freshness.
	Backlog string
	Cache   Cache
	Table   Table
	Budget  *budget.Account
	// Heartbeat has to have the Sweeper among its members.
	Heartbeat *Heartbeat
	Scanner   *Scanner
	// LeaseTime is the longest that a lease lasts, on any instance that shares the sweep.
	LeaseTime time.Duration
	// CacheTimeout bounds a call to Redis, and Patience a reader's wait for a comparison.
	CacheTimeout, Patience time.Duration
	// Emptied is told of keys that have lost their value, lease or cached absence.
	Emptied func(keys []string)
	// Ending is called just before keys are trusted again without a comparison.
	Ending  func()
	Metrics Metrics
	Log     *slog.Logger
	Report  failure.Report
}

// A Sweeper has one rule swept on request, by whichever instance. Requests merge, but a
// sweep meets only those that came before it began:
//
//	sweep: finds that a key is right
//	A:     changes every row, which asks for a sweep
//	sweep: ends, and takes that request for met
type Sweeper struct {
	opts Options
	// doubt is nil while no urgent sweep is owed.
	doubt atomic.Pointer[doubt]
	// doubts counts those that have begun.
	doubts    atomic.Int64
	toCompare *queue.Queue[*comparison]
	// assigned has a sweep begun.
	assigned  queue.Signal
	isRunning atomic.Bool
	// markTried closes tried, once there has been a try to read the record.
	tried     chan struct{}
	markTried func()
	// gaveUpAt is when a reader last waited for a comparison in vain, or nil.
	gaveUpAt                        atomic.Pointer[time.Time]
	usualRate                       *rate.Limiter
	requestLog, oftenLog, sparedLog rate.Sometimes

	mu sync.Mutex // guards the rest, and changes of doubt
	// requests counts this instance's urgent ones, and filed those that the record is known to
	// have. wantsBackground is set until it has one for a sweep in the background.
	requests, filed int
	wantsBackground bool
	record          backend.SweepRecord
	hasRecord       bool
	// lastServers is as in backend.SweepReport. wasOff is set if this instance has run without the rule.
	lastServers string
	wasOff      bool
	// met is what the last sweep of this instance has met, until the record has that.
	met int
}

// New returns a Sweeper that trusts no key until it has seen the record.
func New(opts Options) *Sweeper {
	s := &Sweeper{
		opts: opts, toCompare: queue.New[*comparison](maxComparisons),
		assigned: queue.NewSignal(), tried: make(chan struct{}),
		requestLog: rate.Sometimes{Interval: failure.LogInterval},
		usualRate:  rate.NewLimiter(rate.Every(time.Minute/usualRequests), usualRequests),
		oftenLog:   rate.Sometimes{Interval: failure.AdviceInterval},
		sparedLog:  rate.Sometimes{Interval: failure.AdviceInterval},
	}
	s.markTried = sync.OnceFunc(func() { close(s.tried) })
	s.beginDoubt()
	return s
}

// Request asks for a sweep, and does not wait for it. No key is trusted when it returns.
func (s *Sweeper) Request(reason string) {
	s.logRequest(reason)
	if !s.usualRate.Allow() {
		s.oftenLog.Do(func() {
			s.opts.Log.Warn("the rule is swept so often that many of its hits cost a load", "reason", reason,
				"fix", "for a table that it reads, say in also_reads which keys a row reaches")
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	s.beginDoubt()
	s.opts.Metrics.Owed.Set(1)
	s.opts.Heartbeat.hasNews.Send()
}

// RequestInBackground asks for a sweep during which keys are read as usual. It is for a
// change that may have happened, and probably has not.
func (s *Sweeper) RequestInBackground(reason string) {
	s.logRequest(reason)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.wantsBackground {
		s.wantsBackground = true
		s.opts.Heartbeat.hasNews.Send()
	}
}

func (s *Sweeper) logRequest(reason string) {
	s.requestLog.Do(func() { s.opts.Log.Info("sweeping the rule's cached values", "reason", reason) })
}

// NoteWasOff says, before Run, that this instance has relayed writes without the rule.
func (s *Sweeper) NoteWasOff() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wasOff = true
}

// IsOwed reports whether an urgent request has yet to be met, or any other to be recorded.
func (s *Sweeper) IsOwed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.isUrgent() || s.wantsBackground
}

func (s *Sweeper) isUrgent() bool { return s.filed < s.requests || s.record.Met < s.record.Urgent }

// Run needs the Table to be bound, and returns once ctx has ended. It calls started when
// it has first tried to read the record.
func (s *Sweeper) Run(ctx context.Context, started func()) {
	var workers panics.Group
	defer workers.Wait()
	s.isRunning.Store(true)
	defer s.isRunning.Store(false)
	s.opts.Heartbeat.hasNews.Send()
	workers.Keep(ctx, s.runSweeps)
	// The record mostly shows that no sweep is owed, and a comparison may delete a client's value.
	select {
	case <-s.tried:
	case <-time.After(s.opts.Patience / 4):
	}
	workers.Keep(ctx, s.runComparisons)
	select {
	case <-s.tried:
	case <-ctx.Done():
	}
	started()
	<-ctx.Done()
}

func (s *Sweeper) runSweeps(ctx context.Context) {
	for {
		select {
		case <-s.assigned:
		case <-ctx.Done():
			return
		}
		took, err := s.meetRequests(ctx)
		if err != nil && ctx.Err() == nil {
			s.opts.Report("cannot sweep the rule's cached values; trying again", err)
		}
		if took > 0 && !pause.For(ctx, max(pause.Retry, min(restsPerSweep*took, maxRest))) {
			return
		}
	}
}

// meetRequests sweeps if that is still this instance's job once the Scanner gets to it.
func (s *Sweeper) meetRequests(ctx context.Context) (took time.Duration, err error) {
	due := &sweep{ctx: ctx, sweeper: s, done: make(chan struct{})}
	s.opts.Scanner.due.Push(due)
	select {
	case <-due.done:
	case <-ctx.Done():
	}
	if ctx.Err() != nil || due.pass == nil {
		return 0, nil
	}
	s.notePass(due.pass)
	if due.err == nil {
		s.opts.Metrics.Sweeps.Inc()
		s.mu.Lock()
		s.met = due.asked
		s.mu.Unlock()
		s.opts.Heartbeat.hasNews.Send()
	}
	return max(1, time.Since(due.began)), due.err
}

// begin gives a sweep its pass, unless it is no longer this instance's.
func (s *Sweeper) begin(due *sweep) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.record.Mine {
		due.pass, due.asked, due.began = newPass(s.opts), s.record.Asked, time.Now()
	}
}

func (s *Sweeper) notePass(p *pass) {
	s.opts.Metrics.Invalidations.Add(float64(p.removed))
	if p.spared > 0 {
		s.sparedLog.Do(func() {
			s.opts.Log.Warn("a sweep left values that have no row, because they may be the application's own", "keys", p.spared, "example", p.lastSpared,
				"fix", "if they are cached rows, give each text placeholder a pattern under ids, and delete those that have no TTL")
		})
	}
}
