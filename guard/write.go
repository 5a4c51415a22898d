package guard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/audit"
	"levee/guard/write"
)

// A Write is a guarded key that a client is about to change.
type Write struct {
	Rule *Rule
	Key  string
	// Stores is set if the write surely gives the key a new value, and Deletes if it
	// surely deletes it.
	Stores, Deletes bool
	// Command is the write's name. Edits is set if it makes the new value from the old.
	// If there is no telling, Script has its arguments.
	Command string
	Edits   bool
	Script  [][]byte
}

// Void makes sure that no load under way can fill the keys, and forgets their cached
// absence. The writes must not be sent before it returns, or if it fails.
func (g *Guard) Void(ctx context.Context, writes []Write) error {
	for some := range slices.Chunk(writes, maxVoids) {
		if err := g.voidTogether(ctx, some); err != nil {
			return err
		}
	}
	return nil
}

// maxVoids bounds the memory that a huge write takes, and how long it holds up the writes of others.
const maxVoids = 4096

// KeyWrite returns the write as the cache is to void it.
func (w *Write) KeyWrite() backend.KeyWrite {
	return backend.KeyWrite{Key: w.Key, Stores: w.Stores, Deletes: w.Deletes}
}

// CanVoidInline reports whether the write needs nothing before it but the cache's void. The
// caller may then send that itself, and call NoteInlineVoid in the place of Void.
func (w *Write) CanVoidInline() bool { return w.Script == nil && !w.Rule.ignoresCase }

// NoteInlineVoid takes writes that are about to be sent behind their void. It does not block.
func (g *Guard) NoteInlineVoid(writes []Write) {
	showToAuditors(g.ctx, writes)
	noteVoided(writes)
}

func (g *Guard) voidTogether(ctx context.Context, writes []Write) error {
	showToAuditors(ctx, writes)
	respelt := respell(writes)
	writes = append(slices.Clip(writes), respelt...)
	changes := make([]write.Change, len(writes))
	for i, w := range writes {
		changes[i] = write.Change{
			KeyWrite: w.KeyWrite(),
			DB:       w.Rule.DB(),
			// A shadow voids for the instances that already serve, but fails no write.
			BestEffort: w.Rule.Shadows(),
		}
	}
	if err := g.voider.Void(ctx, changes); err != nil {
		for _, w := range writes {
			w.Rule.report("a client's write has failed", err)
		}
		return err
	}
	for _, w := range respelt {
		if err := w.Rule.invalidate([]string{w.Key}); err != nil {
			return err
		}
		w.Rule.Forget(w.Key)
	}
	noteVoided(writes)
	return nil
}

func noteVoided(writes []Write) {
	for _, w := range writes {
		if w.Deletes {
			w.Rule.forecast.NoteDeleted(w.Key)
		}
		if w.Stores && w.Rule.sweeper != nil && !w.Rule.isStrong() {
			w.Rule.sweeper.NoteStored(w.Key)
		}
	}
}

// respell returns a delete of each key whose value is cached under another spelling.
func respell(writes []Write) (others []Write) {
	for _, w := range writes {
		if !w.Rule.ignoresCase || w.Rule.Shadows() || w.Rule.RulesOut([]byte(w.Key)) {
			continue
		}
		if key := w.Rule.config.CacheKey(w.Key); key != w.Key {
			others = append(others, Write{Rule: w.Rule, Key: key, Deletes: true})
		}
	}
	return others
}

func showToAuditors(ctx context.Context, writes []Write) {
	for _, w := range writes {
		w.Rule.edits.Offer(ctx, w.forAudit())
	}
	now := time.Now()
	for _, w := range writes {
		w.Rule.edits.Note(w.forAudit())
		if w.Stores {
			w.Rule.fallbacks.NoteSet(w.Key, now)
		}
	}
}

func (w Write) forAudit() audit.Write {
	return audit.Write{Key: w.Key, Command: w.Command, Edits: w.Edits, Script: w.Script}
}

// VoidLate is Void for writes that have run already. A key that a write did not surely
// store is deleted too:
//
//	A: misses, reads the old row
//	B: commits the new row, deletes the key
//	A: stores the old row
//	B: voids a lease that has been used
func (g *Guard) VoidLate(ctx context.Context, writes []Write) error {
	if err := g.Void(ctx, writes); err != nil {
		return err
	}
	for _, w := range writes {
		if !w.Stores && !w.Rule.Shadows() {
			if err := w.Rule.cache.Invalidate(ctx, w.Rule.DB(), []string{w.Key}); err != nil {
				return err
			}
		}
		w.Rule.Forget(w.Key)
	}
	return nil
}

// Forget drops the local copy of a key that has been written.
func (r *Rule) Forget(key string) {
	if r.local != nil {
		r.local.Invalidate(key)
	}
}

// ForgetAll drops every rule's local copies.
func (g *Guard) ForgetAll() {
	for _, r := range g.Rules() {
		r.forgetAll()
	}
}

func (r *Rule) forgetAll() {
	if r.local != nil {
		r.local.InvalidateAll()
	}
}

// A Set is a value that a client gives one of a rule's keys.
type Set = write.Set

// Write carries values to their rows, all or none, as the rule's write setting says. A strong
// rule that writes no rows only deletes the keys, since the values may be old.
//
// The caller has made sure that the client may set the keys.
func (r *Rule) Write(ctx context.Context, sets []Set) error {
	for _, set := range sets {
		if key := r.config.CacheKey(set.Key); key != set.Key {
			sets = append(sets, Set{Key: key})
		}
	}
	err := r.writer.Write(ctx, sets)
	for _, set := range sets {
		r.Forget(set.Key)
	}
	return err
}

// Flush runs FLUSHALL or FLUSHDB, with an option or none, for a client of the Redis
// database db, unless that would drop queued writes. It looks and flushes in one step,
// so that no write is acknowledged in between.
func (g *Guard) Flush(ctx context.Context, db int, command, option string) error {
	spared := func(rule *config.Rule) bool { return command != "flushall" && rule.DB != db }
	affected := slices.DeleteFunc(slices.Clone(g.rules.Load().behind), spared)
	pending, err := g.cache.Flush(ctx, db, command, option, write.BacklogIDs(affected))
	g.ForgetAll()
	if err == nil && pending > 0 {
		return fmt.Errorf("that would drop %d writes that have not reached the database", pending)
	}
	return err
}
