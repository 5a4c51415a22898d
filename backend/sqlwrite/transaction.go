package sqlwrite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/sqlsource"
)

const (
	// maxAttempts bounds the transactions that one batch loses to deadlocks.
	maxAttempts = 5
	// defaultLockWait is the wait for a lock when the context has no deadline.
	defaultLockWait = time.Minute
)

// TransactionSQL has the statements that control a transaction.
type TransactionSQL struct {
	// Begin opens it, and may change the session's settings. Commit restores those.
	Begin, Commit string
	// Restart undoes all changes and releases all locks. It leaves the session as Begin did.
	Restart string
}

// A Tx is a batch of writes, and the latest attempt to commit it.
type Tx struct {
	Session *sqlsource.Session
	Mode    backend.WriteMode

	*valueSchema
	// changes has the upserts that fit their columns. invalid has, for each upsert, nil or why it does not.
	changes []change
	invalid []error
	// These are nil unless the writes are queued.
	mustWait  backend.MustWait
	referrers Referrers

	sql TransactionSQL
	// rejected is invalid, with the *backend.ValueError of each upsert that the server has refused.
	rejected []error
	// applied is set once there are changes to commit.
	applied bool
}

// errRejected ends a transaction whose mode is Whole.
var errRejected = errors.New("an upsert was rejected")

// commit commits what work does, and starts again after a deadlock.
func (tx *Tx) commit(ctx context.Context, work, beforeCommit func() error) error {
	for attempt := 1; ; attempt++ {
		tx.rejected, tx.applied = slices.Clone(tx.invalid), false
		err := tx.run(ctx, work, beforeCommit)
		switch failure := tx.Session.Classify(err); {
		case failure.Deadlock && attempt < maxAttempts && tx.Session.Reusable:
		case failure.Locked:
			return fmt.Errorf("%w: %w", backend.ErrLocked, err)
		default:
			return err
		}
	}
}

// run leaves the session reusable only if it is as it was found. Otherwise the pool
// closes the connection, which rolls back.
func (tx *Tx) run(ctx context.Context, work, beforeCommit func() error) error {
	s := tx.Session
	s.Reusable = false
	seconds := int(defaultLockWait / time.Second)
	if deadline, ok := ctx.Deadline(); ok {
		seconds = int(max(time.Until(deadline), 0)/time.Second) + 1
	}
	tx.sql = tx.dialect.Transaction(seconds, tx.Mode.Waits)
	if err := s.Exec(ctx, tx.sql.Begin); err != nil {
		return err
	}
	defer func(forReads time.Duration) { s.ServerLimit = forReads }(s.ServerLimit)
	// A server may take a further second to notice that a lock wait has timed out.
	s.ServerLimit = time.Duration(seconds+1) * time.Second
	err := work()
	if err == nil && tx.applied {
		err = beforeCommit()
	}
	if err == nil {
		err = s.Exec(ctx, tx.sql.Commit)
		s.Reusable = err == nil
		return err
	}
	s.Reusable = s.Exec(ctx, tx.sql.Restart) == nil && s.Exec(ctx, tx.sql.Commit) == nil
	if errors.Is(err, errRejected) {
		return nil
	}
	return err
}

// lockClause is how the transaction locks rows.
func (tx *Tx) lockClause() string {
	if tx.Mode.Waits {
		return " FOR UPDATE"
	}
	return " FOR UPDATE NOWAIT"
}

// applyOrBisect applies changes together if it can, and otherwise half by half. After
// a waitError, the changes before its position stand.
func (tx *Tx) applyOrBisect(ctx context.Context, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	cause, err := tx.try(ctx, changes)
	if len(changes) == 1 && tx.Session.Classify(cause).Duplicate && err == nil {
		// Someone may have inserted this ID since it was found missing.
		cause, err = tx.try(ctx, changes)
	}
	if err != nil || cause == nil {
		return err
	}
	if half := len(changes) / 2; half > 0 {
		if err := tx.applyOrBisect(ctx, changes[:half]); err != nil {
			return err
		}
		return tx.applyOrBisect(ctx, changes[half:])
	}
	position := changes[0].position
	if tx.delaysRejected(position, cause) {
		return waitError{position}
	}
	tx.rejected[position] = tx.rejection(cause)
	if tx.Mode.Whole {
		return errRejected
	}
	return nil
}

// try applies all of changes, or none and returns the cause of their rejection.
func (tx *Tx) try(ctx context.Context, changes []change) (cause, err error) {
	undo := tx.sql.Restart
	if tx.applied {
		undo = "ROLLBACK TO levee"
		if err := tx.Session.Exec(ctx, "SAVEPOINT levee"); err != nil {
			return nil, err
		}
	}
	err = tx.apply(ctx, changes)
	switch _, mustWait := errors.AsType[waitError](err); {
	case err == nil:
		tx.applied = true
		return nil, nil
	case tx.rejection(err) == nil && !mustWait:
		return nil, err
	default:
		return err, tx.Session.Exec(ctx, undo)
	}
}

// rejection returns a *backend.ValueError if a row's contents caused err, and otherwise nil.
func (tx *Tx) rejection(err error) error {
	if v, ok := errors.AsType[*backend.ValueError](err); ok {
		return v
	}
	return tx.dialect.Rejection(err)
}
