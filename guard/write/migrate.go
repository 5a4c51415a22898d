package write

import (
	"context"
	"slices"

	"levee/backend"
	"levee/guard/budget"
)

// lettersPerPage bounds the dead letters, which may be large, that are read at once.
const lettersPerPage = 100

// migrateLetters records in the database the dead letters that have no origin, so that later writes
// of their keys supersede them. Such letters come before all others. It runs once, before the
// drainer's first batch, and does no harm if another instance has run it.
func (d *drainer) migrateLetters(ctx context.Context) error {
	for from := "-"; !d.hasMigrated; {
		page, err := d.entries.Dead(ctx, from, lettersPerPage)
		if err != nil {
			return err
		}
		old := slices.DeleteFunc(identify(page), backend.DeadLetter.Tracked)
		if len(old) > 0 {
			if err := d.track(ctx, old); err != nil {
				return err
			}
			from = "(" + page[len(page)-1].ID
		}
		d.hasMigrated = len(old) < lettersPerPage
	}
	return nil
}

func (d *drainer) track(ctx context.Context, letters []backend.DeadLetter) error {
	if err := d.prepare(ctx); err != nil {
		return err
	}
	return d.Budget.Run(ctx, budget.ForBehind, func(ctx context.Context, ticket *budget.Ticket) error {
		return d.Table.QueueWriter().Track(ctx, ticket, letters)
	})
}
