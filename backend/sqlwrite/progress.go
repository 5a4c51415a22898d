package sqlwrite

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"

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

// A progress reads and writes one rule's records, on one session.
type progress struct {
	*sqlsource.Plan
	session *sqlsource.Session
	// found has the records that were read, and changed those to be written.
	found, changed map[string]string
}

func newProgress(s *sqlsource.Session, p *sqlsource.Plan) *progress {
	return &progress{p, s, map[string]string{}, map[string]string{}}
}

func writerRecord(o backend.Origin) string   { return "writer:" + o.Writer }
func rejectedRecord(o backend.Origin) string { return "rejected:" + o.String() }

func (pr *progress) keyRecord(key string) string { return "key:" + pr.keyDigest(key) }
func (pr *progress) rowRecord(key string) string { return "row:" + pr.keyDigest(key) }

func (pr *progress) keyDigest(key string) string { return digest([]byte(pr.Rule.Name + " " + key)) }

func digest(text []byte) string {
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%x", sum[:16])
}

// ProgressSQL returns the quoted name of the progress table of p's rule.
func ProgressSQL(p *sqlsource.Plan) string {
	return sqlsource.TableName{Schema: p.Table.Schema, Name: ProgressTableName}.Quoted(p.Quote)
}

// write stores the changed records. It locks them in the order of their names, which avoids deadlocks.
func (pr *progress) write(ctx context.Context, onConflict OnConflict) error {
	defer clear(pr.changed)
	return Send(ctx, pr.session, pr.Plan, slices.Sorted(maps.Keys(pr.changed)), func(names []string) sqlsource.Statement {
		pairs := sqlsource.Map(names, func(name string) sqlsource.Statement { return sqlsource.SQL("?, ?", name, pr.changed[name]) })
		return queueDialect(pr.Plan).PutProgress(ProgressSQL(pr.Plan), pairs, onConflict)
	})
}

// read adds the named records that exist to found.
func (pr *progress) read(ctx context.Context, names []string) error {
	selectNamed := func(some []string) sqlsource.Statement {
		list := sqlsource.Join(", ", sqlsource.Map(some, func(name string) sqlsource.Statement { return sqlsource.SQL("?", name) })...)
		return list.Between("SELECT name, value FROM "+ProgressSQL(pr.Plan)+" WHERE name IN (", ")")
	}
	return Send(ctx, pr.session, pr.Plan, slices.Compact(slices.Sorted(slices.Values(names))), selectNamed, func(r sqlsource.Result) error {
		return r.EachRecord(func(rec sqlsource.Record) { pr.found[rec["name"]] = rec["value"] })
	})
}

func (pr *progress) isProcessed(o backend.Origin) bool {
	return o.Number <= number(pr.found[writerRecord(o)])
}

func number(record string) uint64 {
	n, _ := strconv.ParseUint(record, 10, 64) // 0 if there is no record
	return n
}
