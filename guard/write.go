package guard

import (
	"context"
	"errors"
	"fmt"

	"levee/backend"
	"levee/config"
)

// A Set is a value that a client gives one of a rule's keys.
type Set struct {
	Key   string
	Value []byte
}

// Write carries values to their rows, all or none, as the rule's write setting
// says. The caller has made sure that the client may set the keys.
func (r *Rule) Write(ctx context.Context, sets []Set) error {
	defer func() {
		for _, s := range sets {
			r.Forget(s.Key)
		}
	}()
	b := r.bound.Load()
	switch {
	case b == nil:
		return ErrDatabase
	case len(sets) > backend.MaxWrite:
		return fmt.Errorf("more than %d rows in one command; split it", backend.MaxWrite)
	}
	upserts, keys := make([]backend.Upsert, len(sets)), make([]string, len(sets))
	entries := make([]backend.Entry, len(sets))
	for i, s := range sets {
		upserts[i] = backend.Upsert{ID: r.idOf(b, s.Key), Value: s.Value}
		if upserts[i].ID == nil {
			return &backend.ValueError{Problem: "no row of rule " + r.Name() + " can have this key's ID"}
		}
		if err := r.check(ctx, b, upserts[i]); err != nil {
			return err
		}
		keys[i], entries[i] = s.Key, backend.Entry{Key: s.Key, Value: string(s.Value)}
	}
	if r.config.Write == config.WriteBehind {
		return r.drainer.append(ctx, entries)
	}
	return r.writeThrough(ctx, b, upserts, keys)
}

// idOf returns the ID in a key, or nil if no row of the rule can have it.
func (r *Rule) idOf(b *binding, key string) backend.ID {
	if !r.Matches([]byte(key)) {
		return nil
	}
	return r.parse(b, key)
}

// check looks at the schema again before it refuses, since a column may have grown.
func (r *Rule) check(ctx context.Context, b *binding, u backend.Upsert) error {
	writer := b.Source.(backend.Writer)
	err := writer.Check(u)
	if err != nil {
		r.rechecks.Do(func() {
			if _, failure := r.loadAside(ctx, b, []backend.ID{u.ID}); failure == nil {
				err = writer.Check(u)
			}
		})
	}
	return err
}

// writeThrough invalidates the keys while it holds their rows' locks, which keep
// any load from caching until the commit. So there is no moment at which a crash
// could leave the old value cached beside the new row.
func (r *Rule) writeThrough(ctx context.Context, b *binding, upserts []backend.Upsert, keys []string) error {
	ctx, cancel := context.WithTimeout(ctx, r.guard.timeout)
	defer cancel()
	t, err := r.admit(ctx, forThrough)
	if err != nil {
		return ErrOverloaded
	}
	defer t.release()
	var redisErr error
	rejected, err := b.Source.(backend.Writer).Write(ctx, t, upserts, true, func() error {
		redisErr = r.guard.store.Invalidate(ctx, r.DB(), keys)
		return redisErr
	})
	switch {
	case redisErr != nil:
		return redisErr
	case err != nil:
		r.report("write failed", err)
		return fmt.Errorf("the row may not have been written: %w", forClient(err))
	}
	if err := errors.Join(rejected...); err != nil {
		return err
	}
	if r.warmer != nil {
		r.warmer.reload(keys)
	}
	return nil
}
