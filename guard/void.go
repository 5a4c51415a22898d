package guard

import (
	"context"

	"levee/backend"
)

// maxVoidings is the most callers whose writes are voided in one round trip.
const maxVoidings = 256

// A Write is a guarded key that a client is about to change.
type Write struct {
	Rule *Rule
	Key  string
	// Stores is set if the write surely gives the key a new value, and Deletes if
	// it surely deletes it.
	Stores, Deletes bool
	// Command is the write's name. Edits is set if it makes the new value from the
	// old. If there is no telling, Script has its arguments.
	Command string
	Edits   bool
	Script  [][]byte
}

// A voiding is one call of Void.
type voiding struct {
	writes []Write
	done   chan struct{}
	err    error
}

// Void makes sure that no load under way can fill the keys, and forgets their
// cached absence. The writes must not be sent before it returns, or if it fails.
func (g *Guard) Void(ctx context.Context, writes []Write) error {
	if len(writes) == 0 {
		return nil
	}
	for _, w := range writes {
		w.Rule.edits.begin(ctx, w)
	}
	for _, w := range writes {
		w.Rule.edits.note(w)
	}
	v := &voiding{writes: writes, done: make(chan struct{})}
	if len(g.toVoid.push(v)) > 0 {
		return ErrOverloaded
	}
	select {
	case <-v.done:
		return v.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// runVoids merges the writes of all clients. It waits for Redis as long as
// they would.
func (g *Guard) runVoids() {
	for g.toVoid.wait(g.ctx) {
		voidings := g.toVoid.take(maxVoidings)
		byDB := map[int][]ownedWrite{}
		for _, v := range voidings {
			for _, w := range v.writes {
				byDB[w.Rule.DB()] = append(byDB[w.Rule.DB()], ownedWrite{w, v})
			}
		}
		for db, writes := range byDB {
			g.voidIn(db, writes)
		}
		for _, v := range voidings {
			close(v.done)
		}
	}
}

type ownedWrite struct {
	Write
	owner *voiding
}

func (g *Guard) voidIn(db int, owned []ownedWrite) {
	writes := make([]backend.KeyWrite, len(owned))
	for i, w := range owned {
		if writes[i] = (backend.KeyWrite{Key: w.Key, Stores: w.Stores, Deletes: w.Deletes}); w.Stores {
			w.Rule.noteSet(w.Key)
		}
	}
	failed, err := g.store.Void(g.ctx, db, writes)
	for i := range failed {
		// A shadow voids for the instances that already serve, but fails no write.
		if failed[i] && !owned[i].Rule.Shadows() {
			owned[i].owner.err = err
		}
	}
}
