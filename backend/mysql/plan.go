package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"maps"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// maxLoad is the most IDs in one statement of a table rule.
const maxLoad = 128

// A plan is a rule fitted to the schema of one moment. It does not change.
//
// A load's result has the rule's columns, then the exact form of each of
// inexact, then for a table rule @@read_only and the key columns. A branch adds its tag.
type plan struct {
	rule   *config.Rule
	server server
	table  *table
	format value.Format

	keys keys
	// unique is set when an index admits only one row for an ID.
	unique bool
	// index serves the key, or is nil.
	index *index
	// scanOrder has the numbers of the keys, in the order of the index.
	scanOrder []int
	// from is the FROM clause for reads by key.
	from string
	// shards has the quoted names of the query's other tables that may have IDs of their own.
	shards []string

	// query is nil for a table rule, which has selected, filter and orderBy. hidden counts
	// the last of selected that only place a member.
	query                     *query
	selected, filter, orderBy string
	hidden                    int
	// branches is how many IDs have a SELECT of their own in one statement, or 0 if they share one.
	branches int
	// inexact has the result's columns whose text does not tell their value.
	inexact []value.Column
	// searchedText is a select list that changes with the text behind a MATCH, or empty.
	searchedText string
	volatility   *volatility
	// echoes is set when a query needs no lookup of its ID: the table has one spelling of
	// that, and the result has every key that is not an integer.
	echoes bool
	// columns are the rule's, and fields describes a row's JSON object.
	columns []value.Column
	fields  []backend.Field
	// form is set for a table rule.
	form    form
	parents []parentLock
	// moves is the DB's count of them when the plan was made.
	moves int64
}

func (db *DB) newPlan(ctx context.Context, s *session, rule *config.Rule) (*plan, error) {
	moves := db.address.moves.Load()
	srv, err := db.describeServer(ctx, s)
	if err != nil {
		return nil, err
	}
	t, err := db.describeTable(ctx, s, &srv, rule)
	if err != nil {
		return nil, err
	}
	p := &plan{rule: rule, moves: moves, server: srv, table: t, volatility: &volatility{log: db.log}, format: value.NewFormat(valueSettings(rule), srv.zone)}
	if err := p.chooseKeys(); err != nil {
		return nil, err
	}
	if rule.Query == "" {
		err = p.chooseColumns()
	} else {
		err = p.chooseQuery()
	}
	if err != nil {
		return nil, err
	}
	if err := p.dryRun(ctx, s); err != nil {
		return nil, err
	}
	if err := p.findSearchedText(); err != nil {
		return nil, err
	}
	if err := p.findShards(ctx, s); err != nil {
		return nil, err
	}
	if err := p.chooseBranches(ctx, s); err != nil {
		return nil, err
	}
	if err := p.findParents(ctx, s); err != nil {
		return nil, err
	}
	if err := checkDependencies(ctx, s, &srv, rule); err != nil {
		return nil, err
	}
	if rule.Warm != "" {
		if err := p.listed(ctx, s, 0, nil); err != nil {
			return nil, asRuleError(rule, "warm", err)
		}
	}
	if p.lacksIndex() {
		db.log.Warn("no index serves the key, so loads and index builds may read the whole table",
			"rule", rule.Name, "fix", "ALTER TABLE "+t.sql()+" ADD INDEX ("+p.keys.columns()+")")
	}
	return p, nil
}

func (p *plan) lacksIndex() bool { return p.index == nil && !p.table.view && len(p.keys) > 0 }

// valueSettings has a value spell a UUID as its key does, unless the rule asks for another form.
func valueSettings(rule *config.Rule) config.Value {
	settings := rule.Value
	settings.Fields = map[string]config.Field{}
	maps.Copy(settings.Fields, rule.Value.Fields)
	for name, check := range rule.IDs {
		name = strings.ToLower(name)
		if field := settings.Fields[name]; check.Format != "" && (field.As == "" || field.As == config.AsUUID) {
			field.As = uuidColumn{format: check.Format}.as()
			settings.Fields[name] = field
		}
	}
	return settings
}

func (p *plan) chooseKeys() error {
	p.from = " FROM " + p.table.sql()
	var names []string
	for _, name := range p.rule.KeyColumns() {
		c, err := p.table.require(p.rule, "key", name)
		if err != nil {
			return err
		}
		k, ok := newKey(c)
		switch {
		case !ok:
			return ruleError(p.rule, "key", "%s is %s; use a column of an integer type, CHAR, VARCHAR, ENUM, UUID, DATE, BINARY or VARBINARY", name, c.sqlType)
		case slices.Contains(names, c.name):
			return ruleError(p.rule, "key", "column %s appears twice; keep one", c.name)
		}
		if err := k.spellAs(p.rule.IDs[name], c); err != nil {
			return ruleError(p.rule, "ids."+name, "%v", err)
		}
		p.keys, names = append(p.keys, k), append(names, c.name)
	}
	if names == nil {
		return nil
	}

	sortedBy, _, _ := strings.Cut(strings.NewReplacer("`", "", ",", " ").Replace(p.rule.OrderBy), " ")
	p.unique, p.index = p.table.isUnique(names), p.table.servingIndex(names, sortedBy)
	if p.keys.fold() && !p.unique {
		return ruleError(p.rule, "ids", "match: collation needs a unique index within (%s), or a new row in another spelling could go unnoticed", p.keys.columns())
	}
	if p.index != nil {
		// For a small table, or an ORDER BY with a LIMIT, the optimiser may prefer to scan.
		p.from += " FORCE INDEX (" + quote(p.index.name) + ")"
		for _, name := range p.index.columns[:p.index.leadingIn(names)] {
			p.scanOrder = append(p.scanOrder, slices.Index(names, name))
		}
	}
	for n := range names {
		if !slices.Contains(p.scanOrder, n) {
			p.scanOrder = append(p.scanOrder, n)
		}
	}
	return nil
}

func (p *plan) chooseQuery() error {
	q, err := parseQuery(p.rule.Query, p.rule.Key.Names(), p.keys, &p.server)
	if err != nil {
		return ruleError(p.rule, "query", "%v", err)
	}
	p.query = q
	return nil
}

// findSearchedText sets searchedText.
func (p *plan) findSearchedText() error {
	tokens, err := tokenise(p.rule.Query+p.rule.Where+"\n"+p.rule.OrderBy, &p.server)
	r := newReads()
	r.add(tokens, p.server.database)
	if r.searchesText() && p.index != nil {
		p.searchedText = p.table.fulltextChecksums()
	}
	return err
}

// mayBeVolatile reports whether a load can run an expression, such as RAND(). It is false for a
// strong rule, which leaves a row uncached whenever its two reads differ.
func (p *plan) mayBeVolatile() bool {
	if p.rule.Consistency == config.Strong {
		return false
	}
	return p.rule.Query+p.rule.Where+p.rule.OrderBy != "" || p.table.view || slices.ContainsFunc(p.table.columns, func(c column) bool { return c.generated })
}

// dryRun runs the rule's statements on an ID of NULLs, to learn the result's
// columns and to hear the server's objections now.
func (p *plan) dryRun(ctx context.Context, s *session) error {
	setting := "columns"
	var nulls []driver.Value
	if err := p.tryClauses(ctx, s); err != nil {
		return err
	}
	if p.query != nil {
		setting, nulls = "query", make([]driver.Value, len(p.query.params))
	}
	var columns []value.Column
	err := s.query(ctx, p.anyLoadSQL(), nulls, func(r result) error {
		columns = r.columns[:len(r.columns)-p.trailing()]
		return nil
	})
	if err != nil {
		return asRuleError(p.rule, setting, err)
	}
	for _, c := range columns {
		if isInexact(c) {
			p.inexact = append(p.inexact, c)
		}
	}
	l, err := p.newLayout(columns)
	if err != nil {
		return err
	}
	p.columns = columns
	for _, constant := range p.rule.Value.Constants {
		p.fields = append(p.fields, backend.Field{Name: constant.Name, Key: -1})
	}
	for i, c := range columns[:len(columns)-p.hidden] {
		repeats := func(name string) bool { return name != p.rule.Page && strings.EqualFold(name, c.Name) }
		p.fields = append(p.fields, backend.Field{Name: l.Fields[i].Name, Key: slices.IndexFunc(p.rule.Key.Names(), repeats)})
	}
	if p.query == nil {
		p.form = p.newForm(l, columns)
	}
	p.echoes = !slices.ContainsFunc(p.keys, func(k key) bool {
		return k.folds || !k.hasOneSpelling() || (k.Kind != backend.Integer && k.columnIn(columns) < 0)
	})

	if _, err := s.prepare(ctx, p.anyLoadSQL()); err != nil {
		return asRuleError(p.rule, setting, err)
	}
	if p.query == nil {
		return nil
	}
	_, err = s.records(ctx, "SELECT "+cmp.Or(p.keys.columns(), "1")+p.from+" WHERE FALSE")
	return asRuleError(p.rule, "table", err)
}

func (src *source) Fields() []backend.Field { return src.plan.Load().fields }

// trailing counts the columns that follow the rule's own in a result.
func (p *plan) trailing() int {
	if p.query != nil {
		return len(p.inexact)
	}
	return len(p.inexact) + 1 + len(p.keys)
}

func (p *plan) selectList() string {
	list := slices.Concat([]string{p.selected}, p.exactSQL(), []string{"@@read_only", p.keys.columns()})
	return strings.TrimSuffix(strings.Join(list, ", "), ", ")
}

func (p *plan) tableSQL(where string) string {
	return "SELECT " + p.selectList() + p.from + " WHERE " + where + p.orderBy
}

// anyLoadSQL names all that a load does.
func (p *plan) anyLoadSQL() string {
	if p.query != nil {
		return p.querySQL()
	}
	return p.tableSQL("FALSE" + p.filter)
}

func (p *plan) querySQL() string { return p.query.with(p.exactSQL()) }

// mayBeLarge takes a query to read every column of its table.
func (p *plan) mayBeLarge() bool {
	return (p.rule.HasManyRows() && (p.rule.Limit == 0 || p.rule.Limit > maxLoad)) || slices.ContainsFunc(p.table.columns, func(c column) bool {
		isLong := strings.HasPrefix(c.sqlType, "long") || c.sqlType == "json" || strings.HasPrefix(c.sqlType, "mediumb") || strings.HasPrefix(c.sqlType, "mediumt")
		isRead := p.query != nil || strings.Contains(p.selected, ".*") || strings.Contains(strings.ToLower(p.selected), strings.ToLower(quote(c.name)))
		return isLong && isRead
	})
}

func (p *plan) shape() backend.Shape {
	shape := backend.Shape{
		MaxLoad:       cmp.Or(p.branches, maxLoad),
		MergesQueries: p.branches > 1,
		MayBeLarge:    p.mayBeLarge(),
		Ranged:        p.index != nil && p.scanOrder[0] == 0 && p.keys[0].Kind == backend.Integer && p.rule.PagePlace() != 0 && p.shards == nil,
		HasShards:     p.shards != nil,
	}
	for _, k := range p.keys {
		shape.Keys = append(shape.Keys, k.KeyColumn)
	}
	if p.rule.Page != "" {
		page := backend.KeyColumn{Name: p.rule.Page, Range: backend.Range{Min: "1", Max: strconv.Itoa(p.rule.Pages())}}
		shape.Keys = slices.Insert(shape.Keys, p.rule.PagePlace(), page)
	}
	return shape
}
