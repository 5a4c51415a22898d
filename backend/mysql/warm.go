package mysql

import (
	"context"
	"database/sql/driver"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/value"
)

func (src *source) Listed(ctx context.Context, budget backend.Budget, limit int, visit func(parts [][]byte)) error {
	return src.withPlan(ctx, budget, "list the warm IDs of", func(s *session, p *plan) error {
		return p.listed(ctx, s, limit, visit)
	})
}

// listed takes the key columns by name if the result has them all, and
// otherwise in order.
func (p *plan) listed(ctx context.Context, s *session, limit int, visit func(parts [][]byte)) error {
	statement := slowSelect + "* FROM (" + strings.TrimRight(p.rule.Warm, "; \t\r\n") + "\n) AS warm LIMIT ?"
	return s.query(ctx, statement, []driver.Value{int64(limit)}, func(r result) error {
		places := make([]int, len(p.keys))
		for n, k := range p.keys {
			places[n] = slices.IndexFunc(r.columns, func(c value.Column) bool { return strings.EqualFold(c.Name, k.Name) })
		}
		if slices.Contains(places, -1) {
			if len(r.columns) != len(p.keys) {
				return ruleError(p.rule, "warm", "must select the key's columns: %s", p.keys.columns())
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
				parts[n] = appendPart(parts[n][:0], row[place])
			}
			visit(parts)
		})
	})
}
