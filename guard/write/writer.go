package write

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/failure"
)

// schemaInterval is the least time between two fresh looks at the schema.
const schemaInterval = time.Second

// A Cache deletes the cached rows that a write makes stale.
type Cache interface {
	// Invalidate deletes the keys' cached rows, leases and cached absences.
	Invalidate(ctx context.Context, db int, keys []string) error
}

// A Table is the table that the rows are written to. Its other methods may be called only once IsBound is true.
type Table interface {
	IsBound() bool
	// ID returns nil for a key that no row can have.
	ID(key string) backend.ID
	// Inspect loads rows, which also has the schema read again if that has changed.
	Inspect(ctx context.Context, ids []backend.ID) ([]backend.Row, error)
	Writer() backend.Writer
}

// A Set is a value that a client gives one of a rule's keys.
type Set struct {
	Key   string
	Value []byte
}

// Options configure a Writer.
type Options struct {
	Rule  *config.Rule
	Cache Cache
	Table Table
	// Backlog is nil unless the rule writes behind.
	Backlog *Backlog
	Budget  *budget.Account
	// Timeout bounds a write through.
	Timeout time.Duration
	// Invalidated is called with the keys whose rows were written through.
	Invalidated func(keys []string)
	Report      failure.Report
}

// A Writer carries one rule's values to their rows.
type Writer struct {
	opts        Options
	schemaReads rate.Sometimes
	keyLocks    keyLocks
	// lockWaits pays for the writes that wait for a lock.
	lockWaits *budget.Account
}

// NewWriter returns a Writer, which has no goroutine to start.
func NewWriter(opts Options) *Writer {
	return &Writer{opts: opts, keyLocks: keyLocks{byKey: map[string]*keyLock{}}, lockWaits: opts.Budget.ForSlowWork(), schemaReads: rate.Sometimes{Interval: schemaInterval}}
}

// Write takes all of the values or none, as the rule's write setting says.
func (w *Writer) Write(ctx context.Context, sets []Set) error {
	if !w.opts.Table.IsBound() {
		return failure.ErrDatabase
	}
	if !w.opts.Rule.Write.ReachesTable() {
		return w.opts.Cache.Invalidate(ctx, w.opts.Rule.DB, keysOf(sets))
	}
	if len(sets) > backend.MaxWrite {
		return fmt.Errorf("more than %d rows in one command; split it", backend.MaxWrite)
	}
	upserts := make([]backend.Upsert, len(sets))
	for i, set := range sets {
		upserts[i] = backend.Upsert{ID: w.opts.Table.ID(set.Key), Value: set.Value}
		if err := w.validate(ctx, upserts[i]); err != nil {
			return err
		}
	}
	if w.opts.Backlog != nil {
		return w.opts.Backlog.append(ctx, sets)
	}
	return w.writeThrough(ctx, sets, upserts)
}

func keysOf(sets []Set) []string {
	keys := make([]string, len(sets))
	for i, set := range sets {
		keys[i] = set.Key
	}
	return keys
}

// validate looks at the schema again before it refuses, since a column may have grown.
func (w *Writer) validate(ctx context.Context, u backend.Upsert) error {
	if u.ID == nil {
		return &backend.ValueError{Problem: "no row of rule " + w.opts.Rule.Name + " can have this key's ID"}
	}
	writer := w.opts.Table.Writer()
	refusal := writer.Check(u)
	if refusal == nil {
		return nil
	}
	w.schemaReads.Do(func() {
		_, err := w.opts.Table.Inspect(ctx, []backend.ID{u.ID})
		if err == nil {
			refusal = writer.Check(u)
		}
	})
	return refusal
}
