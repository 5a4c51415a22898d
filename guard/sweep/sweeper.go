// Package sweep corrects a rule's keys after any of its rows may have changed. It
// deletes only cached rows that are wrong. Right values stay, so a sweep causes no
// avalanche, and so does the application's own data under keys that happen to match.
//
// While a sweep is owed, a key that is read is compared first. So no reader waits for the
// scan of Redis to reach it.
package sweep

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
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

// A Cache has the keys. Where a method takes a backlog, it leaves out the keys that
// have a write waiting there.
type Cache interface {
	// Sweeps keeps the count of requests that all instances share, and picks who sweeps.
	Sweeps(ctx context.Context, db int, rule string, report backend.SweepReport) (backend.SweepRecord, error)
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
	opts  Options
	shape string
	// doubt is nil while no sweep is owed.
	doubt     atomic.Pointer[doubt]
	toCompare *queue.Queue[*comparison]
	// changed has the record looked at now, and assigned has a sweep begun.
	changed, assigned queue.Signal
	// gaveUpAt is when a reader last waited for a comparison in vain, or nil.
	gaveUpAt                        atomic.Pointer[time.Time]
	usualRate                       *rate.Limiter
	requestLog, oftenLog, sparedLog rate.Sometimes

	mu sync.Mutex // guards the rest, and changes of doubt
	// requests counts this instance's, and filed those that the record is known to have.
	requests, filed int
	record          backend.SweepRecord
	hasRecord       bool
	// met is what the last sweep of this instance has met, until the record has that.
	met int
}

// New returns a Sweeper that trusts no key until it has seen the record.
func New(opts Options) *Sweeper {
	s := &Sweeper{
		opts: opts, shape: shapeOf(opts.Rule), toCompare: queue.New[*comparison](maxComparisons),
		changed: queue.NewSignal(), assigned: queue.NewSignal(),
		requestLog: rate.Sometimes{Interval: failure.LogInterval},
		usualRate:  rate.NewLimiter(rate.Every(time.Minute/usualRequests), usualRequests),
		oftenLog:   rate.Sometimes{Interval: failure.AdviceInterval},
		sparedLog:  rate.Sometimes{Interval: failure.AdviceInterval},
	}
	s.doubt.Store(newDoubt())
	return s
}

// shapeOf returns a digest of the settings that decide what a key's value is. One that was
// not strong may have let a client store anything.
func shapeOf(rule *config.Rule) string {
	value, zone := rule.Value, ""
	if value.Zone != nil {
		value.Zone, zone = nil, value.Zone.String()
	}
	text, _ := json.Marshal([]string{
		rule.Key.String(), rule.Database, rule.Table, strings.Join(rule.Columns, ","), rule.Query, rule.Where, rule.OrderBy, rule.Page,
		fmt.Sprint(rule.Type, rule.Many, rule.Limit, value, zone, rule.Consistency, rule.IgnoresCase()),
	})
	digest := sha256.Sum256(text)
	return fmt.Sprintf("%x", digest[:8])
}

// SameShape reports whether two versions of a rule give a key the same value.
func SameShape(a, b *config.Rule) bool { return shapeOf(a) == shapeOf(b) }

// Request asks for a sweep, and does not wait for it. No key is trusted when it returns.
func (s *Sweeper) Request(reason string) {
	s.requestLog.Do(func() { s.opts.Log.Info("sweeping the rule's cached values", "reason", reason) })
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

// IsOwed reports whether a request is known that has yet to be met.
func (s *Sweeper) IsOwed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.isOwed()
}

func (s *Sweeper) isOwed() bool { return s.filed < s.requests || s.record.Met < s.record.Asked }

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
	s.mu.Lock()
	requests := s.requests
	report := backend.SweepReport{Alive: aliveTime, Shape: s.shape, Asks: s.filed < requests, First: !s.hasRecord, Met: s.met}
	s.met = 0
	s.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, s.opts.CacheTimeout)
	defer cancel()
	record, err := s.opts.Cache.Sweeps(ctx, s.opts.Rule.DB, s.opts.Rule.Name, report)
	if err == nil {
		s.adopt(record, requests, report.Asks)
	}
	return err
}

// adopt takes the record as it is with so many of this instance's requests.
func (s *Sweeper) adopt(record backend.SweepRecord, filed int, hasAsked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, expected := s.record, s.record.Asked
	if hasAsked {
		expected++
	}
	s.record, s.hasRecord, s.filed = record, true, filed
	switch {
	case record.Asked < before.Asked && before.Met < before.Asked && !hasAsked:
		// Redis has lost the request.
		s.requests++
		s.changed.Send()
	case record.Asked != expected && record.Met < record.Asked:
		// Another instance has asked, perhaps about a key that this one has compared already.
		s.doubt.Store(newDoubt())
	}
	if record.Mine {
		s.assigned.Send()
	}
	if s.isOwed() {
		s.doubt.CompareAndSwap(nil, newDoubt())
		s.opts.Metrics.Owed.Set(1)
	} else if s.doubt.Load() != nil {
		s.opts.Ending()
		s.doubt.Store(nil)
		s.opts.Metrics.Owed.Set(0)
	}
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
