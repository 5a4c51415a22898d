package sqlsource

import (
	"context"
	"database/sql/driver"
	"fmt"
	"math"
	"slices"
	"strconv"

	"levee/backend"
	"levee/backend/value"
)

// maxBranches is the most IDs that have a SELECT of their own in one statement.
const maxBranches = 32

// A Selection is a SELECT of the rows of some IDs in a batch.
type Selection struct {
	SQL string
	// Positions has the IDs' places in the batch, and Owner says which of them a row belongs to.
	Positions []int
	Owner     func(row []driver.Value) (position int, ok bool)
	// Match is the condition for the IDs' rows of the table, if they share one. Owner then takes any row
	// that ends with the key's columns.
	Match Statement
}

// each visits the rows of sel's result that belong to an ID.
func (sel Selection) each(r Result, visit func(position int, row []driver.Value)) error {
	return r.Each(func(row []driver.Value) {
		if position, ok := sel.Owner(row); ok {
			visit(position, row)
		}
	})
}

// A branch returns the SELECT of one ID, whose last column is tag. IDs need branches of a
// UNION ALL, instead of one shared condition, if each has its own query, limit or page.
type branch func(position int, tag string) Statement

// union joins the branches of some IDs. Each is tagged with its place in positions.
func union(positions []int, of branch) Statement {
	selects := make([]Statement, len(positions))
	for i, position := range positions {
		selects[i] = of(position, strconv.Itoa(i))
	}
	return unionAll(selects...)
}

// byTag returns a Selection in which each ID has its own branch.
func (b *batch) byTag(positions []int, of branch) Selection {
	return Selection{SQL: b.Inline(union(positions, of)), Positions: positions, Owner: func(row []driver.Value) (int, bool) {
		tag, ok := row[len(row)-1].(int64)
		return positions[tag], ok
	}}
}

// byKey returns a Selection in which the IDs share a condition. Its rows must end with the key's columns.
func (b *batch) byKey(positions []int, selectWhere func(Statement) Statement) Selection {
	m, ids := b.Keys.NewMatcher(), make([]backend.ID, len(positions))
	for n, i := range positions {
		ids[n] = b.ids[i]
		m.Add(b.ids[i], i)
	}
	match := b.Keys.Match(ids)
	return Selection{SQL: b.Inline(selectWhere(match)), Positions: positions, Owner: m.Find, Match: match}
}

// loadBranch returns the branch that loads one of the IDs. pages is nil for a rule without pages.
func (p *Plan) loadBranch(ids []backend.ID, pages []int) branch {
	rows := int64(math.MaxInt32)
	if p.Rule.MaxRows > 0 {
		rows = int64(p.Rule.MaxRows) + 1
	}
	if p.query != nil {
		return func(position int, tag string) Statement {
			return p.queryFor(ids[position], tag).Between("", fmt.Sprint(" LIMIT ", rows))
		}
	}
	if p.Rule.Limit > 0 {
		rows = int64(p.Rule.Limit)
	}
	return func(position int, tag string) Statement {
		skipped := int64(0)
		if pages != nil {
			skipped = int64(pages[position]-1) * rows
		}
		return Join(" ", p.SelectWhere(p.filtered(p.Keys.equalExactly(ids[position])), tag), SQL("LIMIT ? OFFSET ?", rows, skipped))
	}
}

// chooseBranches decides whether each ID needs its own SELECT. If so, those share a statement,
// unless a UNION refuses the rule's query or changes the type of a column.
func (p *Plan) chooseBranches(ctx context.Context, s *Session) error {
	if p.query == nil && p.Rule.Limit+p.Rule.MaxRows == 0 && len(p.Keys) > 0 && !p.Keys.fold() {
		return nil
	}
	p.branches = 1
	if p.query != nil && p.Facts.mustRunAlone {
		return nil
	}
	trial := union([]int{0, 0}, p.loadBranch([]backend.ID{make(backend.ID, len(p.Keys))}, nil))
	clear(trial.Args) // NULL matches no row, and is a valid LIMIT
	err := s.Query(ctx, trial, func(r Result) error {
		if slices.EqualFunc(r.Columns[:len(p.Selected)], p.Selected, func(a, b value.Column) bool { return a == b && a.Type != value.Bits }) {
			p.branches = maxBranches
		}
		return nil
	})
	if s.Classify(err).FromServer {
		return nil
	}
	return err
}

// splitPages returns the IDs without their page numbers, and those numbers if the rule has pages.
func (p *Plan) splitPages(ids []backend.ID) (columns []backend.ID, pages []int) {
	if p.Rule.Page == "" {
		return ids, nil
	}
	place := p.Rule.PagePlace()
	for _, id := range ids {
		page, _ := strconv.Atoi(id[place])
		columns, pages = append(columns, slices.Delete(slices.Clone(id), place, place+1)), append(pages, page)
	}
	return columns, pages
}
