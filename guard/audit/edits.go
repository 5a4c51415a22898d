package audit

import (
	"bytes"
	"context"
	"hash/maphash"
	"log/slog"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/config"
	"levee/guard/agenda"
	"levee/guard/budget"
	"levee/guard/compare"
	"levee/guard/failure"
)

const (
	// editPause follows each look at a write, and a key waits editInterval for the next.
	editPause, editInterval = 100 * time.Millisecond, time.Second
	// A script's effect is looked for after firstLook, and then less and less often
	// until lastLook.
	firstLook, lastLook = time.Millisecond, 256 * time.Millisecond
	// maxArguments bounds the arguments that are remembered while a script is watched.
	maxArguments = 4096
)

// editCall finds a command that changes a string in place, in a script's source.
var editCall = regexp.MustCompile(`(?i)call\s*\(\s*['"](incr|decr|append|setrange|setbit|bitfield)`)

// An EditCache shows a string before and after a script, and a collection after a write.
type EditCache interface {
	Cache
	Snapshots(ctx context.Context, db int, keys []string) ([]backend.Snapshot, error)
}

// An EditTable says whether a key has a row.
type EditTable interface {
	// ID returns nil for a key that no row can have.
	ID(key string) backend.ID
	LoadInBackground(ctx context.Context, p budget.Purpose, ids []backend.ID) ([]backend.Row, error)
}

// EditOptions are what an EditWatcher works with.
type EditOptions struct {
	Rule           *config.Rule
	Cache          EditCache
	Table          EditTable
	CacheTimeout   time.Duration
	ChangedInPlace prometheus.Counter
	Log            *slog.Logger
}

// A Write is a command that is about to change one of the rule's keys.
type Write struct {
	Key, Command string
	// Edits is set if it makes the new value from the old. If there is no telling,
	// Script has its arguments.
	Edits  bool
	Script [][]byte
}

// An EditWatcher notices clients that change a row's key in place, as with a stock
// counter. Redis then holds the only copy of the changes, so the key is no cache, and
// loading it again loses them.
//
// It looks at one write at a time. A command's name says what it does. A script's does
// not, so the value is read before and after it. A collection is compared with its rows.
type EditWatcher struct {
	opts     EditOptions
	nextLook *agenda.Agenda
	seed     maphash.Seed
	toLook   chan *edit
	warnings rate.Sometimes
	// lastSeen is when a change in place was last found, or nil.
	lastSeen atomic.Pointer[time.Time]

	mu      sync.Mutex // guards current, and the last two fields of its edit
	current *edit
}

// An edit is a write that may change its key in place.
type edit struct {
	key, command string
	// isScript is set if only the value can tell. Its source is nil unless it came with it.
	isScript bool
	source   []byte
	before   backend.Snapshot

	// arguments has the hashes of those of every script on the key meanwhile. A value
	// that is among them has replaced the old one.
	arguments map[uint64]bool
	// overtaken is set if a plain command has written the key too.
	overtaken bool
}

// NewEditWatcher returns an EditWatcher that holds its first write until Run is called.
func NewEditWatcher(opts EditOptions) *EditWatcher {
	return &EditWatcher{
		opts:     opts,
		nextLook: agenda.New(agenda.Small),
		seed:     maphash.MakeSeed(),
		toLook:   make(chan *edit, 1),
		warnings: rate.Sometimes{Interval: failure.AdviceInterval},
	}
}

// Offer is called before a write is sent, and may take it for the next look.
func (w *EditWatcher) Offer(ctx context.Context, write Write) {
	if !write.Edits && write.Script == nil {
		return
	}
	e := w.take(write)
	if e == nil {
		return
	}
	if e.isScript {
		e.before = w.snapshot(ctx, e.key)
	}
	if e.command == "eval" {
		e.source = bytes.Clone(write.Script[0])
	}
	w.toLook <- e
}

// take returns nil while another write is looked at, or if this key was just now.
func (w *EditWatcher) take(write Write) *edit {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil || w.nextLook.Pending([]byte(write.Key), time.Now()) {
		return nil
	}
	w.nextLook.Set([]byte(write.Key), editInterval)
	w.current = &edit{key: write.Key, command: write.Command, isScript: !write.Edits, arguments: map[uint64]bool{}}
	return w.current
}

// Note is called for every write, after Offer has been for all that are sent with it.
// It records those that could explain a change of the key that is looked at.
func (w *EditWatcher) Note(write Write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.current
	if e == nil || e.key != write.Key || write.Edits {
		return
	}
	if write.Script == nil || len(e.arguments)+len(write.Script) > maxArguments {
		e.overtaken = true
		return
	}
	for _, argument := range write.Script {
		e.arguments[maphash.Bytes(w.seed, argument)] = true
	}
}

// Run needs the Table to be bound, and returns once ctx has ended.
func (w *EditWatcher) Run(ctx context.Context) {
	for {
		select {
		case e := <-w.toLook:
			panics.Contain(func() { w.look(ctx, e) })
			w.rest(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (w *EditWatcher) look(ctx context.Context, e *edit) {
	if w.changesRowInPlace(ctx, e) {
		w.Report(e.key, e.command)
	}
}

// rest follows a look, and then lets the next write be taken.
func (w *EditWatcher) rest(ctx context.Context) {
	pause.For(ctx, editPause)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current = nil
}

// Report counts a change in place, and warns of it.
func (w *EditWatcher) Report(key, command string) {
	w.opts.ChangedInPlace.Inc()
	w.lastSeen.Store(new(time.Now()))
	w.warnings.Do(func() {
		w.opts.Log.Warn("clients change the rule's keys in place, so these are no cache: loading one again would lose those changes",
			"key", key, "command", command, "fix", "do not guard these keys; remove the rule, or narrow its key or ids")
	})
}

// changesRowInPlace is false for a key without a row, which is the application's own.
func (w *EditWatcher) changesRowInPlace(ctx context.Context, e *edit) bool {
	if !e.isScript && !w.opts.Rule.Type.IsString() {
		return w.differsFromRows(ctx, e.key)
	}
	var after backend.Snapshot
	if e.isScript {
		after = w.awaitChange(ctx, e)
		if !w.looksEdited(e, after) {
			return false
		}
	}
	row, found := w.rowOf(ctx, e.key)
	if !found {
		return false
	}
	// The right value with a new expiry is what a delete and a load would leave.
	newExpiry := after.Expires > 0 && after.Expires != e.before.Expires
	reloaded := newExpiry && !compare.Differs(w.opts.Rule, after.Value, row)
	return !reloaded
}

// differsFromRows is for a hash or a collection. The commands that change one in place are
// also those that fill it, so only the result can tell.
func (w *EditWatcher) differsFromRows(ctx context.Context, key string) bool {
	if !pause.For(ctx, lastLook) {
		return false
	}
	content := w.content(ctx, key)
	if content == nil {
		return false
	}
	row, found := w.rowOf(ctx, key)
	return found && compare.Differs(w.opts.Rule, content, row)
}

// content is nil if the key does not hold the rule's type, or Redis does not answer.
func (w *EditWatcher) content(ctx context.Context, key string) []byte {
	ctx, cancel := context.WithTimeout(ctx, w.opts.CacheTimeout)
	defer cancel()
	state, err := w.opts.Cache.Describe(ctx, w.opts.Rule.DB, key)
	if err != nil {
		return nil
	}
	return state.Value
}

// rowOf finds no row if the database does not answer.
func (w *EditWatcher) rowOf(ctx context.Context, key string) (row backend.Row, found bool) {
	id := w.opts.Table.ID(key)
	if id == nil {
		return row, false
	}
	rows, err := w.opts.Table.LoadInBackground(ctx, budget.ForAudit, []backend.ID{id})
	if err != nil {
		return row, false
	}
	return rows[0], rows[0].Found
}

// awaitChange returns the first snapshot in which the value is not as before. It has
// no value if there is none such.
func (w *EditWatcher) awaitChange(ctx context.Context, e *edit) backend.Snapshot {
	if e.before.Value == nil {
		return backend.Snapshot{}
	}
	for delay := firstLook; delay <= lastLook; delay *= 2 {
		if !pause.For(ctx, delay) {
			break
		}
		now := w.snapshot(ctx, e.key)
		if now.Value == nil || !bytes.Equal(now.Value, e.before.Value) {
			return now
		}
	}
	return backend.Snapshot{}
}

func (w *EditWatcher) looksEdited(e *edit, after backend.Snapshot) bool {
	if after.Value == nil || w.wasReplaced(e, after.Value) {
		return false
	}
	if editCall.Match(e.source) {
		return true
	}
	for _, quote := range []string{`'`, `"`} {
		if bytes.Contains(e.source, []byte(quote+string(after.Value)+quote)) {
			return false
		}
	}
	return compare.Moved(e.before, after)
}

func (w *EditWatcher) wasReplaced(e *edit, value []byte) bool {
	hash := maphash.Bytes(w.seed, value)
	w.mu.Lock()
	defer w.mu.Unlock()
	return e.overtaken || e.arguments[hash]
}

// snapshot has no value if Redis does not answer.
func (w *EditWatcher) snapshot(ctx context.Context, key string) backend.Snapshot {
	ctx, cancel := context.WithTimeout(ctx, w.opts.CacheTimeout)
	defer cancel()
	snapshots, err := w.opts.Cache.Snapshots(ctx, w.opts.Rule.DB, []string{key})
	if err != nil {
		return backend.Snapshot{}
	}
	return snapshots[0]
}

// HasSeenEdit reports whether a key has been changed in place within the last ten minutes.
func (w *EditWatcher) HasSeenEdit() bool {
	last := w.lastSeen.Load()
	return last != nil && time.Since(*last) < 10*time.Minute
}
