package guard

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/config"
)

const (
	// bindTimeout bounds one attempt to read a rule's schema.
	bindTimeout = 5 * time.Second
	// backgroundTimeout bounds a step such as one page of a scan, its wait for
	// the budget included.
	backgroundTimeout = time.Minute
	// retryDelay is the pause before background work is tried again.
	retryDelay = 500 * time.Millisecond
	// logInterval is the least time between two lines about a rule's failures.
	logInterval = 10 * time.Second
)

// A Rule guards the keys of one pattern.
type Rule struct {
	guard   *Guard
	config  config.Rule
	metrics ruleMetrics
	log     *slog.Logger
	hot     hotKeys
	// These limit log lines, and fresh looks at the schema.
	failures, audits, rechecks, editLog rate.Sometimes
	ctx                                 context.Context // ends the rule's workers
	stop                                context.CancelFunc

	// retired is set once a reload has replaced the rule.
	retired atomic.Bool
	// bound is nil until the database has described the table.
	bound     atomic.Pointer[binding]
	loader    *loader
	auditor   *auditor
	echoes    *echoes
	retractor *retractor
	edits     *editWatcher
	// Each of these is nil unless the rule asks for it.
	index     *index
	refresher *refresher
	drainer   *drainer
	warmer    *warmer
	local     *local

	ready     chan struct{}
	markReady func()
}

func newRule(g *Guard, cfg config.Rule) *Rule {
	r := &Rule{
		guard: g, config: cfg,
		metrics:  g.metrics.forRule(cfg.Name),
		log:      g.log.With("rule", cfg.Name),
		failures: rate.Sometimes{Interval: logInterval},
		audits:   rate.Sometimes{Interval: logInterval},
		editLog:  rate.Sometimes{Interval: hintInterval},
		rechecks: rate.Sometimes{Interval: time.Second},
		hot:      hotKeys{counts: map[string]int{}},
		ready:    make(chan struct{}),
	}
	r.markReady = sync.OnceFunc(func() { close(r.ready) })
	r.ctx, r.stop = context.WithCancel(g.ctx)
	r.loader, r.auditor, r.echoes = newLoader(r), newAuditor(r), newEchoes()
	r.retractor, r.edits = newRetractor(r), newEditWatcher(r)
	if cfg.Index.Enabled {
		r.index = newIndex(r)
	}
	if r.freshness().Refreshed {
		r.refresher = newRefresher(r)
	}
	if cfg.Write == config.WriteBehind {
		r.drainer = newDrainer(r)
	}
	if cfg.Warm != "" {
		r.warmer = newWarmer(r)
	}
	if cfg.Local.MaxBytes > 0 {
		r.local = newLocal(r)
	}
	return r
}

// Name returns the rule's name.
func (r *Rule) Name() string { return r.config.Name }

// Config returns the rule's settings. The caller must not change them.
func (r *Rule) Config() *config.Rule { return &r.config }

// DB returns the Redis database of the rule's keys.
func (r *Rule) DB() int { return r.config.DB }

// Hit records that Redis gave reader a value for one of the rule's keys.
func (r *Rule) Hit(key, value []byte, reader Reader) {
	if r.local != nil {
		r.local.noteHit(key, value, reader)
	}
	r.auditor.noteHit(key, value)
	r.served(key, Hit)
}

// WatchedHit records a hit under WATCH. A refresh would abort the transaction.
func (r *Rule) WatchedHit() { r.metrics.reads[Hit].Inc() }

// LocalHit records that a value from Local was served.
func (r *Rule) LocalHit(key []byte) { r.served(key, Local) }

func (r *Rule) served(key []byte, outcome Outcome) {
	r.metrics.reads[outcome].Inc()
	r.hot.note(key)
	if r.refresher != nil {
		r.refresher.noteHit(key)
	}
}

// bind reads the rule's schema, and checks it against the other rules.
func (r *Rule) bind(rules []*Rule) error {
	ctx, cancel := context.WithTimeout(r.ctx, bindTimeout)
	defer cancel()
	t, err := r.admit(ctx, forSchema)
	if err != nil {
		return err
	}
	defer t.release()
	source, err := r.guard.db.Bind(ctx, t, r.config)
	if err != nil {
		return err
	}
	if err := checkOverlap(r, source.Shape(), rules); err != nil {
		return err
	}
	r.bound.Store(r.newBinding(source))
	return nil
}

// start runs the rule's workers, once it is bound.
func (r *Rule) start() {
	ctx, workers := r.ctx, &r.guard.workers
	workers.Go(func() { r.retractor.run(ctx) })
	workers.Go(func() {
		defer r.markReady()
		for r.bound.Load() == nil {
			r.markReady()
			if !sleep(ctx, retryDelay) {
				return
			}
			if err := r.bind(r.guard.Rules()); err != nil {
				r.report("cannot read the schema", err)
			}
		}
		r.loader.start(ctx, workers)
		workers.Go(func() { r.auditor.run(ctx) })
		workers.Go(func() { r.edits.run(ctx) })
		if r.refresher != nil {
			r.refresher.start(ctx, workers)
		}
		if r.drainer != nil {
			workers.Go(func() { r.drainer.run(ctx) })
			workers.Go(func() { r.drainer.watchPolicy(ctx) })
		}
		built := make(chan struct{})
		if r.index != nil {
			workers.Go(func() { r.index.run(ctx, workers, sync.OnceFunc(func() { close(built) })) })
		} else {
			close(built)
		}
		if r.warmer != nil {
			r.warmer.warmUp(ctx)
			workers.Go(func() { r.warmer.run(ctx) })
		}
		<-built
	})
}

// background runs work on one connection's worth of the background budget.
func (r *Rule) background(ctx context.Context, p purpose, work func(context.Context, *ticket) error) error {
	ctx, cancel := context.WithTimeout(ctx, backgroundTimeout)
	defer cancel()
	t, err := r.admit(ctx, p)
	if err != nil {
		return err
	}
	defer t.release()
	return work(ctx, t)
}

// Matches reports whether key belongs to the rule. While the column types are
// unknown, every key of the pattern does.
func (r *Rule) Matches(key []byte) bool {
	var buf [config.MaxPlaceholders][]byte
	parts, ok := r.config.Key.Split(key, buf[:0])
	if !ok || bytes.HasPrefix(key, []byte(config.ReservedPrefix)) {
		return false
	}
	if b := r.bound.Load(); b != nil {
		for i, part := range parts {
			if !b.Shape.Keys[i].Canonical(part) {
				return false
			}
		}
	}
	return true
}

func (r *Rule) parse(b *binding, key string) backend.ID { return ParseID(&r.config, b.Shape, key) }

// ParseID returns the ID in a key, or nil if no row of the rule can have that key.
func ParseID(rule *config.Rule, shape backend.Shape, key string) backend.ID {
	parts, ok := rule.Key.Split([]byte(key), nil)
	if !ok || strings.HasPrefix(key, config.ReservedPrefix) {
		return nil
	}
	id := make(backend.ID, len(parts))
	for i, part := range parts {
		column := &shape.Keys[i]
		id[i] = string(part)
		if !column.Canonical(part) || !column.Holds(id[i]) || !passes(rule.IDs[rule.Key.Names()[i]], id[i]) {
			return nil
		}
	}
	return id
}

func passes(check config.IDCheck, value string) bool {
	return (check.Min == "" || backend.CompareIntegers(value, check.Min) >= 0) &&
		(check.Max == "" || backend.CompareIntegers(value, check.Max) <= 0) &&
		(check.Pattern == nil || check.Pattern.MatchString(value))
}

// redisTimeout bounds a call to Redis, and leaves the miss time for its load.
func (r *Rule) redisTimeout() time.Duration { return r.guard.timeout / 2 }

// report logs a failure, unless another was logged just now.
func (r *Rule) report(what string, err error) {
	if !errors.Is(r.ctx.Err(), context.Canceled) {
		r.failures.Do(func() { r.log.Warn(what, "error", err) })
	}
}

// sleep waits for d, and reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
