// Package backend states what Levee needs from a database. Its sub-packages
// talk to the real servers.
package backend

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"levee/config"
)

// A Loader reads the rows behind one rule. It is safe for concurrent use, and each call uses one
// connection at a time. No statement starts after the context's deadline. A statement that has
// started is waited for until the database ends it, or has long been silent.
//
// A Loader may also be any of the interfaces below, a Writer or a QueueWriter.
type Loader interface {
	// Shape describes the IDs. It does not change.
	Shape() Shape

	// Fields describes the JSON object of a row, as the schema was when last read.
	// The caller must not change the result.
	Fields() []Field

	// Load returns one Row per ID, for up to Shape.MaxLoad distinct IDs. A row
	// is absent only when the database said so: a timeout is an error, because
	// absence gets cached. Load takes no row lock, and waits for none.
	Load(ctx context.Context, budget Budget, ids []ID) ([]Row, error)
}

// A BoundedLoader can give up on a load that turns out to be too much for one statement.
type BoundedLoader interface {
	// LoadUpTo is Load, but fails with ErrBulky once it has read more than maxBytes,
	// or if one of several merged queries holds up the others.
	LoadUpTo(ctx context.Context, budget Budget, ids []ID, maxBytes int) ([]Row, error)
}

// An IDScanner knows which IDs have a row, without loading the rows. A rule needs one for its index.
type IDScanner interface {
	// Exists reports which of up to MaxExists IDs have a committed row.
	Exists(ctx context.Context, budget Budget, ids []ID) ([]bool, error)

	// Range returns the span of the first key column, which must be Integer.
	Range(ctx context.Context, budget Budget) (Range, error)

	// Estimate guesses the number of IDs, without counting them.
	Estimate(ctx context.Context, budget Budget) (int, error)

	// Scan returns one page of the IDs that follow after, or the first page if after is nil.
	Scan(ctx context.Context, budget Budget, after ID) (Page, error)
}

// A WarmLister runs a rule's warm query.
type WarmLister interface {
	// Listed visits up to limit of the IDs that the query selects.
	Listed(ctx context.Context, budget Budget, limit int, visit func(parts [][]byte)) error
}

// An Explainer shows a person how a row is loaded.
type Explainer interface {
	// Statement returns the SQL that loads id.
	Statement(id ID) string
}

// A Source is a Loader with all of the above, as every SQL database gives.
type Source interface {
	Loader
	BoundedLoader
	IDScanner
	WarmLister
	Explainer
}

// A SchemaChecker is a Loader that can tell, without a load, that its table has changed.
type SchemaChecker interface {
	// CheckSchema fails with ErrStatement if the database would refuse a load. It is cheap while it succeeds.
	CheckSchema(ctx context.Context, budget Budget) error
	// Refresh reads the schema again, unless that was done just now.
	Refresh(ctx context.Context, budget Budget) error
}

// ErrUnfit marks a server that answers, but on which Levee cannot keep its promises.
var ErrUnfit = errors.New("the server is unfit")

// ErrTurnedAway marks a database that has answered a new connection with an error.
var ErrTurnedAway = errors.New("turned away")

// ErrNoRoom marks a database that works, but only on the connections that are open.
var ErrNoRoom = errors.New("no further connection is opened")

// ErrStatement marks the failure of one statement, on a database that is well.
var ErrStatement = errors.New("statement refused")

// ErrRow marks an ErrStatement that one row's content has caused. The rule itself is sound.
var ErrRow = fmt.Errorf("%w for this row", ErrStatement)

// ErrSlow marks a statement that the database has ended at its time limit. The database
// is well, and the connection is free.
var ErrSlow = errors.New("the statement took longer than the database's timeout")

// ErrBulky means that the IDs have to be loaded fewer at a time.
var ErrBulky = errors.New("the values are too large or too slow to load together")

// MaxExists is the most IDs that one call of IDScanner.Exists takes.
const MaxExists = 512

// A Budget admits statements.
type Budget interface {
	// Spend waits until the given number of statements may be sent together. It is called before each round trip, those
	// that set up a new connection included.
	Spend(ctx context.Context, statements int) error
}

// Shape describes a Loader's IDs.
type Shape struct {
	// Keys has one column per placeholder that is not free, in the order of the key pattern.
	Keys []KeyColumn
	// MaxLoad is the most IDs that one Load takes.
	MaxLoad int
	// MergesQueries is set if a Load runs a query for each ID, any of which may be slow or fail.
	MergesQueries bool
	// MayBeLarge is set if the columns allow values of megabytes.
	MayBeLarge bool
	// Ranged is set when Range is cheap: the first key column is an Integer
	// that leads an index. Scan then accepts an ID of that column alone.
	Ranged bool
	// HasShards is set if other tables than the rule's own may have IDs. Only Exists knows those.
	HasShards bool
}

// Integers says, for each of a rule's placeholders, whether it is an Integer.
func (s Shape) Integers(rule *config.Rule) []bool {
	is := make([]bool, len(rule.Key.Names()))
	for i, name := range rule.IDNames() {
		is[slices.Index(rule.Key.Names(), name)] = s.Keys[i].Kind == Integer
	}
	return is
}

// A Field is one member of a row's JSON object.
type Field struct {
	Name string
	// Key is the index of the ID's part that the field repeats, or -1.
	Key int
}

// A Row is the result of loading one ID.
type Row struct {
	// Value is the string to cache, without the rule's envelope, or the Items of another type.
	Value []byte
	// Found is false for an absent row.
	Found bool
	// Valueless is set for an absent row whose ID the table is known to have: the
	// rule's query returns nothing for it, or its value.column is NULL.
	Valueless bool
	// Cacheable is set if the database has shown that no change to the value is in progress,
	// and that a later one will reach the key. Any other row is the last committed one, and may only be served.
	Cacheable bool
	// Tags stand for the parent rows from which a change can cascade to the value. They are
	// comparable with those of a Change if TagScheme equals the Coverage's.
	Tags      []string
	TagScheme string
	// Err is a failure of this row alone, such as a value past the size limit.
	Err error
}

// UnknownParent is the tag of a value that any cascade may reach.
const UnknownParent = "?"

// A RuleError says that a rule does not fit the schema, and how to fix it.
type RuleError struct {
	Rule    string
	Setting string
	Problem string
}

func (e *RuleError) Error() string {
	return "rule " + e.Rule + ": " + e.Setting + ": " + e.Problem
}
