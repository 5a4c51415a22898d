package fake

import (
	"context"
	"slices"
	"sync"

	"levee/backend"
	"levee/backend/checks"
	"levee/config"
)

// A Database is a backend.Database of tables in memory. Its Calls cover the methods
// of its sources, and "Commit": the step of a Write or an Apply that follows
// beforeCommit, with every lock still held.
type Database struct {
	*Calls

	mu         sync.Mutex // guards the rest, and the tables
	tables     map[string]*Table
	ledgers    map[string]*writeLedger
	statements map[string]int
	onCommit   []func([]RowChange)
	// onTruncate is nil unless the Database has a Feed.
	onTruncate func(table string)
}

var _ backend.Database = (*Database)(nil)

// NewDatabase returns a Database that has no tables.
func NewDatabase() *Database {
	methods := slices.Concat([]string{"Bind", "Commit", "Load", "Exists", "Range", "Estimate", "Scan", "Listed", "Write"}, methodsOf[backend.QueueWriter]())
	return &Database{Calls: newCalls(methods), tables: map[string]*Table{}, ledgers: map[string]*writeLedger{}, statements: map[string]int{}}
}

// A RowChange is what a commit did to one row.
type RowChange struct {
	Table string
	ID    backend.ID
	// Existed and Exists say whether the table had the row before, and has it now.
	Existed, Exists bool
	// Parent is set, in the place of the ID, for the delete of a parent row. What that did to the table is not reported.
	Parent string
}

// OnCommit has report called with the changes of each commit, in the order of the
// commits and before anyone can read them. It must not call the Database.
func (db *Database) OnCommit(report func([]RowChange)) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.onCommit = append(db.onCommit, report)
}

// Statements returns the number of statements that a method has spent, or all have
// for AnyMethod. Each spends what it does on MySQL in the plainest case.
func (db *Database) Statements(method string) int {
	db.checkName(method)
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.statements[method]
}

// Bind implements backend.Database. The source is also a backend.Writer and a backend.QueueWriter.
func (db *Database) Bind(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Loader, error) {
	var table *Table
	var foreignKey *foreignKey
	err := db.query(ctx, budget, "Bind", 1, func() {
		table = db.tables[rule.Table]
		if table != nil {
			foreignKey = table.foreignKey
		}
	})
	switch {
	case err != nil:
		return nil, err
	case table == nil:
		return nil, &backend.RuleError{Rule: rule.Name, Setting: "table", Problem: "there is no table " + rule.Table}
	case !slices.EqualFunc(table.schema.Keys, rule.IDNames(), func(key backend.KeyColumn, name string) bool { return key.Name == name }):
		return nil, &backend.RuleError{Rule: rule.Name, Setting: "key", Problem: "needs the key columns as its placeholders, in their order"}
	}
	return &tableSource{db: db, table: table, rule: rule, foreignKey: foreignKey}, nil
}

// spend has the budget admit n statements.
func (db *Database) spend(ctx context.Context, budget backend.Budget, method string, n int) error {
	for range n {
		if err := budget.Spend(ctx, 1); err != nil {
			return err
		}
		db.locked(func() {
			db.statements[method]++
			db.statements[AnyMethod]++
		})
	}
	return nil
}

// call runs work as a method that spends n statements. It can be held or fail once
// it has spent the first.
func (db *Database) call(ctx context.Context, budget backend.Budget, method string, n int, work func() error) error {
	if err := db.spend(ctx, budget, method, 1); err != nil {
		return err
	}
	return db.run(ctx, method, func() error {
		if err := db.spend(ctx, budget, method, n-1); err != nil {
			return err
		}
		return work()
	})
}

// query is call for work that is one step and cannot fail.
func (db *Database) query(ctx context.Context, budget backend.Budget, method string, n int, step func()) error {
	return db.call(ctx, budget, method, n, func() error {
		db.locked(step)
		return nil
	})
}

func (db *Database) locked(step func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	step()
}

// Preflight finds nothing, since there is no server.
func (*Database) Preflight(context.Context, backend.Budget) (checks.Report, error) { return nil, nil }

// TakeCredentials does nothing, since there is no login.
func (*Database) TakeCredentials(context.Context, config.Database) error { return nil }

// Preflight implements backend.Database.
func (l *Feed) Preflight(ctx context.Context, budget backend.Budget) (checks.Report, error) {
	return l.db.Preflight(ctx, budget)
}

// TakeCredentials implements backend.Database.
func (l *Feed) TakeCredentials(ctx context.Context, settings config.Database) error {
	return l.db.TakeCredentials(ctx, settings)
}
