package mysql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"

	"levee/backend"
)

const (
	// maxAttempts bounds the transactions that one Write loses to deadlocks.
	maxAttempts = 5
	// maxSilence is the seconds for which a frozen process keeps its locks.
	maxSilence = 5
	// defaultPatience is the wait for a lock when the context has no deadline.
	defaultPatience = time.Minute
)

var _ backend.Writer = (*source)(nil)

// checkWritable prepares the kinds of statement that Write sends, which is when
// the server checks grants.
func (p *plan) checkWritable(ctx context.Context, s *session) error {
	if p.table.view {
		return ruleError(p.rule, "write", "%s is a view; name its base table, or set write: aside", p.table.name)
	}
	var inserted, assigned []string
	for _, f := range p.form.fields {
		if f.settable() {
			inserted, assigned = append(inserted, quote(f.name)), append(assigned, quote(f.name)+" = NULL")
		}
	}
	for _, f := range p.form.keyFields {
		if !f.generated {
			inserted = append(inserted, quote(f.name))
		}
	}
	statements := []string{p.tableSQL("FALSE", " FOR UPDATE")}
	if len(inserted) > 0 {
		statements = append(statements, fmt.Sprintf("INSERT INTO %s (%s) SELECT NULL%s FROM DUAL WHERE FALSE",
			p.table.sql(), strings.Join(inserted, ", "), strings.Repeat(", NULL", len(inserted)-1)))
	}
	if len(assigned) > 0 {
		statements = append(statements, "UPDATE "+p.table.sql()+" SET "+strings.Join(assigned, ", ")+" WHERE FALSE")
	}
	for _, statement := range statements {
		switch _, err := s.prepare(ctx, statement); errorNumber(err) {
		case erTableDenied, erColumnDenied, erDatabaseDenied:
			return ruleError(p.rule, "write", "the user in mysql.dsn needs GRANT INSERT, UPDATE ON %s: %v", p.table.sql(), err)
		case erReadOnly: // reads still work, and a failover may end it
		default:
			if err != nil {
				return err
			}
			s.forget(statement)
		}
	}
	return p.checkLogFormat(ctx, s, statements[len(statements)-1])
}

// checkLogFormat fails if the server would log the rule's writes as statements,
// which InnoDB refuses under READ COMMITTED. Its filters may leave the database
// out of the log, so emptyWrite, which matches no row, has the last word.
func (p *plan) checkLogFormat(ctx context.Context, s *session, emptyWrite string) error {
	rec, err := s.record(ctx, "SELECT @@log_bin AND @@sql_log_bin AS logged, @@binlog_format AS format")
	if err != nil || rec["logged"] != "1" || rec["format"] != "STATEMENT" {
		return err
	}
	err = s.exec(ctx, emptyWrite)
	if n := errorNumber(err); n != erStatementFormat && n != erReadOnly {
		return err
	}
	s.ready = false // a connection keeps the format that it started with
	return ruleError(p.rule, "write", "MySQL refuses Levee's writes, which use READ COMMITTED, while binlog_format is STATEMENT;"+
		" run SET GLOBAL binlog_format = 'ROW' and put that in the server's configuration, or set write: aside")
}

func (src *source) Check(u backend.Upsert) error {
	_, err := src.plan.Load().decode(u)
	if err != nil {
		src.doubted.Store(true)
	}
	return err
}

func (src *source) Write(ctx context.Context, budget backend.Budget, upserts []backend.Upsert, whole bool, beforeCommit func() error) (rejected []error, err error) {
	err = src.withPlan(ctx, budget, "write to", func(s *session, p *plan) error {
		p, changes, invalid := src.decodeAll(ctx, s, p, upserts)
		rejected = invalid
		if len(changes) == 0 || whole && len(changes) < len(upserts) {
			return nil
		}
		return transact(ctx, s, p, func(tx *transaction) error {
			rejected = slices.Clone(invalid)
			tx.whole, tx.rejected = whole, rejected
			if err := tx.applyOrBisect(ctx, changes); err != nil || !tx.applied {
				return err
			}
			return beforeCommit()
		})
	})
	if err != nil {
		return nil, err
	}
	return rejected, nil
}

// decodeAll looks at the schema again if an upsert does not fit, and returns the
// plan that it used.
func (src *source) decodeAll(ctx context.Context, s *session, p *plan, upserts []backend.Upsert) (*plan, []change, []error) {
	changes, invalid := p.decodeAll(upserts)
	if len(changes) < len(upserts) {
		fresh := src.refresh(ctx, s)
		if fresh != p {
			p = fresh
			changes, invalid = p.decodeAll(upserts)
		}
	}
	return p, changes, invalid
}

func (p *plan) decodeAll(upserts []backend.Upsert) (changes []change, rejected []error) {
	rejected = make([]error, len(upserts))
	for i, u := range upserts {
		var c change
		c, rejected[i] = p.decode(u)
		if rejected[i] == nil {
			c.position = i
			changes = append(changes, c)
		}
	}
	return changes, rejected
}

// A transaction is one attempt at a Write or a Settle.
type transaction struct {
	*plan
	session  *session
	whole    bool
	order    *order
	rejected []error
	// applied is set once there are changes to commit, and saved while the
	// savepoint is past all of them.
	applied, saved bool
}

// errRejected ends a transaction that must be whole.
var errRejected = errors.New("an upsert was rejected")

// transact commits what work does, and starts again after a deadlock.
func transact(ctx context.Context, s *session, p *plan, work func(*transaction) error) error {
	for attempt := 1; ; attempt++ {
		tx := transaction{plan: p, session: s}
		err := tx.run(ctx, work)
		if errorNumber(err) != erDeadlock || attempt == maxAttempts || !s.ready {
			return err
		}
	}
}

// run leaves the session ready only if it is as it was found. Otherwise the pool
// closes the connection, which rolls back.
func (tx *transaction) run(ctx context.Context, work func(*transaction) error) error {
	s := tx.session
	s.ready = false
	if err := s.exec(ctx, tx.beginSQL(ctx)); err != nil {
		return err
	}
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
func (tx *transaction) beginSQL(ctx context.Context) string {
	patience := defaultPatience
	if deadline, ok := ctx.Deadline(); ok {
		patience = max(time.Until(deadline), 0)
	}
	mode := "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO"
	if tx.server.hasMode("ALLOW_INVALID_DATES") {
		mode += ",ALLOW_INVALID_DATES"
	}
	return fmt.Sprintf("SET @levee_mode = @@sql_mode, @levee_zone = @@time_zone, @levee_row = @@innodb_lock_wait_timeout,"+
		" @levee_idle = @@wait_timeout, @levee_read = @@net_read_timeout, @levee_write = @@net_write_timeout,"+
		" sql_mode = '%s', innodb_lock_wait_timeout = %[2]d, lock_wait_timeout = %[2]d,"+
		" wait_timeout = %[3]d, net_read_timeout = %[3]d, net_write_timeout = %[3]d, autocommit = 0"+
		" /*M! , @levee_time = @@max_statement_time, max_statement_time = %[2]d */"+
		" /*!80000 , @levee_time = @@max_execution_time, max_execution_time = %[2]d000 */",
		mode, int(patience/time.Second)+1, maxSilence)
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

// rejection returns a *backend.ValueError if a row's contents caused err, and
// otherwise nil. It takes only names from the server's message, which can quote
// other rows.
func rejection(err error) error {
	if v, ok := errors.AsType[*backend.ValueError](err); ok {
		return v
	}
	e, ok := errors.AsType[*mysqldriver.MySQLError](err)
	if !ok {
		return nil
	}
	const marker = " for key "
	var problem string
	class := string(e.SQLState[:2])
	switch e.Number {
	case erDuplicate:
		problem = "another row has the same value in a unique index"
		if i := strings.LastIndex(e.Message, marker); i >= 0 {
			problem += ", " + e.Message[i+len(marker):]
		}
	case 1048, 1263, 1264, 1265, 1364, 1406, 3819, 4025: // these name a column or a check, and no data
		problem = e.Message
	case erNoParent, erNoParentNamed:
		problem = "a foreign key refers to a row that does not exist"
	case erHasChild, erHasChildNamed, 1761, 1762:
		problem = "a foreign key of another row depends on the old value"
	case 1643, 1644:
		problem = "a trigger refused the row"
	case 1526:
		problem = "the table has no partition for the row"
	case 1118, 1300, 1366, 1411, 1416, 1977, 3157, 3643, 3751, 3752, 3753, 3854, 3903, 3904, 3905, 3906, 3907, 3988, 4078, 4079, 6138:
		problem = "a value does not fit its column"
	default:
		switch class {
		case "21", "45":
			problem = "a trigger refused the row"
		case "22", "23":
			problem = "a value does not fit its column or a constraint"
		default:
			return nil
		}
	}
	return valueError("%s (MySQL error %d)", problem, e.Number)
}
