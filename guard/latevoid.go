package guard

import "context"

// VoidLate is Void for writes that have run already. A load may have filled a
// key in the meantime, so one that a write did not surely store is deleted.
func (g *Guard) VoidLate(ctx context.Context, writes []Write) error {
	if err := g.Void(ctx, writes); err != nil {
		return err
	}
	for _, w := range writes {
		if !w.Stores && !w.Rule.Shadows() {
			if err := g.store.Invalidate(ctx, w.Rule.DB(), []string{w.Key}); err != nil {
				return err
			}
		}
		w.Rule.Forget(w.Key)
	}
	return nil
}
