package fake

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"levee/backend"
	"levee/config"
)

// A scan sets its isolation level twice, and reads its page under each.
const scanStatements = 4

// A tableSource is a Table as one rule sees it.
type tableSource struct {
	db    *Database
	table *Table
	rule  config.Rule
	// foreignKey is the table's, as it was when the rule was bound.
	foreignKey *foreignKey
}

func (s *tableSource) Shape() backend.Shape {
	schema := &s.table.schema
	return backend.Shape{Keys: schema.Keys, MaxLoad: schema.MaxLoad, MayBeLarge: schema.MayBeLarge, Ranged: schema.Keys[0].Kind == backend.Integer}
}

func (s *tableSource) Fields() (fields []backend.Field) {
	for i, key := range s.table.schema.Keys {
		fields = append(fields, backend.Field{Name: key.Name, Key: i})
	}
	for _, name := range s.table.schema.Fields {
		fields = append(fields, backend.Field{Name: name, Key: -1})
	}
	return fields
}

func (s *tableSource) Statement(id backend.ID) string {
	return fmt.Sprintf("SELECT * FROM %s WHERE id = %q", s.table.name, id)
}

// checkCount panics where a caller breaks the contract.
func checkCount(method string, n, most int) {
	if n > most {
		panic(fmt.Sprintf("fake: %s takes up to %d, and was given %d", method, most, n))
	}
}

func (s *tableSource) Load(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]backend.Row, error) {
	checkCount("Load", len(ids), s.table.schema.MaxLoad)
	rows := make([]backend.Row, len(ids))
	err := s.db.call(ctx, budget, "Load", 1, func() error {
		if err := s.takeTime(ctx, ids); err != nil {
			return err
		}
		s.db.locked(func() {
			for i, id := range ids {
				rows[i] = s.load(s.table.rowName(id))
			}
		})
		return nil
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

func (s *tableSource) LoadUpTo(ctx context.Context, budget backend.Budget, ids []backend.ID, maxBytes int) ([]backend.Row, error) {
	size := 0
	s.db.locked(func() {
		for _, id := range ids {
			size += len(s.table.rows[s.table.rowName(id)].value)
		}
	})
	if size > maxBytes {
		return nil, cmp.Or(s.db.spend(ctx, budget, "Load", 1), backend.ErrBulky)
	}
	return s.Load(ctx, budget, ids)
}

// takeTime has the server end a statement at its deadline.
func (s *tableSource) takeTime(ctx context.Context, ids []backend.ID) error {
	if s.table.schema.LoadTime == nil {
		return nil
	}
	var total time.Duration
	for _, id := range ids {
		total += s.table.schema.LoadTime(id)
	}
	select {
	case <-time.After(total):
		return nil
	case <-ctx.Done():
		return backend.ErrSlow
	}
}

func (s *tableSource) load(name string) backend.Row {
	if err := s.table.rowErrors[name]; err != nil {
		return backend.Row{Err: err}
	}
	row, exists := s.table.rows[name]
	u := s.table.uncommitted[name]
	return backend.Row{
		Value: bytes.Clone(row.value), Found: row.value != nil, Valueless: exists && row.value == nil,
		Cacheable: u == nil || !u.changed,
		Tags:      s.foreignKey.tagsOf(row), TagScheme: s.foreignKey.scheme(),
	}
}

func (s *tableSource) Exists(ctx context.Context, budget backend.Budget, ids []backend.ID) ([]bool, error) {
	checkCount("Exists", len(ids), backend.MaxExists)
	found := make([]bool, len(ids))
	err := s.db.query(ctx, budget, "Exists", 1, func() {
		for i, id := range ids {
			_, found[i] = s.table.rows[s.table.rowName(id)]
		}
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

func (s *tableSource) Range(ctx context.Context, budget backend.Budget) (backend.Range, error) {
	var ids []backend.ID
	err := s.db.query(ctx, budget, "Range", 1, func() { ids = s.table.ids(false) })
	if err != nil || len(ids) == 0 {
		return backend.Range{}, err
	}
	return backend.Range{Min: ids[0][0], Max: ids[len(ids)-1][0]}, nil
}

func (s *tableSource) Estimate(ctx context.Context, budget backend.Budget) (n int, err error) {
	err = s.db.query(ctx, budget, "Estimate", 1, func() { n = len(s.table.rows) })
	return n, err
}

func (s *tableSource) Scan(ctx context.Context, budget backend.Budget, after backend.ID) (backend.Page, error) {
	var ids []backend.ID
	var next backend.ID
	err := s.db.query(ctx, budget, "Scan", scanStatements, func() { ids = s.table.ids(true) })
	if err != nil {
		return backend.Page{}, err
	}
	ids = slices.DeleteFunc(ids, func(id backend.ID) bool { return after != nil && s.table.compare(id, after) <= 0 })
	if size := s.table.schema.PageSize; len(ids) >= size {
		ids, next = ids[:size], ids[size-1]
	}
	return backend.Page{Next: next, Visit: func(_ context.Context, _ backend.Budget, visit func(parts [][]byte)) error {
		visitIDs(ids, visit)
		return nil
	}}, nil
}

func (s *tableSource) Listed(ctx context.Context, budget backend.Budget, limit int, visit func(parts [][]byte)) error {
	var ids []backend.ID
	err := s.db.query(ctx, budget, "Listed", 1, func() {
		ids = s.table.warm
		if ids == nil {
			ids = s.table.ids(false)
		}
	})
	if err == nil {
		visitIDs(ids[:min(limit, len(ids))], visit)
	}
	return err
}

// visitIDs wipes the parts after each visit, so that a caller who keeps them is found out.
func visitIDs(ids []backend.ID, visit func(parts [][]byte)) {
	for _, id := range ids {
		parts := make([][]byte, len(id))
		for i := range id {
			parts[i] = []byte(id[i])
		}
		visit(parts)
		for _, part := range parts {
			clear(part)
		}
	}
}
