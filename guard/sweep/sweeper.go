// Package sweep corrects a rule's keys after any of its rows may have changed. It
// deletes only cached rows that are wrong. Right values stay, so a sweep causes no
// avalanche, and so does the application's own data under keys that happen to match.
//
// While a sweep is owed, a key that is read is compared first. So no reader waits for the
// scan of Redis to reach it.
package sweep

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/compare"
	"levee/guard/failure"
	"levee/guard/pause"
	"levee/guard/queue"
)

const (
	// reportInterval is the time between two looks at the record in Redis, and aliveTime
	// how long a dead instance keeps its sweep.
	reportInterval, aliveTime = 500 * time.Millisecond, 3 * time.Second
	// More requests than this in a minute earn a warning.
	usualRequests = 20
	// A sweep is followed by a rest of this many times its length, up to maxRest.
	restsPerSweep, maxRest = 3, time.Minute
)

// A Recorder keeps the count of requests that all instances share, and picks who sweeps.
type Recorder interface {
	Sweeps(ctx context.Context, rule backend.RuleID, report backend.SweepReport) (backend.SweepRecord, error)
}

// A Cache has the keys. Where a method takes a backlog, it leaves out the keys that
// have a write waiting there.
type Cache interface {
	Recorder
	// ScanLeases visits the keys that may have a lease or a cached absence.
	ScanLeases(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error
	// Release ends those, and leaves the values.
	Release(ctx context.Context, db int, keys []string) error
	// ScanKeys visits the keys of any type, and Values reads those that hold a string.
	ScanKeys(ctx context.Context, db int, prefix string, visit backend.VisitKeys) error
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

// A Turn lets one of the Sweepers that share it sweep at a time.
type Turn chan struct{}

// NewTurn returns a Turn that nobody has.
func NewTurn() Turn { return make(Turn, 1) }

// Options are what a Sweeper works with.
type Options struct {
	Rule *config.Rule
	ID   backend.RuleID
	// Servers and CatchesUp give what backend.SweepReport has under those names.
	Servers   func(context.Context) string
	CatchesUp func() bool
	// Backlog is as in backend.Freshness.
	Backlog string
	Cache   Cache
	Table   Table
	Budget  *budget.Account
	Turn    Turn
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
	doubt     atomic.Pointer[doubt]
	toCompare *queue.Queue[*comparison]
	// changed has the record looked at now, and assigned has a sweep begun.
	changed, assigned queue.Signal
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
	// lastServers and wasOff are as in backend.SweepReport.
	lastServers string
	wasOff      bool
	// met is what the last sweep of this instance has met, until the record has that.
	met int
}

// New returns a Sweeper that trusts no key until it has seen the record.
func New(opts Options) *Sweeper {
	s := &Sweeper{
		opts: opts, toCompare: queue.New[*comparison](maxComparisons),
		changed: queue.NewSignal(), assigned: queue.NewSignal(),
		requestLog: rate.Sometimes{Interval: failure.LogInterval},
		usualRate:  rate.NewLimiter(rate.Every(time.Minute/usualRequests), usualRequests),
		oftenLog:   rate.Sometimes{Interval: failure.AdviceInterval},
		sparedLog:  rate.Sometimes{Interval: failure.AdviceInterval},
	}
	s.doubt.Store(newDoubt())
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
	s.doubt.Store(newDoubt())
	s.opts.Metrics.Owed.Set(1)
	s.changed.Send()
}

// RequestInBackground asks for a sweep during which keys are read as usual. It is for a
// change that may have happened, and probably has not.
func (s *Sweeper) RequestInBackground(reason string) {
	s.logRequest(reason)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.wantsBackground {
		s.wantsBackground = true
		s.changed.Send()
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
	tried := make(chan struct{})
	markTried := sync.OnceFunc(func() {
		close(tried)
		started()
	})
	workers.Keep(ctx, func(ctx context.Context) { s.keepReporting(ctx, markTried) })
	workers.Keep(ctx, s.runSweeps)
	// The record mostly shows that no sweep is owed, and a comparison may delete a client's value.
	select {
	case <-tried:
	case <-time.After(s.opts.Patience / 4):
	}
	workers.Keep(ctx, s.runComparisons)
}

func (s *Sweeper) keepReporting(ctx context.Context, started func()) {
	defer started()
	for ctx.Err() == nil {
		if err := s.report(ctx); err != nil && ctx.Err() == nil {
			s.opts.Report("cannot tell whether the rule's cached values need a sweep", err)
		}
		started()
		select {
		case <-s.changed:
		case <-time.After(reportInterval):
		case <-ctx.Done():
		}
	}
}

func (s *Sweeper) report(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.opts.CacheTimeout)
	defer cancel()
	report, requests := s.nextReport(s.opts.Servers(ctx))
	record, err := s.opts.Cache.Sweeps(ctx, s.opts.ID, report)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.wantsBackground = s.wantsBackground || report.Asks != backend.NoSweep
		return err
	}
	s.filed, s.lastServers, s.wasOff = requests, cmp.Or(report.Servers, s.lastServers), false
	s.adopt(record, report.Asks)
	return nil
}

// nextReport also returns the number of urgent requests that the report stands for.
func (s *Sweeper) nextReport(servers string) (report backend.SweepReport, requests int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	report = backend.SweepReport{
		Alive: aliveTime, Met: s.met, Servers: servers, LastServers: s.lastServers,
		First: !s.hasRecord, WasOff: s.wasOff, CatchesUp: s.opts.CatchesUp(),
	}
	if s.filed < s.requests {
		report.Asks = backend.UrgentSweep
	} else if s.wantsBackground {
		report.Asks = backend.BackgroundSweep
	}
	s.met, s.wantsBackground = 0, false
	return report, s.requests
}

// adopt takes the record as it is after a report that has asked so. It needs mu.
func (s *Sweeper) adopt(record backend.SweepRecord, asked backend.Urgency) {
	before, expected := s.record, s.record.Urgent
	if asked == backend.UrgentSweep && record.Asked == before.Asked+1 {
		expected = record.Asked
	}
	s.record, s.hasRecord = record, true
	if record.Break != "" {
		s.logRequest(record.Break)
	}
	switch isLost := record.Asked < before.Asked && asked != backend.UrgentSweep; {
	case isLost && before.Met < before.Urgent:
		s.requests++
		s.changed.Send()
	case record.Break != "", record.Urgent != expected && record.Met < record.Urgent:
		// The request may be about a key that this instance has compared already.
		s.doubt.Store(newDoubt())
	case isLost && before.Met < before.Asked:
		s.wantsBackground = true
	}
	if record.Mine {
		s.assigned.Send()
	}
	if s.isUrgent() {
		s.doubt.CompareAndSwap(nil, newDoubt())
		s.opts.Metrics.Owed.Set(1)
	} else if s.doubt.Load() != nil {
		s.opts.Ending()
		s.doubt.Store(nil)
		s.opts.Metrics.Owed.Set(0)
	}
}

// ReportOff tells the instances that serve a rule, now or later, that this one relays its
// writes without it. It has to be repeated every OffInterval.
func ReportOff(ctx context.Context, recorder Recorder, rule *config.Rule) error {
	_, err := recorder.Sweeps(ctx, backend.RuleID{DB: rule.DB, Name: rule.Name, Definition: backend.Off}, backend.SweepReport{Alive: aliveTime, CatchesUp: true})
	return err
}

// OffInterval is the time between two calls of ReportOff.
const OffInterval = aliveTime / 3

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

// meetRequests sweeps if that is still this instance's job once it has the turn.
func (s *Sweeper) meetRequests(ctx context.Context) (took time.Duration, err error) {
	select {
	case s.opts.Turn <- struct{}{}:
		defer func() { <-s.opts.Turn }()
	case <-ctx.Done():
		return 0, nil
	}
	s.mu.Lock()
	record, began := s.record, time.Now()
	s.mu.Unlock()
	if !record.Mine {
		return 0, nil
	}

	err = panics.AsError(func() error { return s.sweep(ctx) })
	if err == nil {
		s.opts.Metrics.Sweeps.Inc()
		s.mu.Lock()
		s.met = record.Asked
		s.mu.Unlock()
		s.changed.Send()
	}
	return max(1, time.Since(began)), err
}

func (s *Sweeper) sweep(ctx context.Context) error {
	p := newPass(s.opts)
	err := p.run(ctx)
	s.opts.Metrics.Invalidations.Add(float64(p.removed))
	if p.spared > 0 && p.format.Opaque() {
		s.sparedLog.Do(func() {
			s.opts.Log.Warn("a sweep left values that have no row, because they may be the application's own", "keys", p.spared, "example", p.lastSpared,
				"fix", "if they are cached rows, give each text placeholder a pattern under ids")
		})
	}
	return err
}
