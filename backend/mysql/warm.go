package mysql

import (
	"context"
	"database/sql/driver"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

func (src *source) Listed(ctx context.Context, budget backend.Budget, limit int, visit func(parts [][]byte)) error {
	return src.withPlan(ctx, budget, "list the warm IDs of", func(s *session, p *plan) error {
		return p.listed(ctx, s, limit, visit)
	})
}

func (p *plan) listed(ctx context.Context, s *session, limit int, visit func(parts [][]byte)) error {
	statement := slowSelect + "* FROM (" + strings.TrimRight(p.rule.Warm, "; \t\r\n") + "\n) AS warm LIMIT ?"
	return s.query(ctx, statement, []driver.Value{int64(limit)}, func(r result) error { return r.eachID(p.rule, p.rule.Key.Names(), "warm", visit) })
}

// eachID takes the named placeholders by name if the result has them all, and otherwise in
// order. setting is that of the statement.
func (r result) eachID(rule *config.Rule, names []string, setting string, visit func(parts [][]byte)) error {
	places := make([]int, len(names))
	for n, name := range names {
		places[n] = slices.IndexFunc(r.columns, func(c value.Column) bool { return strings.EqualFold(c.Name, name) })
	}
	if slices.Contains(places, -1) {
		if len(r.columns) != len(names) {
			return ruleError(rule, setting, "must select the key's columns: %s", strings.Join(names, ", "))
		}
		for n := range places {
			places[n] = n
		}
	}
	parts := make([][]byte, len(places))
	return r.each(func(row []driver.Value) {
		for n, place := range places {
			if row[place] == nil {
				return
			}
			k := key{uuid: uuidColumn{format: rule.IDs[names[n]].Format}, folds: rule.IDs[names[n]].Collated}
			parts[n] = k.appendPart(parts[n][:0], row[place])
		}
		visit(parts)
	})
}
