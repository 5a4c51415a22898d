package sqlsource

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/value"
	"levee/config"
)

// maxLoad is the most IDs in one statement of a table rule.
const maxLoad = 128

// A Plan is a rule fitted to the schema of one moment. It does not change once it is made.
// A query rule has its own SELECT, and a table rule has Levee write one.
//
// A load's result has the rule's columns, then the exact form of each inexact one, and then for
// a table rule the columns of Parents, Options.ReadOnlyColumn and the key's columns. A branch adds its tag.
type Plan struct {
	Dialect
	Rule   *config.Rule
	Table  *Table
	Facts  *QueryFacts
	Format value.Format
	Keys   Keys
	// IsUnique is set if an index admits only one row for an ID.
	IsUnique bool
	// Index serves the key, or is nil.
	Index *Index
	// From is the FROM clause for reads by key.
	From string
	// Selected describes the rule's columns as the server returns them, and Fields as values have them.
	Selected, Fields []value.Column
	// Probe, if Dialect.Complete sets it, is a select list of the table. It shows changes in
	// progress that the load itself cannot see.
	Probe string
	// Parents, if Dialect.Complete sets it for a table rule, gives the rows their tags.
	Parents ParentKeys

	opts *Options
	// scanOrder has the places of the keys, in the order of the index.
	scanOrder []int
	// shards has the quoted names of the query's other tables that may have IDs of their own.
	shards []string
	// query is nil for a table rule, which has selected, filter and orderBy. The last hidden
	// columns of selected only give a member its score.
	query                     *Query
	selected, filter, orderBy string
	hidden                    int
	// branches is how many IDs have a SELECT of their own in one statement, or 0 if they share one.
	branches int
	// inexact has the selected columns whose text loses information.
	inexact []value.Column
	// returnsKey is set if a query needs no lookup of its ID first: the table has one spelling
	// of each ID, and the result has every key column that is not an integer.
	returnsKey bool
	// jsonFields describes a row's JSON object.
	jsonFields []backend.Field
	// tagScheme is that of Parents.
	tagScheme string
	// moves is the number of changes of server before the plan was made.
	moves int64
}

// PlanKey reads the schema of a rule's table, and fits only the key to it. If just the key is
// wrong, it returns the plan with the error.
func (s *Session) PlanKey(ctx context.Context, rule *config.Rule) (p *Plan, err error) {
	p = &Plan{Rule: rule, opts: &s.db.opts, moves: s.db.address.moves.Load()}
	p.Table, p.Dialect, err = s.db.driver.Describe(ctx, s, rule)
	if err != nil {
		return nil, err
	}
	return p, p.chooseKeys()
}

func newPlan(ctx context.Context, s *Session, rule *config.Rule) (*Plan, error) {
	p, err := s.PlanKey(ctx, rule)
	if err != nil {
		return nil, err
	}
	p.Format = value.NewFormat(valueSettings(rule), p.Zone())
	if err := p.chooseSelect(); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context, *Session) error{p.tryClauses, p.dryRun, p.findShards, p.chooseBranches, p.tryWarm} {
		if err := step(ctx, s); err != nil {
			return nil, err
		}
	}
	if err := p.Complete(ctx, s, p); err != nil {
		return nil, err
	}
	p.tagScheme = p.Parents.Scheme()
	if fix := p.MissingIndex(); fix != "" {
		p.opts.Log.Warn("no index serves the key, so loads and index builds may read the whole table", "rule", rule.Name, "fix", fix)
	}
	return p, nil
}

// MissingIndex returns the statement that gives the key an index, or "" if it needs none.
func (p *Plan) MissingIndex() string {
	if p.Index != nil || p.Table.IsView || len(p.Keys) == 0 {
		return ""
	}
	return p.AddIndex(p.TableSQL(), p.Keys.Columns())
}

// valueSettings makes a value spell a UUID as its key does, unless the rule asks for another form.
func valueSettings(rule *config.Rule) config.Value {
	settings := rule.Value
	settings.Fields = map[string]config.Field{}
	maps.Copy(settings.Fields, rule.Value.Fields)
	for name, check := range rule.IDs {
		name = strings.ToLower(name)
		if field := settings.Fields[name]; check.Format != "" && (field.As == "" || field.As == config.AsUUID) {
			field.As = UUIDColumn{Format: check.Format}.As()
			settings.Fields[name] = field
		}
	}
	return settings
}

// requireColumn finds a column that a setting names.
func (p *Plan) requireColumn(setting, name string) (Column, error) {
	if c, ok := p.Table.Columns.Find(name); ok {
		return c, nil
	}
	return Column{}, RuleError(p.Rule, setting, "table %s has no column %s that the user in %s may read; %s",
		p.Table.Name, name, p.opts.DSNSetting(), p.opts.Suggest(name, "columns", p.Table.Columns.names()))
}

func (p *Plan) chooseKeys() error {
	p.From = " FROM " + p.TableSQL()
	var names []string
	for _, name := range p.Rule.KeyColumns() {
		c, err := p.requireColumn("key", name)
		if err != nil {
			return err
		}
		if _, err := p.NewKey(c, config.IDCheck{}); err != nil {
			return RuleError(p.Rule, "key", "%s is %s; %v", name, c.SQLType, err)
		}
		if slices.Contains(names, c.Name) {
			return RuleError(p.Rule, "key", "column %s appears twice; keep one", c.Name)
		}
		check := p.Rule.IDs[name]
		k, err := p.NewKey(c, check)
		if k.Kind != backend.Integer && check.Min+check.Max != "" {
			return RuleError(p.Rule, "ids."+name, "min and max need an integer column, and %s is %s; use pattern", c.Name, c.SQLType)
		}
		if err != nil {
			return RuleError(p.Rule, "ids."+name, "%v", err)
		}
		p.Keys, names = append(p.Keys, k), append(names, c.Name)
	}
	if names == nil {
		return nil
	}

	p.IsUnique, p.Index = p.Table.isUnique(names), p.Table.servingIndex(names, p.firstSortColumn())
	if p.Keys.fold() && !p.IsUnique {
		return RuleError(p.Rule, "ids", "match: collation needs a unique index within (%s), or a new row in another spelling could go unnoticed", p.Keys.Columns())
	}
	if p.Index != nil {
		p.From += p.IndexHint(p.Rule, p.Index)
		p.scanOrder = Map(p.Index.Columns[:p.Index.leadingIn(names)], func(name string) int { return slices.Index(names, name) })
	}
	for n := range names {
		if !slices.Contains(p.scanOrder, n) {
			p.scanOrder = append(p.scanOrder, n)
		}
	}
	return nil
}

// firstSortColumn returns the name that order_by starts with, or "".
func (p *Plan) firstSortColumn() string {
	tokens, _ := p.Tokenise(p.Rule.OrderBy) // chooseClauses reports the error
	if len(tokens) == 0 {
		return ""
	}
	return tokens[0].Name()
}

func (p *Plan) chooseSelect() (err error) {
	if p.Rule.Query == "" {
		err = cmp.Or(p.chooseColumns(), p.chooseClauses())
	}
	if err == nil {
		p.Facts, err = RuleFacts(p.Dialect, p.Rule)
	}
	if err != nil || p.Rule.Query == "" {
		return err
	}
	p.query, err = p.Facts.Query(p.Rule.Key.Names(), p.Keys, p.opts)
	if err != nil {
		return RuleError(p.Rule, "query", "%v", err)
	}
	return nil
}

// dryRun runs the rule's statement so that it matches no row. That shows the result's
// columns, and any error that a load would get.
func (p *Plan) dryRun(ctx context.Context, s *Session) error {
	setting := "columns"
	if p.query != nil {
		setting = "query"
	}
	err := s.Query(ctx, p.emptyLoad(), func(r Result) error {
		p.Selected = p.ownColumns(r, 0)
		return nil
	})
	if err != nil {
		return s.AsRuleError(p.Rule, setting, err)
	}
	p.inexact = slices.DeleteFunc(slices.Clone(p.Selected), func(c value.Column) bool { return p.Exact(c) == "" })
	l, err := p.newLayout(p.Selected)
	if err != nil {
		return err
	}
	p.Fields, p.returnsKey = l.Fields, l.returnsKey
	for _, constant := range p.Rule.Value.Constants {
		p.jsonFields = append(p.jsonFields, backend.Field{Name: constant.Name, Key: -1})
	}
	for i, c := range p.Selected[:len(p.Selected)-p.hidden] {
		repeats := func(name string) bool { return name != p.Rule.Page && strings.EqualFold(name, c.Name) }
		p.jsonFields = append(p.jsonFields, backend.Field{Name: l.Fields[i].Name, Key: slices.IndexFunc(p.Rule.IDNames(), repeats)})
	}

	// The statement now has the exact forms too.
	if err := s.Validate(ctx, p.emptyLoad().SQL); err != nil || p.query == nil {
		return s.AsRuleError(p.Rule, setting, err)
	}
	_, err = s.Records(ctx, "SELECT "+cmp.Or(p.Keys.Columns(), "1")+p.From+" WHERE FALSE")
	return s.AsRuleError(p.Rule, "table", err)
}

// ownColumns returns the rule's own columns of a load's result, whose rows end in so many tags.
func (p *Plan) ownColumns(r Result, tags int) []value.Column {
	added := len(p.inexact) + tags
	if p.query == nil {
		added += len(p.Parents.columns()) + 1 + len(p.Keys)
	}
	return r.Columns[:len(r.Columns)-added]
}

// TableSQL returns the quoted name of the rule's table.
func (p *Plan) TableSQL() string { return p.Table.Quoted(p.Quote) }

func (p *Plan) exactSQL() []string { return Map(p.inexact, p.Exact) }

// SelectWhere returns a table rule's SELECT of the rows that a condition admits, in the
// rule's order. It does not apply the rule's where.
func (p *Plan) SelectWhere(where Statement, extra ...string) Statement {
	keys := Map(p.Keys, func(k Key) string { return k.Quoted })
	list := slices.Concat([]string{p.selected}, p.exactSQL(), p.Parents.columns(), []string{p.opts.ReadOnlyColumn}, keys, extra)
	return where.Between("SELECT "+strings.Join(list, ", ")+p.From+" WHERE ", p.orderBy)
}

// filtered adds the rule's where to a condition.
func (p *Plan) filtered(where Statement) Statement { return where.Between("", p.filter) }

// emptyLoad names all that a load does, and matches no row.
func (p *Plan) emptyLoad() Statement {
	if p.query == nil {
		return p.SelectWhere(p.filtered(SQL("FALSE")))
	}
	st := p.queryFor(make(backend.ID, len(p.Keys)))
	clear(st.Args) // NULL matches no row
	return st
}

// LoadOf returns the statement that loads one ID by itself.
func (p *Plan) LoadOf(id backend.ID) Statement {
	ids, pages := p.splitPages([]backend.ID{id})
	switch {
	case p.query != nil:
		return p.queryFor(ids[0])
	case p.branches > 0:
		return p.loadBranch(ids, pages)(0, "0")
	}
	return p.SelectWhere(p.filtered(p.Keys.Match(ids)))
}

// mayBeLarge assumes that a query reads every column of its table.
func (p *Plan) mayBeLarge() bool {
	hasManyRows := p.Rule.HasManyRows() && (p.Rule.Limit == 0 || p.Rule.Limit > maxLoad)
	return hasManyRows || slices.ContainsFunc(p.Table.Columns, func(c Column) bool {
		return c.IsLong && (p.query != nil || catalog.IndexFold(namesOf(p.Selected), c.Name) >= 0)
	})
}

func (p *Plan) shape() backend.Shape {
	shape := backend.Shape{
		Keys:          Map(p.Keys, func(k Key) backend.KeyColumn { return k.KeyColumn }),
		MaxLoad:       cmp.Or(p.branches, maxLoad),
		MergesQueries: p.branches > 1,
		MayBeLarge:    p.mayBeLarge(),
		Ranged:        p.Index != nil && p.scanOrder[0] == 0 && p.Keys[0].Kind == backend.Integer && p.Rule.PagePlace() != 0 && p.shards == nil,
		HasShards:     p.shards != nil,
	}
	if p.Rule.Page != "" {
		page := backend.KeyColumn{Name: p.Rule.Page, Range: backend.Range{Min: "1", Max: strconv.Itoa(p.Rule.Pages())}}
		shape.Keys = slices.Insert(shape.Keys, p.Rule.PagePlace(), page)
	}
	return shape
}
