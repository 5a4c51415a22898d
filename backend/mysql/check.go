package mysql

import (
	"context"
	"fmt"

	"levee/backend"
)

var _ backend.Checker = (*source)(nil)

// CheckSchema implements backend.Checker. It only prepares the rule's statement, which the server does not count as one.
func (src *source) CheckSchema(ctx context.Context, budget backend.Budget) error {
	err := src.db.withSession(ctx, budget, func(s *session) error {
		p := src.plan.Load()
		stmt, err := s.PrepareContext(ctx, p.anyLoadSQL())
		if err == nil {
			return stmt.Close()
		}
		if isRefusal(err) {
			return src.replan(ctx, s, p)
		}
		return err
	})
	if isRefusal(err) || isRuleError(err) {
		return fmt.Errorf("%w: %w", backend.ErrStatement, err)
	}
	return err
}

// Refresh implements backend.Checker.
func (src *source) Refresh(ctx context.Context, budget backend.Budget) error {
	return src.db.withSession(ctx, budget, func(s *session) error {
		src.refresh(ctx, s)
		return nil
	})
}
