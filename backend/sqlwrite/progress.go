package sqlwrite

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"levee/backend"
	"levee/backend/sqlsource"
)

const (
	// ProgressTableName is the table that records which queued writes are processed. It lies beside
	// the rule's table. Its columns name and value hold four kinds of record:
	//
	//	writer:WRITER           the number of the writer's last processed write
	//	rejected:WRITER-NUMBER  why that write was rejected
	//	key:DIGEST              the origin of a key's last processed write, from its first rejection on
	//	row:DIGEST              the rowState after a key's last rejected write
	ProgressTableName = "levee_progress"
	// ProgressDays is how long a record is kept, and so the age of the oldest
	// snapshot of Redis that is safe to restore.
	ProgressDays = 90
)

// An OnConflict says what happens to a record that exists already.
type OnConflict int

const (
	// KeepRecord only locks the record.
	KeepRecord OnConflict = iota
	ReplaceRecord
	// ReplaceUntracked replaces only a value that ends in "-0", as the origin of an untracked letter does.
	ReplaceUntracked
)

// A progressTable reads and writes one rule's records, on one session.
type progressTable struct {
	*sqlsource.Plan
	session *sqlsource.Session
}

func writerRecord(o backend.Origin) string   { return "writer:" + o.Writer }
func rejectedRecord(o backend.Origin) string { return "rejected:" + o.String() }

func (t progressTable) keyRecord(key string) string { return "key:" + t.keyDigest(key) }
func (t progressTable) rowRecord(key string) string { return "row:" + t.keyDigest(key) }

func (t progressTable) keyDigest(key string) string { return digest([]byte(t.Rule.Name + " " + key)) }

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%x", sum[:16])
}

// ProgressSQL returns the quoted name of the progress table of p's rule.
func ProgressSQL(p *sqlsource.Plan) string {
	return sqlsource.TableName{Schema: p.Table.Schema, Name: ProgressTableName}.Quoted(p.Quote)
}

// put locks the records in the order of their names, which avoids deadlocks.
func (t progressTable) put(ctx context.Context, records map[string]string, onConflict OnConflict) error {
	for names := range slices.Chunk(slices.Sorted(maps.Keys(records)), MaxStatementRows) {
		pairs := sqlsource.Map(names, func(name string) sqlsource.Statement { return sqlsource.SQL("?, ?", name, records[name]) })
		if _, err := t.sendOnce(ctx, queueDialect(t.Plan).PutProgress(ProgressSQL(t.Plan), pairs, onConflict)); err != nil {
			return err
		}
	}
	return nil
}

// get returns the records that exist.
func (t progressTable) get(ctx context.Context, names []string) (map[string]string, error) {
	values := map[string]string{}
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(names))), MaxStatementRows) {
		list := sqlsource.Map(chunk, func(name string) sqlsource.Statement { return sqlsource.SQL("?", name) })
		records, err := t.sendOnce(ctx, sqlsource.Join(", ", list...).Between("SELECT name, value FROM "+ProgressSQL(t.Plan)+" WHERE name IN (", ")"))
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
func (t progressTable) sendOnce(ctx context.Context, st sqlsource.Statement) ([]sqlsource.Record, error) {
	defer t.session.Forget(st.SQL)
	return t.session.Records(ctx, st.SQL, st.Args...)
}
