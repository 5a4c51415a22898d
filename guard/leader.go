package guard

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
)

const (
	// leadTime is how long a dead leader keeps the others waiting.
	leadTime = 2 * time.Second
	// maxInvalidations is how many keys wait before they are deleted together.
	maxInvalidations = 1024
)

// progress is how far a rule's keys have been invalidated. It is saved in Redis.
type progress struct {
	Position backend.Position `json:"position"`
	// Sweep is set if the keys have still to be swept.
	Sweep bool `json:"sweep"`
}

// A leader invalidates one rule's keys, while this instance has the lead. The
// saved position never passes a change that is not dealt with, so whoever takes
// over starts there.
type leader struct {
	*Rule
	follower *follower
	// These belong to the follower's goroutine.
	leads bool
	keys  []string
	// blind is set if the server has run without a log since the last claim.
	blind bool
	// saved is what Redis last held, and known the last of that which was not empty.
	saved, known string

	// A sweep is owed until one has ended that began after the last request.
	sweepsAsked, sweepsDone atomic.Int64
	sweepDue                chan struct{}
	sweepLog, sparedLog     rate.Sometimes
}

func newLeader(r *Rule, f *follower) *leader {
	return &leader{
		Rule: r, follower: f, sweepDue: make(chan struct{}, 1),
		sweepLog: rate.Sometimes{Interval: logInterval}, sparedLog: rate.Sometimes{Interval: hintInterval},
	}
}

func (r *Rule) keyOf(id backend.ID) string {
	parts := make([][]byte, len(id))
	for i, part := range id {
		parts[i] = []byte(part)
	}
	return string(r.config.Key.AppendKey(nil, parts))
}

func (l *leader) note(change backend.Change) {
	if change.Unmapped != "" {
		l.unmap(change.Unmapped)
	}
	for i := 0; l.leads && i < len(change.IDs); i++ {
		l.keys = append(l.keys, l.keyOf(change.IDs[i]))
	}
}

// unmap asks for a sweep.
func (l *leader) unmap(why string) {
	if l.leads {
		l.sweepLog.Do(func() { l.log.Info("sweeping the rule's cached values", "reason", why) })
		l.sweepsAsked.Add(1)
		signal(l.sweepDue)
	}
}

// flush deletes the noted keys. If that fails, the lead is given up, and with it
// the progress since the last claim.
func (l *leader) flush(ctx context.Context) {
	if len(l.keys) == 0 {
		return
	}
	if err := l.invalidate(ctx, l.keys); err != nil {
		l.report("cannot invalidate changed rows; trying again", err)
		l.leads = false
	}
	l.keys = l.keys[:0]
}

func (r *Rule) invalidate(ctx context.Context, keys []string) error {
	ctx, cancel := context.WithTimeout(ctx, leadTime)
	defer cancel()
	if err := r.guard.store.Invalidate(ctx, r.DB(), keys); err != nil {
		return err
	}
	r.metrics.invalidations.Add(float64(len(keys)))
	r.rewarm(keys)
	return nil
}

// rewarm loads again those of the keys that are warm and missing.
func (r *Rule) rewarm(keys []string) {
	if r.warmer != nil {
		r.warmer.reload(keys)
	}
}

// claim takes or keeps the lead, with every change before at seen. It returns
// the position from which this instance has to invalidate.
func (l *leader) claim(ctx context.Context, at backend.Position) backend.Position {
	l.flush(ctx)
	mine := l.progress(at)
	leads, saved, err := l.save(ctx, leadTime, mine)
	if err != nil {
		l.report("cannot follow the binlog into Redis", err)
		l.leads = false
		return at
	}
	continues := leads && l.leads && saved == mine
	if l.leads, l.saved = leads, saved; saved != "" {
		l.known = saved
	}
	if leads && l.blind {
		if l.blind = false; l.known != "" {
			l.unmap("the server has run without a binlog")
		}
	}
	if continues || !leads {
		return at
	}
	// With nothing known, this is the first start, and nothing is behind.
	from := progress{Position: at}
	if l.known != "" && (json.Unmarshal([]byte(l.known), &from) != nil || from.Position.Server != at.Server) {
		from = progress{Position: at, Sweep: true}
	}
	if from.Sweep {
		l.unmap("the saved position is of another server, or a sweep was cut short")
	}
	if at.Before(from.Position) {
		// The log has been reset, unless this stream is behind the last leader's.
		if end, err := l.follower.end(ctx); err != nil || end.Before(from.Position) {
			l.unmap(backend.ErrGap.Error())
		}
	}
	if l.known == "" {
		l.known = l.progress(at)
	}
	return from.Position
}

// progress returns what to save, which is nothing without the lead.
func (l *leader) progress(at backend.Position) string {
	if !l.leads {
		return ""
	}
	text, _ := json.Marshal(progress{at, l.sweepsDone.Load() < l.sweepsAsked.Load()})
	return string(text)
}

func (l *leader) save(ctx context.Context, ttl time.Duration, progress string) (leads bool, saved string, err error) {
	ctx, cancel := context.WithTimeout(ctx, min(l.redisTimeout(), leadTime/2))
	defer cancel()
	return l.guard.store.Lead(ctx, l.DB(), l.Name(), ttl, l.saved, progress)
}

// resign lets another instance take over at once.
func (l *leader) resign(at backend.Position) {
	if l.flush(context.Background()); l.leads && at != (backend.Position{}) {
		_, _, _ = l.save(context.Background(), 0, l.progress(at))
	}
}

// runSweeps sweeps the rule whenever that is asked for.
func (l *leader) runSweeps(ctx context.Context) {
	for {
		select {
		case <-l.sweepDue:
		case <-ctx.Done():
			return
		}
		l.follower.sweeping.Lock()
		asked := l.sweepsAsked.Load()
		err := l.sweep(ctx)
		l.follower.sweeping.Unlock()
		if err != nil {
			l.report("cannot sweep the rule's cached values; trying again", err)
			sleep(ctx, retryDelay)
			signal(l.sweepDue)
			continue
		}
		l.sweepsDone.Store(asked)
		l.metrics.sweeps.Inc()
		sleep(ctx, retryDelay)
	}
}

func (l *leader) sweep(ctx context.Context) error {
	b := l.bound.Load()
	if b == nil {
		return errors.New("the schema has not been read yet")
	}
	s := newSweep(l.Rule, b)
	err := s.run(ctx)
	l.metrics.invalidations.Add(float64(s.removed))
	if s.spared > 0 && s.format.Opaque() {
		l.sparedLog.Do(func() {
			l.log.Warn("a sweep left values that have no row, because they may be the application's own", "keys", s.spared, "example", s.example,
				"fix", "if they are cached rows, give each text placeholder a pattern under ids")
		})
	}
	return err
}
