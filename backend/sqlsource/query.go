package sqlsource

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/config"
)

// This file fits the settings that say what a rule reads to the schema: its query, or else
// its columns, where and order_by.

var (
	errNotOneSelect = errors.New("it must be a single SELECT that changes nothing")
	errUnbalanced   = errors.New("its parentheses do not pair up")
)

// A Query is a rule's own SELECT, with a ? for each placeholder.
type Query struct {
	Text string
	// params has, for each ?, the place in an ID of the part that is bound to it.
	params []int
}

// checkQuery refuses a query that writes or locks, or that would hide a table from the change feed.
func (f *QueryFacts) checkQuery() error {
	switch {
	case len(f.tokens) == 0 || !slices.Contains([]string{"SELECT", "WITH", "("}, f.tokens[0].Keyword):
		return errNotOneSelect
	case f.locks:
		return errors.New("it has a locking clause; take that out, because a load must not hold up the application")
	case f.firstKeyword(";", "INTO", "UPDATE", "DELETE", ":=") != "":
		return errNotOneSelect
	case f.firstKeyword("?") != "":
		return errors.New("a ? has no name; write the key's placeholder, as in :id")
	case f.firstKeyword("TABLE") != "":
		return errors.New("it has TABLE, which Levee cannot follow; write SELECT * FROM in its place")
	case f.isUnbalanced:
		return errUnbalanced
	}
	return nil
}

// Query checks that the text is one SELECT that uses every placeholder. names has those of keys.
func (f *QueryFacts) Query(names []string, keys Keys, opts *Options) (*Query, error) {
	if err := f.checkQuery(); err != nil {
		return nil, err
	}
	var params []int
	for _, name := range f.placeholders {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf(":%s is not in the key; %s", name, opts.Suggest(name, "placeholders", names))
		}
		params = append(params, slices.Index(names, name))
	}
	for _, name := range names {
		if !slices.Contains(f.placeholders, name) {
			return nil, fmt.Errorf("{%[1]s} of the key is not used; add a condition such as WHERE %[1]s = :%[1]s", name)
		}
	}
	return &Query{f.text(keys.at(params)), params}, nil
}

// queryFor returns the rule's query for one ID, with the exact forms of its columns and any extra ones.
func (p *Plan) queryFor(id backend.ID, extra ...string) Statement {
	st := p.boundQuery(id)
	extra = append(p.exactSQL(), extra...)
	if len(extra) == 0 {
		return st
	}
	if p.Facts.isOrderedOnly {
		st.SQL += fmt.Sprint(" LIMIT ", int64(math.MaxInt64)) // without a limit, a derived table loses its order
	}
	return st.Between("SELECT q.*, "+strings.Join(extra, ", ")+" FROM (", ") q")
}

func (p *Plan) boundQuery(id backend.ID) Statement {
	return Statement{p.query.Text, Map(p.query.params, func(n int) driver.Value { return p.Keys[n].arg(id[n]) })}
}

func (p *Plan) chooseColumns() error {
	rule := p.Rule
	if !rule.HasManyRows() && !rule.FilledByClient() && !p.IsUnique && !p.Table.IsView && rule.Where == "" && rule.Limit == 0 {
		if len(p.Keys) == 0 {
			return RuleError(rule, "key", "has no column, so it stands for every row; add a placeholder such as {id}, or set many: true, a type such as list, or where")
		}
		return RuleError(rule, "key", "no unique index lies within (%s), so several rows can share a key; add one, or set many: true", p.Keys.Columns())
	}
	setting, names := "columns", rule.Columns
	if rule.Value.Column != "" {
		setting, names = "value.column", []string{rule.Value.Column}
	}
	visible := len(names)
	for _, name := range placingColumns(rule) {
		if names[0] != "*" && catalog.IndexFold(names, name) < 0 {
			names, p.hidden = append(slices.Clip(names), name), p.hidden+1
		}
	}
	var selected []string
	for i, name := range names {
		if name == "*" {
			selected = append(selected, p.TableSQL()+".*")
			continue
		}
		if i >= visible {
			setting = "value"
		}
		c, err := p.requireColumn(setting, name)
		if err != nil {
			return err
		}
		selected = append(selected, p.Quote(c.Name)+" AS "+p.Quote(name))
	}
	p.selected = strings.Join(selected, ", ")
	return nil
}

// placingColumns returns the columns that give a member of a sorted set its score, or a row its field in a hash.
func placingColumns(rule *config.Rule) []string {
	return slices.DeleteFunc([]string{rule.Value.Field, rule.Value.Score, rule.Value.Lon, rule.Value.Lat}, func(name string) bool { return name == "" })
}

func (p *Plan) chooseClauses() error {
	where, err := p.parseClause(p.Rule.Where)
	if err != nil {
		return RuleError(p.Rule, "where", "%v", err)
	}
	if where != "" {
		p.filter = " AND (" + where + ")"
	}
	given, err := p.parseClause(p.Rule.OrderBy)
	if err != nil {
		return RuleError(p.Rule, "order_by", "%v", err)
	}
	var order []string
	if given != "" {
		order = append(order, given)
	}
	if p.Rule.HasManyRows() || p.Rule.Limit > 0 {
		for _, name := range p.Table.RowOrder() {
			order = append(order, p.TableSQL()+"."+p.Quote(name))
		}
	}
	if order != nil {
		p.orderBy = " ORDER BY " + strings.Join(order, ", ")
	}
	return nil
}

// parseClause returns SQL without its trailing comments. It refuses what would read other rows than the key's.
func (p *Plan) parseClause(sql string) (string, error) {
	tokens, err := p.Tokenise(sql)
	f := Analyse(tokens, "")
	switch forbidden := f.firstKeyword("SELECT", "TABLE", "UNION", "LIMIT", "INTO", ";", "?"); {
	case forbidden != "" && forbidden != "?":
		return "", errors.New("cannot have " + forbidden + "; for that, write a query")
	case forbidden == "?" || f.placeholders != nil:
		return "", errors.New("takes no placeholder, since Levee adds the key's condition itself; for more, write a query")
	case f.isUnbalanced:
		return "", errUnbalanced
	}
	return f.text(nil), err
}

// tryClauses runs where and order_by one at a time, so that the server's error names the right setting.
func (p *Plan) tryClauses(ctx context.Context, s *Session) error {
	clauses := []struct{ setting, given, sql string }{{"where", p.Rule.Where, p.filter}, {"order_by", p.Rule.OrderBy, p.orderBy}}
	for _, clause := range clauses {
		if clause.given == "" {
			continue
		}
		if _, err := s.Records(ctx, "SELECT "+p.selected+p.From+" WHERE FALSE"+clause.sql); err != nil {
			return s.AsRuleError(p.Rule, clause.setting, err)
		}
	}
	return nil
}

// findShards notes the query's other tables that may have IDs which the rule's own table lacks. Such
// a table has the key's columns, and leads a SELECT of a UNION or has the same columns altogether.
// Taking a table for a shard in error costs lookups, and hides no row.
func (p *Plan) findShards(ctx context.Context, s *Session) error {
	f := p.Facts
	own := slices.IndexFunc(f.Tables, func(m Mention) bool { return m.Is(p.Table.TableName) })
	needsOwnRow := own >= 0 && f.Tables[own].isOutermost && !f.hasOptionalTables
	if p.query == nil || len(p.Keys) == 0 || needsOwnRow {
		return nil
	}
	hasUnion := own >= 0 && f.firstKeyword("UNION") != ""
	for _, m := range f.Tables {
		if m.Is(p.Table.TableName) || slices.Contains(p.shards, m.Quoted(p.Quote)) {
			continue
		}
		columns, err := p.ColumnsOfTable(ctx, s, m.TableName)
		if err != nil && !s.Classify(err).Refused {
			return err
		}
		hasSameColumns := len(columns) == len(p.Table.Columns) && columns.hasAll(p.Table.Columns.names())
		leadsSelect := m.followsFrom || m.ReadsOnlyByKey(p.Rule.KeyColumns())
		if columns.hasAll(p.Rule.KeyColumns()) && (hasSameColumns || (hasUnion && leadsSelect)) {
			p.shards = append(p.shards, m.Quoted(p.Quote))
		}
	}
	return p.checkShards()
}

// checkShards refuses the settings under which only the rule's own table would be asked.
func (p *Plan) checkShards() error {
	if p.shards == nil || ((p.Rule.Index.Confirm || !p.Rule.Index.Enabled) && !p.Keys.fold()) {
		return nil
	}
	view := Map(append([]string{p.TableSQL()}, p.shards...), func(table string) string { return "SELECT " + p.Keys.Columns() + " FROM " + table })
	return RuleError(p.Rule, "table", "the query also reads IDs from %s, which index.confirm: false and match: collation would hide;"+
		" remove those, or name a view of all the IDs: CREATE VIEW ... AS %s", strings.Join(p.shards, ", "), strings.Join(view, " UNION ALL "))
}
