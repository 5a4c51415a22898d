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
	// OnlyRemoves is set if it can give the key no value, like EXPIRE.
	OnlyRemoves bool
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
	write := backend.KeyWrite{Key: w.Key, Stores: w.Stores, Deletes: w.Deletes}
	if w.Rule.config.FilledByClient() {
		write.Recent = max(w.Rule.env.RecentTime(), backend.ProvisionalTime)
	}
	return write
}

// CanVoidInline reports whether the write needs nothing before it but the cache's void. The
// caller may then send that itself, and call NoteVoided in the place of Void.
func (w *Write) CanVoidInline() bool { return w.Script == nil && !w.Rule.ignoresCase && !w.needsTag() }

// needsTag reports whether the write may store a value that a change can find only by its tag.
func (w *Write) needsTag() bool {
	return w.Rule.ClientFill != nil && !w.Deletes && !w.OnlyRemoves && w.Rule.ClientFill.UsesTags()
}

// tagWritten fails no write. If it cannot tag a key, it has the rule swept.
func tagWritten(ctx context.Context, writes []Write) {
	keys := map[*Rule][]string{}
	for _, w := range writes {
		if w.needsTag() {
			keys[w.Rule] = append(keys[w.Rule], w.Key)
		}
	}
	for rule, own := range keys {
		if err := rule.ClientFill.TagWritten(ctx, own); err != nil {
			rule.Feed.sweeper.Request("a client has written keys that cannot be tagged: " + err.Error())
		}
	}
}

func (g *Guard) voidTogether(ctx context.Context, writes []Write) error {
	respelt := respell(writes)
	writes = append(slices.Clip(writes), respelt...)
	changes := make([]write.VoidRequest, len(writes))
	for i, w := range writes {
		changes[i] = write.VoidRequest{
			KeyWrite: w.KeyWrite(),
			DB:       w.Rule.DB(),
			// A shadow voids for the instances that already serve, but fails no write.
			BestEffort: w.Rule.Shadows(),
		}
	}
	if err := g.voider.Void(ctx, changes); err != nil {
		for _, w := range writes {
			w.Rule.env.Report("a client's write has failed", err)
		}
		return err
	}
	tagWritten(ctx, writes)
	for _, w := range respelt {
		if !w.Rule.env.Table.IsBound() {
			return w.Rule.env.Table.WhyUnbound()
		}
		if err := w.Rule.Feed.invalidate([]string{w.Key}); err != nil {
			return err
		}
		w.Rule.Keys.Forget(w.Key)
	}
	NoteVoided(writes)
	return nil
}

// NoteVoided tells the rules' workers of writes that are about to run. It does not block.
func NoteVoided(writes []Write) {
	now := time.Now()
	for _, w := range writes {
		r := w.Rule
		r.observer.NoteWrite(audit.Write{Key: w.Key, Command: w.Command, Stores: w.Stores, Edits: w.Edits, Script: w.Script}, now)
		if w.Deletes && r.Loader != nil {
			r.Loader.forecast.NoteDeleted(w.Key)
		}
		if w.Stores && r.Loader != nil && !r.isStrong {
			r.Feed.sweeper.NoteStored(w.Key)
		}
	}
}

// NoteRun tells the rule's workers of a write that has run, or may have. It does not block.
func (w *Write) NoteRun() {
	w.Rule.Keys.Forget(w.Key)
	if !w.OnlyRemoves && !w.Rule.config.DropsWrites() {
		w.Rule.parents.NoteStored(w.Key)
	}
}

// respell returns a delete of each key whose value is cached under another spelling.
func respell(writes []Write) (others []Write) {
	for _, w := range writes {
		if !w.Rule.ignoresCase || w.Rule.Shadows() || w.Rule.Keys.RulesOut([]byte(w.Key)) {
			continue
		}
		if key := w.Rule.config.CacheKey(w.Key); key != w.Key {
			others = append(others, Write{Rule: w.Rule, Key: key, Deletes: true})
		}
	}
	return others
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
			if err := w.Rule.env.Cache.Invalidate(ctx, w.Rule.DB(), []string{w.Key}); err != nil {
				return err
			}
		}
		w.NoteRun()
	}
	return nil
}

// ForgetAll drops every rule's local copies.
func (g *Guard) ForgetAll() {
	for _, r := range g.Rules() {
		r.env.Local.InvalidateAll()
	}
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
