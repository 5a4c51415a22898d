package guard

import (
	"context"

	"levee/backend"
)

// A backgroundTable reads rows that are neither served nor cached, within the
// background budget.
type backgroundTable struct {
	rule    *Rule
	binding *binding
	purpose purpose
}

func (t backgroundTable) load(ctx context.Context, ids []backend.ID) (rows []backend.Row, err error) {
	err = t.run(ctx, func(ctx context.Context, budget backend.Budget) error {
		rows, err = t.binding.Load(ctx, budget, ids)
		return err
	})
	return rows, err
}

func (t backgroundTable) exists(ctx context.Context, ids []backend.ID) (found []bool, err error) {
	err = t.run(ctx, func(ctx context.Context, budget backend.Budget) error {
		found, err = t.binding.Exists(ctx, budget, ids)
		return err
	})
	return found, err
}

// run gives work mysql.timeout, from the moment that the budget admits it.
func (t backgroundTable) run(ctx context.Context, work func(context.Context, backend.Budget) error) error {
	return t.rule.background(ctx, t.purpose, func(ctx context.Context, budget *ticket) error {
		ctx, cancel := context.WithTimeout(ctx, t.rule.guard.timeout)
		defer cancel()
		return work(ctx, budget)
	})
}
