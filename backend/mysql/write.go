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
	if !p.unique {
		return ruleError(p.rule, "write", "no unique index lies within (%s), so a key may name several rows; add one, or set write: aside", p.keys.columns())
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
	statements := []string{p.tableSQL("FALSE") + " FOR UPDATE"}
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

func (src *source) Write(ctx context.Context, budget backend.Budget, upserts []backend.Upsert, mode backend.WriteMode, beforeCommit func() error) (rejected []error, err error) {
	err = src.withPlan(ctx, budget, "write to", func(s *session, p *plan) error {
		p, changes, invalid := src.decodeAll(ctx, s, p, upserts)
		rejected = invalid
		if len(changes) == 0 || mode.Whole && len(changes) < len(upserts) {
			return nil
		}
		return transact(ctx, s, p, mode.Waits, func(tx *transaction) error {
			rejected = slices.Clone(invalid)
			tx.whole, tx.rejected = mode.Whole, rejected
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
