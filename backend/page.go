package backend

import "context"

// A Page is a span of a table's IDs. The next page can be read while this one is visited.
type Page struct {
	// Next is where the next page starts, or nil after the last.
	Next ID
	// Visit may ask the database again. It includes rows whose insert or delete is uncommitted,
	// and may visit an ID twice. The parts are valid only during the visit.
	Visit func(ctx context.Context, budget Budget, visit func(parts [][]byte)) error
}

// PageOf returns a Page whose IDs are all known.
func PageOf(ids []ID, next ID) Page {
	return Page{Next: next, Visit: func(_ context.Context, _ Budget, visit func(parts [][]byte)) error {
		for _, id := range ids {
			parts := make([][]byte, len(id))
			for i, part := range id {
				parts[i] = []byte(part)
			}
			visit(parts)
		}
		return nil
	}}
}
