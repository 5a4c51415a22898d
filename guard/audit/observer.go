package audit

import (
	"bytes"
	"context"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/agenda"
	"levee/guard/compare"
	"levee/guard/failure"
	"levee/guard/queue"
	"levee/guard/worker"
)

const (
	// A write is judged judgeDelay after it was sent, and its key not again within judgeInterval.
	judgeDelay, judgeInterval = 250 * time.Millisecond, time.Second
	// A scan watches up to scanSample keys of each page for watchTime, and rests between two scans.
	scanSample, watchTime, scanRest = 50, time.Second, 5 * time.Second
	// A SET within fallbackTime of a nil reply suggests that the client read the database itself. fallbacksPerWarning
	// such SETs cause a warning.
	fallbackTime, fallbacksPerWarning = time.Second, 20
)

// editCall finds a command that changes a string in place, in a script's source.
var editCall = regexp.MustCompile(`(?i)call\s*\(\s*['"](incr|decr|append|setrange|setbit|bitfield)`)

// A Write is a command that is about to change one of the rule's keys.
type Write struct {
	Key, Command string
	// Stores is set if it surely gives the key a new value, and Edits if it makes the new value from the old.
	Stores, Edits bool
	// Script has the arguments of a script, whose effect is unknown.
	Script [][]byte
}

// An Observer warns of two ways in which an application defeats a rule:
//
//   - It changes a row's key in place, as with a stock counter. Redis then has the only copy of
//     the changes, and a load would lose them.
//   - It falls back to the database when it gets nil, so every bogus ID still arrives there.
//
// A write costs it no lock and no wait. It samples one write at a time, and judges that afterwards.
type Observer struct {
	*worker.Env
	// sampled is the write that is being judged, or nil.
	sampled   atomic.Pointer[sample]
	hasSample queue.Signal
	// judgedLately has the keys whose write was recently judged, and absentLately those recently answered with nil.
	judgedLately, absentLately *agenda.Agenda

	fallbacks            atomic.Int64
	lastEdit             atomic.Pointer[time.Time]
	editLog, fallbackLog rate.Sometimes
}

type sample struct {
	Write
	// isReplaced is set if a plain command has written the key since.
	isReplaced atomic.Bool
}

// NewObserver returns an Observer that holds its first sample until Run is called.
func NewObserver(env *worker.Env) *Observer {
	o := &Observer{Env: env, hasSample: queue.NewSignal(), judgedLately: agenda.New(agenda.Small), absentLately: agenda.New(agenda.Small)}
	o.editLog.Interval, o.fallbackLog.Interval = failure.AdviceInterval, failure.AdviceInterval
	return o
}

// NoteAbsent records that a client was given nil for key.
func (o *Observer) NoteAbsent(key string) { o.absentLately.Set([]byte(key), fallbackTime) }

// NoteWrite must be called for every write of the rule's keys.
func (o *Observer) NoteWrite(w Write, now time.Time) {
	if w.Stores && o.absentLately.Pending([]byte(w.Key), now) && o.fallbacks.Add(1)%fallbacksPerWarning == 0 {
		o.fallbackLog.Do(func() {
			o.Log.Warn("clients keep setting keys that were just reported absent, so they may be asking the database themselves",
				"fix", `set absent.reply to the value that the application caches for a missing row, such as ""`)
		})
	}
	switch current, mayEdit := o.sampled.Load(), w.Edits || w.Script != nil; {
	case current != nil && current.Key == w.Key && !mayEdit:
		current.isReplaced.Store(true)
	case current == nil && mayEdit && !o.judgedLately.Pending([]byte(w.Key), now) && o.sampled.CompareAndSwap(nil, &sample{Write: w}):
		o.hasSample.Send()
	}
}

// HasSeenEdit reports whether a key has been changed in place within the last ten minutes.
func (o *Observer) HasSeenEdit() bool {
	last := o.lastEdit.Load()
	return last != nil && time.Since(*last) < 10*time.Minute
}

// Run returns once ctx has ended. The Table must be bound first.
func (o *Observer) Run(ctx context.Context) {
	var scans panics.Group
	defer scans.Wait()
	if o.Rule.Mode == config.ModeShadow && o.Rule.Type.IsString() {
		scans.Keep(ctx, o.scan)
	}
	for o.hasSample.Wait(ctx) && pause.For(ctx, judgeDelay) {
		s := o.sampled.Load()
		o.judgedLately.Set([]byte(s.Key), judgeInterval)
		panics.Contain(func() {
			if o.hasEdited(ctx, s) {
				o.reportEdit(s.Key, s.Command)
			}
		})
		o.sampled.Store(nil)
	}
}

// hasEdited reports whether the write has changed its key in place. It is false for a key without a row, which is the
// application's own. A string command's name says what it does. For a script or a collection, only the result can tell.
func (o *Observer) hasEdited(ctx context.Context, s *sample) bool {
	if s.Edits && o.Rule.Type.IsString() {
		return o.rowOf(ctx, s.Key).Found
	}
	value, _ := cachedValue(ctx, o.Env, s.Key)
	if value == nil {
		return false
	}
	row := o.rowOf(ctx, s.Key)
	if !row.Found || !compare.Differs(o.Rule, value, row) {
		return false
	}
	if s.Edits {
		return true
	}
	isEdit := editCall.Match(s.Script[0]) || (compare.Derived(row.Value, value) && !hasLiteral(s.Script[0], value))
	return isEdit && !s.isReplaced.Load() && !slices.ContainsFunc(s.Script, func(arg []byte) bool { return bytes.Equal(arg, value) })
}

func hasLiteral(source, value []byte) bool {
	return bytes.Contains(source, []byte(`'`+string(value)+`'`)) || bytes.Contains(source, []byte(`"`+string(value)+`"`))
}

// scan looks for the edits that no command shows: those of a script that builds its own
// keys, or of a client that goes past Levee.
func (o *Observer) scan(ctx context.Context) {
	for again := true; again; again = pause.For(ctx, scanRest) {
		err := o.Cache.ScanKeys(ctx, o.Rule.DB, o.Rule.Key.Prefix(), func(keys []string, _ time.Duration) error {
			pause.For(ctx, auditPause)
			keys = slices.DeleteFunc(keys, func(key string) bool { return o.Table.ID(key) == nil })
			rand.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
			if key := o.firstToMove(ctx, keys[:min(len(keys), scanSample)]); key != "" && o.differsFromSteadyRow(ctx, key) {
				o.reportEdit(key, "unseen")
			}
			return ctx.Err()
		})
		if err != nil {
			o.Report("cannot look for keys that are changed in place", err)
		}
	}
}

// firstToMove returns the first key whose value changes while its expiry stays, or "". A value
// with a new expiry has been replaced.
func (o *Observer) firstToMove(ctx context.Context, keys []string) string {
	if len(keys) == 0 {
		return ""
	}
	before := o.snapshots(ctx, keys)
	pause.For(ctx, watchTime)
	after := o.snapshots(ctx, keys)
	for i := range min(len(before), len(after)) {
		if compare.Moved(before[i], after[i]) && before[i].Expires == after[i].Expires {
			return keys[i]
		}
	}
	return ""
}

// differsFromSteadyRow reports whether a value differs from a row that is not changing. It waits, because a correct
// value also differs for a moment after its row has changed:
//
//	A:        commits 6
//	observer: finds that the key holds 5
//	A:        sets the key to 6
func (o *Observer) differsFromSteadyRow(ctx context.Context, key string) bool {
	before := o.rowOf(ctx, key)
	if !before.Found || !pause.For(ctx, watchTime) {
		return false
	}
	value, _ := cachedValue(ctx, o.Env, key)
	after := o.rowOf(ctx, key)
	return value != nil && after.Cacheable && bytes.Equal(after.Value, before.Value) && compare.Differs(o.Rule, value, after)
}

// rowOf loads a key's row. It finds none if the database does not answer.
func (o *Observer) rowOf(ctx context.Context, key string) backend.Row {
	if id := o.Table.ID(key); id != nil {
		if rows, err := o.Table.Inspect(ctx, []backend.ID{id}); err == nil {
			return rows[0]
		}
	}
	return backend.Row{}
}

// snapshots returns nil if Redis does not answer.
func (o *Observer) snapshots(ctx context.Context, keys []string) []backend.Snapshot {
	ctx, cancel := o.WithCacheTimeout(ctx)
	defer cancel()
	snapshots, _ := o.Cache.Snapshots(ctx, o.Rule.DB, keys)
	return snapshots
}

func (o *Observer) reportEdit(key, command string) {
	o.Metrics.ChangedInPlace.Inc()
	o.lastEdit.Store(new(time.Now()))
	o.editLog.Do(func() {
		o.Log.Warn("clients change the rule's keys in place, so these are no cache: loading one again would lose those changes",
			"key", key, "command", command, "fix", "do not guard these keys; remove the rule, or narrow its key or ids")
	})
}
