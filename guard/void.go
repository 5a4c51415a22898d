package guard

import (
	"context"

	"levee/backend/store"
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
}

// A voiding is one call of Void.
type voiding struct {
	writes []Write
	done   chan error
}

// Void makes sure that no load under way can fill the keys, and forgets their
// cached absence. The writes must not be sent before it returns, or if it fails.
func (g *Guard) Void(ctx context.Context, writes []Write) error {
	if len(writes) == 0 {
		return nil
	}
	v := &voiding{writes, make(chan error, 1)}
	if len(g.toVoid.push(v)) > 0 {
		return ErrOverloaded
	}
	select {
	case err := <-v.done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// runVoids merges the writes of all clients. It waits for Redis as long as
// they would.
func (g *Guard) runVoids() {
	for g.toVoid.wait(g.ctx) {
		voidings := g.toVoid.take(maxVoidings)
		byDB, owners, shadows := map[int][]store.Write{}, map[int][]*voiding{}, map[int][]bool{}
		for _, v := range voidings {
			for _, w := range v.writes {
				db := w.Rule.DB()
				if w.Stores {
					w.Rule.noteSet(w.Key)
				}
				// A shadow voids for the instances that already serve, but fails no write.
				shadows[db] = append(shadows[db], w.Rule.Shadows())
				byDB[db], owners[db] = append(byDB[db], store.Write{Key: w.Key, Stores: w.Stores, Deletes: w.Deletes}), append(owners[db], v)
			}
		}
		errs := map[*voiding]error{}
		for db, writes := range byDB {
			failed, err := g.store.Void(g.ctx, db, writes)
			for i := range failed {
				if failed[i] && !shadows[db][i] {
					errs[owners[db][i]] = err
				}
			}
		}
		for _, v := range voidings {
			v.done <- errs[v]
		}
	}
}
