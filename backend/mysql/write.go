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
	"levee/backend/sqlsource"
	"levee/backend/sqlwrite"
	"levee/backend/value"
)

// This file, domain.go and parents.go are the sqlwrite.Dialect.

// maxSilence is the seconds for which a frozen process keeps its locks.
const maxSilence = 5

// CheckWritable fails if the server would log the rule's writes as statements,
// which InnoDB refuses under READ COMMITTED. Its filters may leave the database
// out of the log, so running emptyWrite decides.
func (*dialect) CheckWritable(ctx context.Context, s *session, p *sqlsource.Plan, emptyWrite string) error {
	rec, err := s.Record(ctx, "SELECT @@log_bin AND @@sql_log_bin AS logged, @@binlog_format AS format")
	if err != nil || rec["logged"] != "1" || rec["format"] != "STATEMENT" {
		return err
	}
	err = s.Exec(ctx, emptyWrite)
	if n := errorNumber(err); n != erStatementFormat && n != erReadOnly {
		return err
	}
	s.Reusable = false // a connection keeps the format that it started with
	return sqlsource.RuleError(p.Rule, "write", "MySQL refuses Levee's writes, which use READ COMMITTED, while binlog_format is STATEMENT;"+
		" run SET GLOBAL binlog_format = 'ROW' and put that in the server's configuration, or set write: aside")
}

// Transaction swaps the settings for reads with those for writes. The SQL mode is fixed, because
// the server's could truncate a value, turn "" into NULL or take the ID 0 to mean the next one.
//
// Unless it waits, a lock that NOWAIT does not cover, as on a gap or in a trigger, costs no wait
// on MariaDB and a second on MySQL.
func (d *dialect) Transaction(seconds int, waits bool) sqlwrite.TransactionSQL {
	lockWaits := ""
	if waits {
		lockWaits = fmt.Sprintf(" innodb_lock_wait_timeout = %[1]d, lock_wait_timeout = %[1]d,", seconds)
	}
	mode := "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO"
	if d.hasMode("ALLOW_INVALID_DATES") {
		mode += ",ALLOW_INVALID_DATES"
	}
	begin := fmt.Sprintf("SET @levee_mode = @@sql_mode, @levee_zone = @@time_zone, @levee_row = @@innodb_lock_wait_timeout,"+
		" @levee_idle = @@wait_timeout, @levee_read = @@net_read_timeout, @levee_write = @@net_write_timeout,"+
		" sql_mode = '%s',%[4]s"+
		" wait_timeout = %[3]d, net_read_timeout = %[3]d, net_write_timeout = %[3]d, autocommit = 0"+
		" /*M! , @levee_time = @@max_statement_time, max_statement_time = %[2]d */"+
		" /*!80000 , @levee_time = @@max_execution_time, max_execution_time = %[2]d000 */",
		mode, seconds+1, maxSilence, lockWaits)
	return sqlwrite.TransactionSQL{Begin: begin, Commit: commitSQL, Restart: "ROLLBACK"}
}

// commitSQL restores the settings for reads. Turning autocommit on commits, which saves a statement.
const commitSQL = "SET autocommit = 1, sql_mode = @levee_mode, time_zone = @levee_zone, innodb_lock_wait_timeout = @levee_row," +
	" lock_wait_timeout = 1, wait_timeout = @levee_idle, net_read_timeout = @levee_read, net_write_timeout = @levee_write" +
	" /*M! , max_statement_time = @levee_time */ /*!80000 , max_execution_time = @levee_time */"

func (d *dialect) MaxStatementBytes() (limit int, setting string) {
	return d.maxPacket, "MySQL's max_allowed_packet"
}

// Cell states the parameter's type, which the servers would otherwise guess.
func (*dialect) Cell(cell *value.Cell) sqlsource.Statement {
	switch cell.Kind {
	case value.Null:
		return sqlsource.SQL("NULL")
	case value.Bytes:
		return sqlsource.SQL("CAST(? AS BINARY)", cell.Data)
	case value.Instant:
		return sqlsource.SQL("FROM_UNIXTIME(CAST(? AS DECIMAL(16, 6)))", cell.Data)
	}
	return sqlsource.SQL("CONVERT(? USING utf8mb4)", cell.Data)
}

func (*dialect) EndCase(string) string { return " END" }

// AfterWrite writes again, in UTC, each TIMESTAMP that the session's clock
// shows twice. The first write cannot be in UTC, because defaults and triggers
// would then put UTC into DATETIME columns.
func (d *dialect) AfterWrite(ctx context.Context, tx *sqlwrite.Tx, rows []*sqlwrite.MergedRow) error {
	isAmbiguous := func(cell *value.Cell) bool { return cell.Kind == value.Instant && isRepeated(cell.At.In(d.zone)) }
	rows = slices.DeleteFunc(rows, func(r *sqlwrite.MergedRow) bool { return !r.HasChanged(isAmbiguous) })
	if len(rows) == 0 {
		return nil
	}
	if err := tx.Session.Exec(ctx, "SET time_zone = '+00:00'"); err != nil {
		return err
	}
	err := tx.Rewrite(ctx, rows, isAmbiguous)
	if err == nil || d.Rejection(err) != nil {
		if err := tx.Session.Exec(ctx, "SET time_zone = @levee_zone"); err != nil {
			return err
		}
	}
	return err
}

// isRepeated reports whether clocks in at's zone show its time at another moment too.
func isRepeated(at time.Time) bool {
	_, offset := at.Zone()
	return slices.ContainsFunc([]time.Duration{-24 * time.Hour, 24 * time.Hour}, func(shift time.Duration) bool {
		_, other := at.Add(shift).Zone()
		_, atTwin := at.Add(time.Duration(offset-other) * time.Second).Zone()
		return other != offset && atTwin == other
	})
}

// Rejection takes only names from the server's message, which can quote other rows.
func (*dialect) Rejection(err error) error {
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
	return &backend.ValueError{Problem: fmt.Sprintf("%s (MySQL error %d)", problem, e.Number)}
}
