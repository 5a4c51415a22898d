package mysql

import (
	"context"
	"slices"
	"strings"

	"levee/backend/mysql/binlog"
	"levee/backend/mysql/sqltoken"
)

// findShards notes the query's other tables that may have IDs which the rule's own lacks. Such a
// table has the key's columns, and leads a SELECT of a UNION or has the same columns altogether.
// Taking a table for a shard in error costs lookups, and hides no row.
func (p *plan) findShards(ctx context.Context, s *session) error {
	if p.query == nil || len(p.keys) == 0 {
		return nil
	}
	tokens, err := tokenise(p.rule.Query, &p.server)
	if err != nil {
		return err
	}
	r, own := newReads(), binlog.Table{Schema: p.table.schema, Name: p.table.name}
	r.add(tokens, p.server.database)
	if first := slices.IndexFunc(r.tables, own.Is); first >= 0 && leadsWholeQuery(tokens, r.places[first]) {
		return nil
	}
	hasUnion := slices.ContainsFunc(r.tables, own.Is) && slices.ContainsFunc(tokens, func(t sqltoken.Token) bool { return t.Keyword() == "UNION" })
	for i, table := range r.tables {
		if own.Is(table) || slices.Contains(p.shards, quoteTable(table)) {
			continue
		}
		columns, err := s.records(ctx, "SHOW COLUMNS FROM "+quoteTable(table))
		if err != nil && !isRefusal(err) {
			return err
		}
		leadsSelect := tokens[r.places[i]-1].Keyword() == "FROM" || readsOnlyByKey(tokens, r.places[i], p.rule.KeyColumns())
		if p.hasKeyColumns(columns) && (p.hasSameColumns(columns) || (hasUnion && leadsSelect)) {
			p.shards = append(p.shards, quoteTable(table))
		}
	}
	return p.checkShards()
}

// leadsWholeQuery reports whether each row of a query needs one of the table at tokens[at].
func leadsWholeQuery(tokens []sqltoken.Token, at int) bool {
	depth := 0
	for i, t := range tokens {
		switch word := t.Keyword(); {
		case word == "(":
			depth++
		case word == ")":
			depth--
		case depth > 0 && i == at:
			return false
		case depth > 0 || i+1 == len(tokens) || (word != "UNION" && tokens[i+1].Keyword() == "("): // such as LEFT(name, 3)
		case word == "UNION", word == "RIGHT", word == "LEFT" && i < at:
			return false
		}
	}
	return true
}

func (p *plan) hasKeyColumns(columns []record) bool {
	return !slices.ContainsFunc(p.keys, func(k key) bool { return definition{columns: columns}.place(k.Name) < 0 })
}

func (p *plan) hasSameColumns(columns []record) bool {
	return len(columns) == len(p.table.columns) && !slices.ContainsFunc(p.table.columns, func(c column) bool { return definition{columns: columns}.place(c.name) < 0 })
}

// checkShards refuses the settings under which only the rule's own table would be asked.
func (p *plan) checkShards() error {
	if p.shards == nil || ((p.rule.Index.Confirm || !p.rule.Index.Enabled) && !p.keys.fold()) {
		return nil
	}
	var view []string
	for _, table := range append([]string{p.table.sql()}, p.shards...) {
		view = append(view, "SELECT "+p.keys.columns()+" FROM "+table)
	}
	return ruleError(p.rule, "table", "the query also reads IDs from %s, which index.confirm: false and match: collation would hide;"+
		" remove those, or name a view of all the IDs: CREATE VIEW ... AS %s", strings.Join(p.shards, ", "), strings.Join(view, " UNION ALL "))
}

// onAllShards joins a SELECT from the rule's table with the same from each shard.
func (p *plan) onAllShards(selectFrom func(from string) condition) condition {
	all := selectFrom(p.from)
	if p.shards == nil {
		return all
	}
	all.sql = "(" + all.sql + ")"
	for _, shard := range p.shards {
		one := selectFrom(" FROM " + shard)
		all = condition{all.sql + " UNION ALL (" + one.sql + ")", slices.Concat(all.args, one.args)}
	}
	return all
}
