package mysql

import (
	"context"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/backend/sqlsource"
	"levee/config"
)

// Inspect implements catalog.Catalog.
func (db *DB) Inspect(ctx context.Context, budget backend.Budget, rule config.Rule) (catalog.Source, error) {
	bound, err := db.Bind(ctx, budget, rule)
	if err != nil {
		return nil, err
	}
	return bound.(*source), nil
}

func (src *source) PlanLoad(ctx context.Context, budget backend.Budget, id backend.ID) (load catalog.LoadPlan, err error) {
	err = src.WithPlan(ctx, budget, "explain a load from", func(s *session, p *sqlsource.Plan) error {
		load.AddIndex = p.MissingIndex()
		if load.AddIndex != "" {
			return nil
		}
		steps, err := s.Records(ctx, "EXPLAIN FORMAT=TRADITIONAL "+p.Inline(p.LoadOf(id)))
		for _, step := range steps {
			isTemporary := strings.HasPrefix(step["table"], "<")
			if !isTemporary && (step["type"] == "ALL" || (step["type"] == "index" && p.Rule.Limit == 0)) {
				load.Scanned = append(load.Scanned, step["table"])
			}
		}
		return err
	})
	return load, err
}
