package mysql

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"levee/backend/sqlsource"
	"levee/backend/sqlwrite"
)

// This file is the sqlwrite.QueueDialect.

// maxPruned bounds the records that one statement deletes.
const maxPruned = 10_000

func createProgressSQL(p *sqlsource.Plan) string {
	return "CREATE TABLE IF NOT EXISTS " + sqlwrite.ProgressSQL(p) +
		" (name VARBINARY(100) PRIMARY KEY, value BLOB NOT NULL, changed DATETIME NOT NULL, KEY (changed)) ENGINE=InnoDB"
}

func (*dialect) PutProgress(table string, pairs []sqlsource.Statement, onConflict sqlwrite.OnConflict) sqlsource.Statement {
	assignments := "value = value"
	switch onConflict {
	case sqlwrite.ReplaceRecord:
		assignments = "value = VALUES(value), changed = VALUES(changed)"
	case sqlwrite.ReplaceUntracked:
		assignments = "value = IF(value LIKE '%-0', VALUES(value), value)"
	}
	rows := sqlsource.Join(", UTC_TIMESTAMP()), (", pairs...)
	return rows.Between("INSERT INTO "+table+" (name, value, changed) VALUES (", ", UTC_TIMESTAMP()) ON DUPLICATE KEY UPDATE "+assignments)
}

func (*dialect) PrepareProgress(ctx context.Context, s *session, p *sqlsource.Plan) error {
	exists, err := checkProgress(ctx, s, p)
	if err == nil && !exists {
		err = s.Exec(ctx, createProgressSQL(p))
	}
	if classify(err).Denied {
		return needsProgress(s, p, err)
	} else if err != nil {
		return err
	}
	err = s.Exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE changed < UTC_TIMESTAMP() - INTERVAL %d DAY ORDER BY changed, name LIMIT %d",
		sqlwrite.ProgressSQL(p), sqlwrite.ProgressDays, maxPruned))
	if errorNumber(err) != 0 {
		return nil // no write depends on the pruning
	}
	return err
}

// checkProgress fails unless the progress table can be used, or created and then
// used. It changes nothing: the server checks grants when it prepares a statement.
func checkProgress(ctx context.Context, s *session, p *sqlsource.Plan) (exists bool, err error) {
	rec, err := tableStatus(ctx, s, sqlsource.TableName{Schema: p.Table.Schema, Name: sqlwrite.ProgressTableName}, "ENGINE AS engine")
	if err != nil {
		return false, err
	}
	table, exists := sqlwrite.ProgressSQL(p), rec != nil
	if exists && !strings.EqualFold(rec["engine"], "InnoDB") {
		return true, sqlsource.RuleError(p.Rule, "write", "%[1]s must commit together with the rows; run ALTER TABLE %[1]s ENGINE=InnoDB", table)
	}
	put := new(dialect).PutProgress(table, []sqlsource.Statement{sqlsource.SQL("?, ?")}, sqlwrite.ReplaceRecord)
	statements := []string{"SELECT name, value FROM " + table, put.SQL}
	if !exists {
		statements = append(statements, createProgressSQL(p))
	}
	for _, statement := range statements {
		err := s.Validate(ctx, statement)
		switch n := errorNumber(err); {
		case classify(err).Denied:
			return exists, needsProgress(s, p, err)
		case n == erUnknownColumn:
			return exists, sqlsource.RuleError(p.Rule, "write", "%s is not Levee's table; rename it: %v", table, err)
		case err != nil && n != erUnknownTable && n != erReadOnly:
			return exists, err
		}
	}
	return exists, nil
}

// needsProgress says how to give the user a progress table.
func needsProgress(s *session, p *sqlsource.Plan, cause error) error {
	s.Reusable = false // a connection keeps the global and database privileges that it started with
	return sqlsource.RuleError(p.Rule, "write", "behind records its progress in a table, which the user in mysql.dsn may not create or use (%v);"+
		" run %s; GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s;", cause, createProgressSQL(p), sqlwrite.ProgressSQL(p), account(s.Identity))
}

func (src *source) ProgressTable() (name string, exists bool) {
	return src.Plan().Table.Schema + "." + sqlwrite.ProgressTableName, src.foundProgress
}

// Referrers looks in the table's own schema only, since MariaDB opens every table that it looks at.
func (d *dialect) Referrers(ctx context.Context, s *session, t sqlsource.TableName) (sqlwrite.Referrers, error) {
	records, err := s.Records(ctx, d.WithTimeLimit(sqlsource.SlowLimit, `SELECT TABLE_NAME AS child, REFERENCED_COLUMN_NAME AS name FROM information_schema.KEY_COLUMN_USAGE
		WHERE TABLE_SCHEMA = ? AND REFERENCED_TABLE_SCHEMA = ? AND REFERENCED_TABLE_NAME = ?`), t.Schema, t.Schema, t.Name)
	found := sqlwrite.Referrers{}
	for _, rec := range records {
		name := strings.ToLower(rec["name"])
		found[name] = append(found[name], rec["child"])
	}
	return found, err
}

var foreignKeyMessage = regexp.MustCompile("\\(`[^`]+`\\.`([^`]+)`, CONSTRAINT .* REFERENCES (?:`[^`]+`\\.)?`([^`]+)` \\(")

// ForeignKeyViolation reads the server's message, which names no table to a user who has no right to it.
func (*dialect) ForeignKeyViolation(err error) (tables []string, is bool) {
	switch errorNumber(err) {
	case erNoParent, erNoParentNamed, erHasChild, erHasChildNamed:
		if match := foreignKeyMessage.FindStringSubmatch(err.Error()); match != nil {
			tables = match[1:]
		}
		return tables, true
	}
	return nil, false
}
