package write

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/guard/budget"
	"levee/guard/failure"
	"levee/guard/worker"
)

// schemaInterval is the least time between two fresh looks at the schema.
const schemaInterval = time.Second

// A Set is a value that a client gives one of a rule's keys.
type Set struct {
	Key   string
	Value []byte
}

// A Writer carries one rule's values to their rows.
type Writer struct {
	*worker.Env
	// backlog is nil unless the rule writes behind.
	backlog     *Backlog
	schemaReads rate.Sometimes
	keyLocks    keyLocks
	// lockWaits pays for the writes that wait for a lock.
	lockWaits *budget.Account
}

// NewWriter returns a Writer, which has no goroutine to start.
func NewWriter(env *worker.Env, backlog *Backlog) *Writer {
	return &Writer{Env: env, backlog: backlog, keyLocks: keyLocks{byKey: map[string]*keyLock{}}, lockWaits: env.Budget.ForSlowWork(), schemaReads: rate.Sometimes{Interval: schemaInterval}}
}

// Write takes all of the values or none, as the rule's write setting says.
func (w *Writer) Write(ctx context.Context, sets []Set) error {
	if !w.Table.IsBound() {
		return failure.ErrDatabase
	}
	if !w.Rule.Write.ReachesTable() {
		return w.Cache.Invalidate(ctx, w.Rule.DB, keysOf(sets))
	}
	if len(sets) > backend.MaxWrite {
		return fmt.Errorf("more than %d rows in one command; split it", backend.MaxWrite)
	}
	upserts := make([]backend.Upsert, len(sets))
	for i, set := range sets {
		upserts[i] = backend.Upsert{ID: w.Table.ID(set.Key), Value: set.Value}
		if err := w.validate(ctx, upserts[i]); err != nil {
			return err
		}
	}
	if w.backlog != nil {
		return w.backlog.append(ctx, sets)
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

// validate looks at the schema again before it refuses, since a column may have grown. Any load does that.
func (w *Writer) validate(ctx context.Context, u backend.Upsert) error {
	if u.ID == nil {
		return &backend.ValueError{Problem: "no row of rule " + w.Rule.Name + " can have this key's ID"}
	}
	writer := w.Table.Writer()
	refusal := writer.Check(u)
	if refusal == nil {
		return nil
	}
	w.schemaReads.Do(func() {
		_, err := w.Table.Inspect(ctx, []backend.ID{u.ID})
		if err == nil {
			refusal = writer.Check(u)
		}
	})
	return refusal
}
