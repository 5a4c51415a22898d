package table

import (
	"cmp"
	"context"

	"levee/backend"
	"levee/backend/panics"
	"levee/guard/budget"
)

// ScanKeys passes the key of every ID that follows after to visit, within the background
// budget. It reads ahead by two pages at most. A key is valid only during its visit.
func (t *Table) ScanKeys(ctx context.Context, after backend.ID, visit func(key []byte)) error {
	pages, unwanted, read := make(chan backend.Page, 1), make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(pages)
		read <- panics.AsError(func() error { return t.readPages(ctx, after, pages, unwanted) })
	}()
	err := panics.AsError(func() error { return t.visitPages(ctx, pages, t.byKey(visit)) })
	// A read that is under way may finish. Cancelled, it would run on in the database, outside the budget.
	close(unwanted)
	return cmp.Or(err, <-read)
}

func (t *Table) readPages(ctx context.Context, after backend.ID, pages chan<- backend.Page, unwanted <-chan struct{}) error {
	for {
		page, err := budget.Ask(ctx, t.opts.Budget, budget.ForScan, func(ctx context.Context, ticket backend.Budget) (backend.Page, error) {
			return t.bound.Load().scanner.Scan(ctx, ticket, after)
		})
		if err != nil {
			return err
		}
		select {
		case pages <- page:
		case <-unwanted:
			return nil
		}
		if after = page.Next; after == nil {
			return nil
		}
	}
}

func (t *Table) visitPages(ctx context.Context, pages <-chan backend.Page, visit func(parts [][]byte)) error {
	for page := range pages {
		err := t.opts.Budget.Run(ctx, budget.ForScan, func(ctx context.Context, ticket *budget.Ticket) error {
			return page.Visit(ctx, ticket, visit)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
