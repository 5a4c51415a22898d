package mysql

import (
	"context"
	"errors"
	"fmt"
	"time"

	"levee/backend"
)

// A transaction is one attempt at a Write or an Apply.
type transaction struct {
	*plan
	session *session
	whole   bool
	// waits is set if it waits for locks.
	waits    bool
	order    *order
	rejected []error
	// applied is set once there are changes to commit, and saved while the
	// savepoint is past all of them.
	applied, saved bool
}

// errRejected ends a transaction that must be whole.
var errRejected = errors.New("an upsert was rejected")

// transact commits what work does, and starts again after a deadlock.
func transact(ctx context.Context, s *session, p *plan, waits bool, work func(*transaction) error) error {
	for attempt := 1; ; attempt++ {
		tx := transaction{plan: p, session: s, waits: waits}
		switch err := tx.run(ctx, work); {
		case errorNumber(err) == erDeadlock && attempt < maxAttempts && s.ready:
		case isLocked(err):
			return fmt.Errorf("%w: %w", backend.ErrLocked, err)
		default:
			return err
		}
	}
}

// run leaves the session ready only if it is as it was found. Otherwise the pool
// closes the connection, which rolls back.
func (tx *transaction) run(ctx context.Context, work func(*transaction) error) error {
	s := tx.session
	s.ready = false
	seconds := int(defaultPatience / time.Second)
	if deadline, ok := ctx.Deadline(); ok {
		seconds = int(max(time.Until(deadline), 0)/time.Second) + 1
	}
	if err := s.exec(ctx, tx.beginSQL(seconds)); err != nil {
		return err
	}
	defer func(forReads time.Duration) { s.serverLimit = forReads }(s.serverLimit)
	// That is the limit of a statement. MySQL looks for locks that have timed out once a second.
	s.serverLimit = time.Duration(seconds+1) * time.Second
	err := work(tx)
	if err == nil {
		err = s.exec(ctx, endSQL)
		s.ready = err == nil
		return err
	}
	s.ready = s.exec(ctx, "ROLLBACK") == nil && s.exec(ctx, endSQL) == nil
	if errors.Is(err, errRejected) {
		return nil
	}
	return err
}

// beginSQL opens a transaction and swaps the settings for reads with those for
// writes. The mode is fixed, because the server's could truncate a value, turn
// "" into NULL or take the ID 0 to mean the next one.
func (tx *transaction) beginSQL(seconds int) string {
	lockWaits := ""
	if tx.waits {
		lockWaits = fmt.Sprintf(" innodb_lock_wait_timeout = %[1]d, lock_wait_timeout = %[1]d,", seconds)
	}
	mode := "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO"
	if tx.server.hasMode("ALLOW_INVALID_DATES") {
		mode += ",ALLOW_INVALID_DATES"
	}
	return fmt.Sprintf("SET @levee_mode = @@sql_mode, @levee_zone = @@time_zone, @levee_row = @@innodb_lock_wait_timeout,"+
		" @levee_idle = @@wait_timeout, @levee_read = @@net_read_timeout, @levee_write = @@net_write_timeout,"+
		" sql_mode = '%s',%[4]s"+
		" wait_timeout = %[3]d, net_read_timeout = %[3]d, net_write_timeout = %[3]d, autocommit = 0"+
		" /*M! , @levee_time = @@max_statement_time, max_statement_time = %[2]d */"+
		" /*!80000 , @levee_time = @@max_execution_time, max_execution_time = %[2]d000 */",
		mode, seconds+1, maxSilence, lockWaits)
}

// writeLock is the clause with which the transaction locks rows. A lock that it meets in
// any other way, as on a gap or in a trigger, costs no wait on MariaDB and a second on MySQL.
func (tx *transaction) writeLock() string {
	if tx.waits {
		return " FOR UPDATE"
	}
	return " FOR UPDATE NOWAIT"
}

// endSQL undoes beginSQL. Turning autocommit on commits, which saves a statement.
const endSQL = "SET autocommit = 1, sql_mode = @levee_mode, time_zone = @levee_zone, innodb_lock_wait_timeout = @levee_row," +
	" lock_wait_timeout = 1, wait_timeout = @levee_idle, net_read_timeout = @levee_read, net_write_timeout = @levee_write" +
	" /*M! , max_statement_time = @levee_time */ /*!80000 , max_execution_time = @levee_time */"

// applyOrBisect applies changes together if it can, and otherwise half by half. After
// a waitError, the changes before its position stand.
func (tx *transaction) applyOrBisect(ctx context.Context, changes []change) error {
	cause, err := tx.try(ctx, changes)
	if len(changes) == 1 && errorNumber(cause) == erDuplicate && err == nil {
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
	if tx.order.holdsRejected(position, cause) {
		return waitError{position}
	}
	tx.rejected[position] = rejection(cause)
	if tx.whole {
		return errRejected
	}
	return nil
}

// try applies all of changes, or none and returns the cause of their rejection.
func (tx *transaction) try(ctx context.Context, changes []change) (cause, err error) {
	undo := "ROLLBACK"
	if tx.applied {
		undo = "ROLLBACK TO levee"
		if !tx.saved {
			if err := tx.session.exec(ctx, "SAVEPOINT levee"); err != nil {
				return nil, err
			}
			tx.saved = true
		}
	}
	switch err := tx.apply(ctx, changes); {
	case err == nil:
		tx.applied, tx.saved = true, false
		return nil, nil
	case rejection(err) == nil && !errors.Is(err, errTooEarly):
		return nil, err
	default:
		return err, tx.session.exec(ctx, undo)
	}
}
