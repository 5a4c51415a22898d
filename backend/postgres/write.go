package postgres

import (
	"context"
	"fmt"
	"strings"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/backend/sqlwrite"
	"levee/backend/value"
)

// This file and domain.go are the sqlwrite.Dialect.

// CheckWritable refuses arrays, whose JSON does not always tell their elements' values.
func (*dialect) CheckWritable(_ context.Context, _ *session, p *sqlsource.Plan, _ string) error {
	for _, selected := range p.Selected {
		if c, _ := p.Table.Columns.Find(selected.Name); strings.HasSuffix(c.SQLType, "[]") && !c.Generated {
			return sqlsource.RuleError(p.Rule, "write", "%s is an array, which Levee reads but does not write; leave it out of columns, or set write: aside", c.Name)
		}
	}
	return nil
}

// Transaction checks deferred constraints at once, so that a bad row does not fail the COMMIT of the others.
// A frozen process keeps its locks for five seconds.
func (d *dialect) Transaction(seconds int, waits bool) sqlwrite.TransactionSQL {
	lockWait := "'10ms'"
	if waits {
		lockWait = fmt.Sprintf("'%ds'", seconds)
	}
	begin := fmt.Sprintf("BEGIN READ WRITE; SET LOCAL statement_timeout = '%ds'; SET LOCAL lock_timeout = %s;"+
		" SET LOCAL idle_in_transaction_session_timeout = '5s'; SET CONSTRAINTS ALL IMMEDIATE", seconds+1, lockWait)
	return sqlwrite.TransactionSQL{Begin: begin, Commit: "COMMIT", Restart: "ROLLBACK; " + d.db.preamble + begin}
}

func (*dialect) MaxStatementBytes() (limit int, setting string) {
	return 1 << 29, "PostgreSQL's limit"
}

func (*dialect) Cell(cell *value.Cell) sqlsource.Statement {
	switch cell.Kind {
	case value.Null:
		return sqlsource.SQL("NULL")
	case value.Bytes:
		return sqlsource.SQL(bytesParam, cell.Data)
	}
	return sqlsource.SQL("?", cell.Data)
}

// EndCase gives the literals the column's type. They would otherwise be text.
func (*dialect) EndCase(column string) string { return " ELSE " + column + " END" }

func (*dialect) BeforeWrite(context.Context, *sqlwrite.Tx, []*sqlwrite.MergedRow) error { return nil }

func (*dialect) AfterWrite(context.Context, *sqlwrite.Tx, []*sqlwrite.MergedRow) error { return nil }

// Rejection takes only names from the server's error, which can quote other rows.
func (*dialect) Rejection(err error) error {
	e := serverError(err)
	var problem string
	switch code := codeOf(err); {
	case code == uniqueViolation:
		problem = "another row has the same value in a unique index, " + e.ConstraintName
	case code == notNullViolation && e.ColumnName != "":
		problem = e.ColumnName + " cannot be null"
	case code == foreignKeyViolation:
		problem = "the row breaks a foreign key, " + e.ConstraintName
	case code == checkViolation && e.ConstraintName != "":
		problem = "the row breaks a check, " + e.ConstraintName
	case strings.HasPrefix(code, "P0"), strings.HasPrefix(code, "21"):
		problem = "a trigger refused the row"
	case strings.HasPrefix(code, "22"), strings.HasPrefix(code, "23"), strings.HasPrefix(code, "54"):
		problem = "a value does not fit its column or a constraint"
	default:
		return nil
	}
	return &backend.ValueError{Problem: fmt.Sprintf("%s (PostgreSQL error %s)", problem, e.Code)}
}
