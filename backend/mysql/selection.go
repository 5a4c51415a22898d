package mysql

import (
	"context"
	"errors"
	"slices"
	"strings"

	"levee/backend/mysql/sqltoken"
	"levee/config"
)

// This file fits a table rule's columns, where and order_by to the schema.

func (p *plan) chooseColumns() error {
	rule := p.rule
	if !rule.HasManyRows() && !p.unique && !p.table.view && rule.Where == "" && rule.Limit == 0 {
		if len(p.keys) == 0 {
			return ruleError(rule, "key", "has no column, so it stands for every row; add a placeholder such as {id}, or set many: true, a type such as list, or where")
		}
		return ruleError(rule, "key", "no unique index lies within (%s), so several rows can share a key; add one, or set many: true", p.keys.columns())
	}
	setting, names := "columns", rule.Columns
	if rule.Value.Column != "" {
		setting, names = "value.column", []string{rule.Value.Column}
	}
	visible := len(names)
	for _, name := range placingColumns(rule) {
		if names[0] != "*" && !slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(name, other) }) {
			names, p.hidden = append(slices.Clip(names), name), p.hidden+1
		}
	}
	var selected []string
	for i, name := range names {
		if name == "*" {
			selected = append(selected, p.table.sql()+".*")
			continue
		}
		if i >= visible {
			setting = "value"
		}
		if _, err := p.table.require(rule, setting, name); err != nil {
			return err
		}
		selected = append(selected, quote(name)+" AS "+quote(name))
	}
	p.selected = strings.Join(selected, ", ")
	return p.chooseClauses()
}

// placingColumns returns those that place a member in a sorted set.
func placingColumns(rule *config.Rule) []string {
	return slices.DeleteFunc([]string{rule.Value.Score, rule.Value.Lon, rule.Value.Lat}, func(name string) bool { return name == "" })
}

func (p *plan) chooseClauses() error {
	where, err := parseClause(p.rule.Where, &p.server)
	if err != nil {
		return ruleError(p.rule, "where", "%v", err)
	}
	if where != "" {
		p.filter = " AND (" + where + ")"
	}
	if strings.Contains(strings.ToUpper(p.rule.Where+p.rule.OrderBy), "AGAINST") {
		p.from = " FROM " + p.table.sql() // FORCE INDEX would deny MATCH its own
	}
	given, err := parseClause(p.rule.OrderBy, &p.server)
	if err != nil {
		return ruleError(p.rule, "order_by", "%v", err)
	}
	var order []string
	if given != "" {
		order = append(order, given)
	}
	if p.rule.HasManyRows() || p.rule.Limit > 0 {
		for _, name := range p.table.rowOrder() {
			order = append(order, p.table.sql()+"."+quote(name))
		}
	}
	if order != nil {
		p.orderBy = " ORDER BY " + strings.Join(order, ", ")
	}
	return nil
}

// parseClause returns SQL without its comments. It refuses what would read other rows than the key's.
func parseClause(sql string, srv *server) (string, error) {
	tokens, err := tokenise(sql, srv)
	var text strings.Builder
	depth := 0
	for _, t := range tokens {
		switch word := t.Keyword(); {
		case t.Kind == sqltoken.Placeholder, word == "?":
			return "", errors.New("takes no placeholder, since Levee adds the key's condition itself; for more, write a query")
		case slices.Contains([]string{"SELECT", "TABLE", "UNION", "LIMIT", "INTO", ";"}, word):
			return "", errors.New("cannot have " + word + "; for that, write a query")
		case word == "(":
			depth++
		case word == ")" && depth == 0:
			return "", errUnbalanced
		case word == ")":
			depth--
		}
		text.WriteString(t.Space + t.Text)
	}
	if depth > 0 {
		return "", errUnbalanced
	}
	return text.String(), err
}

// tryClauses has the server's objection name its setting.
func (p *plan) tryClauses(ctx context.Context, s *session) error {
	for _, clause := range [][3]string{{"where", p.rule.Where, p.filter}, {"order_by", p.rule.OrderBy, p.orderBy}} {
		if clause[1] == "" {
			continue
		}
		if _, err := s.records(ctx, "SELECT "+p.selected+p.from+" WHERE FALSE"+clause[2]); err != nil {
			return asRuleError(p.rule, clause[0], err)
		}
	}
	return nil
}
