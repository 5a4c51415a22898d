package mysql

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/sqlsource"
	"levee/backend/sqlwrite"
	"levee/config"
)

// A source reads and writes the rows behind one rule.
type source struct {
	*sqlsource.Source
	*sqlwrite.Writer
	// foundProgress is set if the progress table existed when the rule was bound.
	foundProgress bool
}

var (
	_ backend.SchemaChecker = (*source)(nil)
	_ backend.Writer        = (*source)(nil)
	_ backend.QueueWriter   = (*source)(nil)
	_ sqlsource.DirtyReader = (*dialect)(nil)
	_ sqlwrite.Dialect      = (*dialect)(nil)
	_ sqlwrite.QueueDialect = (*dialect)(nil)
)

// Bind implements backend.Database.
func (db *DB) Bind(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Loader, error) {
	return db.Inspect(ctx, budget, rule)
}

// Inspect checks rule against the schema. It changes nothing in the database.
func (db *DB) Inspect(ctx context.Context, budget backend.Budget, rule config.Rule) (catalog.Source, error) {
	src := &source{}
	err := db.WithSession(ctx, budget, func(s *session) (err error) {
		src.Source, err = sqlsource.NewSource(ctx, s, rule)
		src.Writer = sqlwrite.NewWriter(src.Source)
		if err == nil && rule.Write.ReachesTable() {
			err = src.CheckWritable(ctx, s)
		}
		if err == nil && rule.Write == config.WriteBehind {
			src.foundProgress, err = checkProgress(ctx, s, src.Plan())
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return src, nil
}

// A dialect is MySQL's part in one plan, for reading and for writing.
type dialect struct {
	*serverSettings
	// isVolatile is set once the rule's result is known to differ from run to run, as with RAND().
	// Such a rule is read once, or it would never be cached.
	isVolatile      atomic.Bool
	volatilityTests *rate.Limiter
	parents         []parentLock
}

// Describe implements sqlsource.Driver.
func (db *DB) Describe(ctx context.Context, s *session, rule *config.Rule) (*sqlsource.Table, sqlsource.Dialect, error) {
	srv, err := db.describeServer(ctx, s)
	if err != nil {
		return nil, nil, err
	}
	t, err := describeTable(ctx, s, srv, rule)
	return t, &dialect{serverSettings: srv, volatilityTests: rate.NewLimiter(rate.Every(volatilityPause), 1)}, err
}

func (d *dialect) Zone() *time.Location { return d.zone }

func (*dialect) ColumnsOfTable(ctx context.Context, s *session, name sqlsource.TableName) (sqlsource.Columns, error) {
	records, err := showColumns(ctx, s, name)
	return columnsIn(records), err
}

// EstimateRows gives 0 for a view, which has no statistics.
func (*dialect) EstimateRows(ctx context.Context, s *session, name sqlsource.TableName) (int, error) {
	rec, err := tableStatus(ctx, s, name, "TABLE_ROWS AS n")
	return rec.Number("n"), err
}

func (d *dialect) Complete(ctx context.Context, s *session, p *sqlsource.Plan) error {
	// A FULLTEXT index shows nothing of a change before its commit, but the text behind it does.
	if searchesText(p.Facts) && p.Index != nil {
		p.Probe = fulltextChecksums(p.Table)
	}
	for _, dependency := range p.Rule.AlsoReads {
		table, err := readDefinition(ctx, s, sqlsource.ParseTableName(dependency.Table, d.database))
		if err == nil {
			err = p.CheckDependency(ctx, s, dependency, columnsIn(table.columns))
		}
		if err != nil {
			return err
		}
	}
	if p.Table.IsView || p.Rule.Query != "" && !p.Rule.Write.ReachesTable() {
		return nil
	}
	rec, err := s.Record(ctx, "SHOW CREATE TABLE "+p.TableSQL())
	if err != nil {
		return unlessRefused(err)
	}
	foreignKeys := foreignKeysIn(rec["Create Table"], p.Table.Schema)
	p.Parents = d.parentKeys(p.Rule, foreignKeys, p.Table.Columns)
	return d.findParents(ctx, s, p, foreignKeys)
}

func searchesText(f *sqlsource.QueryFacts) bool { return f.CallsFunction("against") }

// fulltextChecksums is a select list of the columns that have a FULLTEXT index.
func fulltextChecksums(t *sqlsource.Table) string {
	var list []string
	for _, ix := range t.Indexes {
		for _, name := range ix.Columns {
			if ix.IsFulltext {
				list = append(list, "CRC32("+quote(name)+")")
			}
		}
	}
	return strings.Join(list, ", ")
}
