package postgres

import (
	"context"
	"time"
	_ "time/tzdata" // the server may name a zone that this host lacks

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
}

var (
	_ backend.SchemaChecker = (*source)(nil)
	_ backend.Writer        = (*source)(nil)
	_ sqlwrite.Dialect      = (*dialect)(nil)
)

// Bind implements backend.Database.
func (db *DB) Bind(ctx context.Context, budget backend.Budget, rule config.Rule) (backend.Loader, error) {
	return db.Inspect(ctx, budget, rule)
}

// Inspect checks rule against the schema. It changes nothing in the database.
func (db *DB) Inspect(ctx context.Context, budget backend.Budget, rule config.Rule) (catalog.Source, error) {
	if rule.Write == config.WriteBehind {
		return nil, sqlsource.RuleError(&rule, "write", "behind works only on MySQL; set write: through or aside")
	}
	src := &source{}
	err := db.WithSession(ctx, budget, func(s *session) (err error) {
		src.Source, err = sqlsource.NewSource(ctx, s, rule)
		src.Writer = sqlwrite.NewWriter(src.Source)
		if err == nil && rule.Write.ReachesTable() {
			err = src.CheckWritable(ctx, s)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return src, nil
}

// A dialect is PostgreSQL's part in one plan, for reading and for writing.
type dialect struct {
	db    *DB
	table *relation
	// defaultSchema is a guess, since a name without a schema may be in any along search_path.
	defaultSchema string
	zone          *time.Location
	// foldsASCII is set if citext takes every ASCII letter for its other case, as it does not in Turkish.
	foldsASCII bool
}

// Describe implements sqlsource.Driver.
func (db *DB) Describe(ctx context.Context, s *session, rule *config.Rule) (*sqlsource.Table, sqlsource.Dialect, error) {
	d, err := db.newDialect(ctx, s)
	if err == nil {
		err = db.readArrayTypes(ctx, s)
	}
	if err == nil {
		d, err = d.on(ctx, s, rule)
	}
	if err != nil {
		return nil, nil, err
	}
	return &d.table.Table, d, nil
}

// newDialect reads what is the same for every table.
func (db *DB) newDialect(ctx context.Context, s *session) (*dialect, error) {
	rec, err := s.Record(ctx, `SELECT current_schema AS schema, lower('I') = 'i' AS folds,
		current_setting('TimeZone') AS zone, extract(timezone FROM now())::int AS east`)
	if err != nil {
		return nil, err
	}
	zone, err := time.LoadLocation(rec["zone"])
	if err != nil {
		zone = time.FixedZone(rec["zone"], rec.Number("east")) // as for <+08>-08
	}
	return &dialect{db: db, defaultSchema: rec["schema"], zone: zone, foldsASCII: isTrue(rec["folds"])}, nil
}

// on returns a copy of the dialect for a rule's table.
func (d dialect) on(ctx context.Context, s *session, rule *config.Rule) (_ *dialect, err error) {
	d.table, err = readOwnTable(ctx, s, rule)
	if err == nil && d.table.isOnPath {
		d.defaultSchema = d.table.Schema
	}
	return &d, err
}

func (d *dialect) Zone() *time.Location { return d.zone }

func (d *dialect) ColumnsOfTable(ctx context.Context, s *session, name sqlsource.TableName) (sqlsource.Columns, error) {
	records, err := s.Records(ctx, columnsSQL("to_regclass("+literal(name.Quoted(quote))+")"))
	return columnsIn(records), err
}

// EstimateRows adds up a table's partitions. It gives 0 for a view, and for a table without statistics.
func (d *dialect) EstimateRows(ctx context.Context, s *session, name sqlsource.TableName) (int, error) {
	rec, err := s.Record(ctx, treesSQL("to_regclass(?)")+`SELECT sum(greatest(reltuples, 0))::bigint AS n FROM tree JOIN pg_class ON oid = member WHERE relkind <> 'p'`, name.Quoted(quote))
	return rec.Number("n"), err
}

func (*dialect) Complete(ctx context.Context, s *session, p *sqlsource.Plan) error {
	for _, dependency := range p.Rule.AlsoReads {
		table, err := readRelation(ctx, s, dependency.Table)
		if table.IsView {
			table.Columns = nil
		}
		if err == nil {
			err = p.CheckDependency(ctx, s, dependency, table.Columns)
		}
		if err != nil {
			return s.AsRuleError(p.Rule, "also_reads", err)
		}
	}
	return nil
}
