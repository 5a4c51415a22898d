package guard

import (
	"bytes"
	"context"
	"hash/maphash"
	"regexp"
	"sync"
	"time"

	"levee/backend"
	"levee/guard/compare"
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

// An editCache is what an editWatcher needs of Redis.
type editCache interface {
	Snapshots(ctx context.Context, db int, keys []string) ([]backend.Snapshot, error)
}

// An editWatcher notices clients that change a row's key in place, as with a stock
// counter. Redis then holds the only copy of the changes, so the key is no cache,
// and loading it again loses them.
//
// It looks at one write at a time. A command's name says what it does. A script's
// does not, so the value is read before and after it.
type editWatcher struct {
	cache   editCache
	db      int
	timeout time.Duration
	// load returns a key's row, which is absent for an ID that fails its checks.
	load    func(ctx context.Context, key string) (backend.Row, error)
	differs func(cached []byte, row backend.Row) bool
	// found is told of each key that was changed in place.
	found  func(key, command string)
	seen   *agenda
	seed   maphash.Seed
	toLook chan *edit

	mu      sync.Mutex // guards current, and the last two fields of its edit
	current *edit
}

// An edit is a write that may change its key in place.
type edit struct {
	key, command string
	// script is set if only the value can tell. Its source is nil unless it came with it.
	script bool
	source []byte
	before backend.Snapshot

	// arguments has the hashes of those of every script on the key meanwhile. A value
	// that is among them has replaced the old one.
	arguments map[uint64]bool
	// overtaken is set if a plain command has written the key too.
	overtaken bool
}

func newEditWatcher(r *Rule) *editWatcher {
	return &editWatcher{
		cache: r.guard.store, db: r.DB(), timeout: r.redisTimeout(),
		load: r.rowOf, found: r.reportEdit,
		differs: func(cached []byte, row backend.Row) bool { return r.differences(cached, row) != nil },
		seen:    newAgenda(smallAgenda), seed: maphash.MakeSeed(), toLook: make(chan *edit, 1),
	}
}

func (r *Rule) rowOf(ctx context.Context, key string) (backend.Row, error) {
	b := r.bound.Load()
	id := r.parse(b, key)
	if id == nil {
		return backend.Row{}, nil
	}
	rows, err := backgroundTable{r, b, forAudit}.load(ctx, []backend.ID{id})
	if err != nil {
		return backend.Row{}, err
	}
	return rows[0], nil
}

func (r *Rule) reportEdit(key, command string) {
	r.metrics.changedInPlace.Inc()
	r.editLog.Do(func() {
		r.log.Warn("clients change the rule's keys in place, so these are no cache: loading one again would lose those changes",
			"key", key, "command", command, "fix", "do not guard these keys; remove the rule, or narrow its key or ids")
	})
}

// begin is called before a write is sent, and may take it for the next look.
func (w *editWatcher) begin(ctx context.Context, write Write) {
	if !write.Edits && write.Script == nil {
		return
	}
	e := w.claim(write)
	if e == nil {
		return
	}
	if e.script {
		e.before = w.snapshot(ctx, e.key)
	}
	if e.command == "eval" {
		e.source = bytes.Clone(write.Script[0])
	}
	w.toLook <- e
}

// claim returns nil while another write is looked at, or if this key was just now.
func (w *editWatcher) claim(write Write) *edit {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil || w.seen.pending([]byte(write.Key)) {
		return nil
	}
	w.seen.set([]byte(write.Key), editInterval)
	w.current = &edit{key: write.Key, command: write.Command, script: !write.Edits, arguments: map[uint64]bool{}}
	return w.current
}

// note records a write that could explain a change of the key that is looked at.
func (w *editWatcher) note(write Write) {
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

func (w *editWatcher) run(ctx context.Context) {
	for {
		select {
		case e := <-w.toLook:
			if w.changesRowInPlace(ctx, e) {
				w.found(e.key, e.command)
			}
			sleep(ctx, editPause)
			w.mu.Lock()
			w.current = nil
			w.mu.Unlock()
		case <-ctx.Done():
			return
		}
	}
}

// changesRowInPlace is false for a key without a row, which is the application's own.
func (w *editWatcher) changesRowInPlace(ctx context.Context, e *edit) bool {
	var after backend.Snapshot
	if e.script {
		after = w.awaitChange(ctx, e)
		if !w.looksEdited(e, after) {
			return false
		}
	}
	row, err := w.load(ctx, e.key)
	if err != nil || !row.Found {
		return false
	}
	// The right value with a new expiry is what a delete and a load would leave.
	reloaded := e.script && after.Expires > 0 && after.Expires != e.before.Expires && !w.differs(after.Value, row)
	return !reloaded
}

// awaitChange returns the first snapshot in which the value is not as before. It has
// no value if there is none such.
func (w *editWatcher) awaitChange(ctx context.Context, e *edit) backend.Snapshot {
	for pause := firstLook; e.before.Value != nil && pause <= lastLook && sleep(ctx, pause); pause *= 2 {
		if now := w.snapshot(ctx, e.key); now.Value == nil || !bytes.Equal(now.Value, e.before.Value) {
			return now
		}
	}
	return backend.Snapshot{}
}

func (w *editWatcher) looksEdited(e *edit, after backend.Snapshot) bool {
	if after.Value == nil || w.wasReplaced(e, after.Value) {
		return false
	}
	for _, quote := range []string{`'`, `"`} {
		if bytes.Contains(e.source, []byte(quote+string(after.Value)+quote)) && !editCall.Match(e.source) {
			return false
		}
	}
	keptExpiry := after.Expires > 0 && after.Expires == e.before.Expires
	return keptExpiry || editCall.Match(e.source) || compare.Derived(e.before.Value, after.Value)
}

func (w *editWatcher) wasReplaced(e *edit, value []byte) bool {
	hash := maphash.Bytes(w.seed, value)
	w.mu.Lock()
	defer w.mu.Unlock()
	return e.overtaken || e.arguments[hash]
}

// snapshot has no value if Redis does not answer.
func (w *editWatcher) snapshot(ctx context.Context, key string) backend.Snapshot {
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	snapshots, err := w.cache.Snapshots(ctx, w.db, []string{key})
	if err != nil {
		return backend.Snapshot{}
	}
	return snapshots[0]
}
