// Package sqlsource reads the rows behind rules from any SQL database. It has the connection
// pool, the plan of each rule, batched loads and paged scans. A kind of database supplies a
// Driver and a Dialect.
//
// A read takes no row lock, and reports absence only when the server said so. The caller's
// budget is asked before every statement.
package sqlsource

import (
	"context"
	"database/sql/driver"
	"time"

	"levee/backend/value"
	"levee/config"
)

// A Driver connects to one server, and interprets its answers.
type Driver interface {
	// Connect logs in, on a socket that it opens by DialSocket with ctx.
	Connect(ctx context.Context, login Login) (Conn, error)
	// Validate has the server check a statement's names and grants, without running it.
	Validate(ctx context.Context, s *Session, sql string) error
	// Identify updates s.Identity with one statement. The identity is empty on a new connection.
	Identify(ctx context.Context, s *Session) error
	// ColumnsOf describes the current result of rows.
	ColumnsOf(rows driver.Rows) []value.Column
	// Classify returns the zero Failure for an error that the server did not send.
	Classify(err error) Failure
	// Describe reads the schema of a rule's table. It returns a new Dialect for each Plan.
	Describe(ctx context.Context, s *Session, rule *config.Rule) (*Table, Dialect, error)
}

// A Failure says what a server's error means. Several fields can be set at once.
type Failure struct {
	FromServer bool
	// Refused means that the server would reject the statement again. Denied means that a grant
	// is missing, and UnknownName that a table, column or index does not exist.
	Refused, Denied, UnknownName bool
	// Locked means that another transaction holds a lock. A deadlock sets both.
	Locked, Deadlock bool
	// BadValue means that the statement failed on what some row holds.
	BadValue bool
	// Duplicate means that a unique index refused a row, and BadLogin that the user or the password is wrong.
	Duplicate, BadLogin bool
	TimedOut, ReadOnly  bool
}

// A Dialect is all that differs between kinds of database in reading one rule's rows.
type Dialect interface {
	Syntax
	Isolation
	// Zone is the time zone in which the server shows times.
	Zone() *time.Location
	// ColumnsOfTable returns the columns of any table or view.
	ColumnsOfTable(ctx context.Context, s *Session, name TableName) (Columns, error)
	// EstimateRows guesses the size of a table without counting.
	EstimateRows(ctx context.Context, s *Session, name TableName) (int, error)
	// Complete is the last step in making a Plan. It adds the dialect's own checks.
	Complete(ctx context.Context, s *Session, p *Plan) error
}

// A Syntax spells SQL for one server. It does no I/O.
type Syntax interface {
	Quote(name string) string
	// DefaultSchema is the schema of a table that is named without one. It may be empty.
	DefaultSchema() string
	// Tokenise splits SQL from the configuration. It refuses text that might hide code.
	Tokenise(sql string) ([]Token, error)
	// NewKey describes a key column under its settings from ids. Its error says what to change.
	NewKey(c Column, check config.IDCheck) (Key, error)
	// Inline writes a statement's values into its text, so that it takes one round trip, and can share that.
	Inline(st Statement) string
	// WithTimeLimit gives a SELECT its own time limit in place of the session's.
	WithTimeLimit(limit time.Duration, sql string) string
	// IndexHint returns what follows a table's name so that the rule's reads use ix, or "".
	IndexHint(rule *config.Rule, ix *Index) string
	// AddIndex returns the statement that creates an index. Its arguments are quoted.
	AddIndex(table, columns string) string
	// Exact returns an expression that has the full value of a column whose text loses
	// information, or "" for any other column.
	Exact(c value.Column) string
}

// An Isolation keeps uncommitted changes from causing stale values and false absences.
type Isolation interface {
	// ReadCommitted gives read the committed rows of sel. It returns the positions of the IDs that
	// an open transaction may be changing, whose values must not be cached:
	//
	//	A: updates the row, deletes the key
	//	B: misses, reads the last committed row, caches it
	//	A: commits, and the old row lasts its whole TTL
	//
	// It may call read again, whose rows then replace the earlier ones.
	ReadCommitted(ctx context.Context, s *Session, p *Plan, sel Selection, read func(Result) error) (changing []int, err error)
}

// A DirtyReader is a Dialect whose scans have to see uncommitted inserts, because its feed may report a row before
// that is visible.
type DirtyReader interface {
	// ReadUncommitted gives read the result of a SELECT that also sees uncommitted changes.
	ReadUncommitted(ctx context.Context, s *Session, sql string, read func(Result) error) error
	// Checksum returns an aggregate: the sum of the CRC-32 of each row's ID. If an ID has
	// several parts, each is followed by a comma.
	Checksum(keys Keys) string
}
