package mysql

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"levee/backend"
)

const (
	progressTableName = "levee_progress"
	// progressDays is how long a record is kept, and so the age of the oldest
	// snapshot of Redis that is safe to restore.
	progressDays = 90
	// maxPruned bounds the records that one statement deletes.
	maxPruned = 10_000
)

// A progressTable records the queued writes that are settled. It lies beside the
// rule's table, and has four kinds of record:
//
//	writer:WRITER           the number of the writer's last settled write
//	rejected:WRITER-NUMBER  why that write was rejected
//	key:DIGEST              the origin of a key's last settled write, from its first rejection on
//	row:DIGEST              the rowMark of a key's last rejected write
type progressTable struct{ schema string }

func (p *plan) progress() progressTable { return progressTable{p.table.schema} }

func writerRecord(o backend.Origin) string   { return "writer:" + o.Writer }
func rejectedRecord(o backend.Origin) string { return "rejected:" + o.String() }

func (p *plan) keyRecord(key string) string {
	digest := sha256.Sum256([]byte(p.rule.Name + " " + key))
	return fmt.Sprintf("key:%x", digest[:16])
}

func (t progressTable) sql() string { return quote(t.schema) + "." + quote(progressTableName) }

func (t progressTable) createSQL() string {
	return "CREATE TABLE IF NOT EXISTS " + t.sql() +
		" (name VARBINARY(100) PRIMARY KEY, value BLOB NOT NULL, changed DATETIME NOT NULL, KEY (changed)) ENGINE=InnoDB"
}

// upsertSQL inserts records, and makes the assignments in those that exist.
func (t progressTable) upsertSQL(records map[string]string, names []string, assignments string) *statement {
	var s statement
	s.add("INSERT INTO " + t.sql() + " (name, value, changed)")
	separator := " VALUES "
	for _, name := range names {
		s.add(separator+"(?, ?, UTC_TIMESTAMP())", name, records[name])
		separator = ", "
	}
	s.add(" ON DUPLICATE KEY UPDATE " + assignments)
	return &s
}

const (
	keepRecord    = "value = value"
	replaceRecord = "value = VALUES(value), changed = VALUES(changed)"
	// replaceUntracked replaces only an origin that has the number 0.
	replaceUntracked = "value = IF(value LIKE '%-0', VALUES(value), value)"
)

// put locks the records in the order of their names, which avoids deadlocks.
func (t progressTable) put(ctx context.Context, s *session, records map[string]string, assignments string) error {
	for names := range slices.Chunk(slices.Sorted(maps.Keys(records)), maxStatementRows) {
		if _, err := s.sendOnce(ctx, t.upsertSQL(records, names, assignments)); err != nil {
			return err
		}
	}
	return nil
}

// get returns the records that exist.
func (t progressTable) get(ctx context.Context, s *session, names []string) (map[string]string, error) {
	values := map[string]string{}
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(names))), maxStatementRows) {
		var query statement
		separator := "SELECT name, value FROM " + t.sql() + " WHERE name IN ("
		for _, name := range chunk {
			query.add(separator+"?", name)
			separator = ", "
		}
		query.add(")")
		records, err := s.sendOnce(ctx, &query)
		if err != nil {
			return nil, err
		}
		for _, rec := range records {
			values[rec["name"]] = rec["value"]
		}
	}
	return values, nil
}

// sendOnce runs a statement whose text is unlikely to recur.
func (s *session) sendOnce(ctx context.Context, st *statement) ([]record, error) {
	records, err := s.records(ctx, st.String(), st.args...)
	if err == nil {
		s.forget(st.String())
	}
	return records, err
}

// prune deletes old records, if the server lets it. No write depends on that.
func (t progressTable) prune(ctx context.Context, s *session) error {
	err := s.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE changed < UTC_TIMESTAMP() - INTERVAL %d DAY ORDER BY changed, name LIMIT %d",
		t.sql(), progressDays, maxPruned))
	if errorNumber(err) != 0 {
		return nil
	}
	return err
}

// checkProgress fails unless the progress table can be used, or made and then
// used. It changes nothing: the server checks grants when it prepares a statement.
func (p *plan) checkProgress(ctx context.Context, s *session) (exists bool, err error) {
	t := p.progress()
	rec, err := s.record(ctx, "SELECT ENGINE AS engine FROM information_schema.TABLES WHERE TABLE_SCHEMA = ? AND TABLE_NAME = ?", t.schema, progressTableName)
	if err != nil {
		return false, err
	}
	exists = rec != nil
	if exists && !strings.EqualFold(rec["engine"], "InnoDB") {
		return true, ruleError(p.rule, "write", "%[1]s must commit together with the rows; run ALTER TABLE %[1]s ENGINE=InnoDB", t.sql())
	}
	statements := []string{"SELECT name, value FROM " + t.sql(), t.upsertSQL(nil, []string{""}, replaceRecord).String()}
	if !exists {
		statements = append(statements, t.createSQL())
	}
	for _, statement := range statements {
		_, err := s.prepare(ctx, statement)
		switch n := errorNumber(err); {
		case err == nil:
			s.forget(statement)
		case isDenied(err):
			return exists, p.needsProgress(s, err)
		case n == erUnknownColumn:
			return exists, ruleError(p.rule, "write", "%s is not Levee's table; rename it: %v", t.sql(), err)
		case n != erUnknownTable && n != erReadOnly:
			return exists, err
		}
	}
	return exists, nil
}

// needsProgress says how to give the user a progress table.
func (p *plan) needsProgress(s *session, cause error) error {
	id := &s.identity
	// A connection keeps the global and database privileges that it started with.
	s.ready = false
	t, at := p.progress(), strings.LastIndexByte(id.user, '@')
	return ruleError(p.rule, "write", "behind records its progress in a table, which the user in mysql.dsn may not create or use (%v);"+
		" run %s; GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO '%s'@'%s';", cause, t.createSQL(), t.sql(), id.user[:at], id.user[at+1:])
}

// createProgress makes the progress table, unless it exists.
func (p *plan) createProgress(ctx context.Context, s *session) error {
	exists, err := p.checkProgress(ctx, s)
	if err != nil || exists {
		return err
	}
	err = s.exec(ctx, p.progress().createSQL())
	if isDenied(err) {
		return p.needsProgress(s, err)
	}
	return err
}

func (src *source) ProgressTable() (name string, exists bool) {
	return src.plan.Load().table.schema + "." + progressTableName, src.foundProgress
}
