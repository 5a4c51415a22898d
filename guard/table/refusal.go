package table

import (
	"context"
	"errors"

	"levee/backend"
	"levee/guard/failure"
)

// A refusal is the error of a database that works, but will not run the rule's SQL.
type refusal struct {
	err error
	// id is an ID that was being loaded, or nil.
	id backend.ID
}

// noteRefusal records whether a load or Bind was refused. An outage says nothing about the rule.
func (t *Table) noteRefusal(id backend.ID, err error) {
	_, isWrong := errors.AsType[*backend.RuleError](err)
	switch {
	case errors.Is(err, backend.ErrRow):
	case isWrong || errors.Is(err, backend.ErrStatement) || errors.Is(err, backend.ErrUnfit):
		t.refusal.Store(&refusal{err, id})
	case err == nil && t.refusal.Load() != nil:
		t.refusal.Store(nil)
	}
}

// Refusal returns why the database will not run the rule, or nil.
func (t *Table) Refusal() error {
	if r := t.refusal.Load(); r != nil {
		return r.err
	}
	return nil
}

// WhyUnbound returns what to tell a client while the Table is not bound.
func (t *Table) WhyUnbound() error {
	if refusal := t.Refusal(); refusal != nil {
		return failure.OfRule(refusal)
	}
	return failure.ErrDatabase
}

// Check notices that the schema no longer fits the rule, or fits again, whether or not anybody misses a key.
func (t *Table) Check(ctx context.Context, ticket backend.Budget) {
	checker, isChecker := t.bound.Load().loader.(backend.SchemaChecker)
	if r := t.refusal.Load(); isChecker && (r == nil || r.id == nil) {
		t.noteRefusal(nil, checker.CheckSchema(ctx, ticket))
	}
}

// retryRefused notices that the schema has been mended, whether or not anybody misses a key.
func (t *Table) retryRefused(ctx context.Context) {
	if r := t.refusal.Load(); r != nil && r.id != nil {
		_, _ = t.Inspect(ctx, []backend.ID{r.id})
	}
}
