package mysql

import (
	"context"
	"database/sql/driver"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend"
	"levee/backend/value"
)

// maxBranches is the most IDs that have a SELECT of their own in one statement.
const maxBranches = 32

// A branch returns the SELECT of one ID, whose last column is tag.
type branch func(position int, tag string) condition

// union joins the branches of some IDs. Each is tagged with its place in positions, and keeps
// its own order and limit.
func union(positions []int, of branch) condition {
	if len(positions) == 1 {
		return of(positions[0], "0")
	}
	var all condition
	selects := make([]string, len(positions))
	for i, position := range positions {
		one := of(position, strconv.Itoa(i))
		selects[i], all.args = "("+one.sql+")", append(all.args, one.args...)
	}
	all.sql = strings.Join(selects, " UNION ALL ")
	return all
}

// tagged returns the union of some IDs' branches, whose rows are told apart by their tags.
func (p *plan) tagged(positions []int, of branch) selection {
	return selection{p.inline(union(positions, of)), positions, func(row []driver.Value) (int, bool) {
		tag, ok := row[len(row)-1].(int64)
		return positions[tag], ok
	}}
}

// within has the server end a statement sooner than the session would.
func within(limit time.Duration, sql string) string {
	hinted := strings.Replace(sql, "SELECT ", fmt.Sprintf("SELECT /*+ MAX_EXECUTION_TIME(%d) */ ", max(1, limit.Milliseconds())), 1)
	return fmt.Sprintf("/*M! SET STATEMENT max_statement_time = %.3f FOR */ %s", max(0.001, limit.Seconds()), hinted)
}

// loadBranch returns the branch that loads one of the IDs. pages is nil for a rule without.
func (p *plan) loadBranch(ids []backend.ID, pages []int) branch {
	rows := int64(math.MaxInt32)
	if p.rule.MaxRows > 0 {
		rows = int64(p.rule.MaxRows) + 1
	}
	if p.query != nil {
		return func(position int, tag string) condition {
			sql := p.query.with(append(p.exactSQL(), tag)) + fmt.Sprint(" LIMIT ", rows)
			return condition{sql, p.queryArgs(ids[position])}
		}
	}
	if p.rule.Limit > 0 {
		rows = int64(p.rule.Limit)
	}
	return func(position int, tag string) condition {
		where, skipped := p.keys.equalExactly(ids[position]), int64(0)
		if pages != nil {
			skipped = int64(pages[position]-1) * rows
		}
		sql := "SELECT " + p.selectList() + ", " + tag + p.from + " WHERE " + where.sql + p.filter + p.orderBy + " LIMIT ?, ?"
		return condition{sql, append(where.args, skipped, rows)}
	}
}

// chooseBranches merges the IDs' SELECTs, if they need their own, unless a UNION refuses the
// rule's query or changes the type of a column.
func (p *plan) chooseBranches(ctx context.Context, s *session) error {
	if p.query == nil && p.rule.Limit+p.rule.MaxRows == 0 && len(p.keys) > 0 && !p.keys.fold() {
		return nil
	}
	p.branches = 1
	if p.query != nil && p.query.standsAlone {
		return nil
	}
	trial := union([]int{0, 0}, p.loadBranch([]backend.ID{make(backend.ID, len(p.keys))}, nil))
	clear(trial.args) // NULL matches no row, and as a LIMIT it is 0
	err := s.query(ctx, trial.sql, trial.args, func(r result) error {
		if slices.EqualFunc(r.columns[:len(p.columns)], p.columns, func(a, b value.Column) bool { return a == b && a.Type != value.Bits }) {
			p.branches = maxBranches
		}
		return nil
	})
	if errorNumber(err) != 0 {
		return nil
	}
	return err
}

// splitPages returns the IDs of the key's columns alone, and the pages if the rule has any.
func (p *plan) splitPages(ids []backend.ID) (columns []backend.ID, pages []int) {
	place := p.rule.PagePlace()
	if p.rule.Page == "" {
		return ids, nil
	}
	for _, id := range ids {
		page, _ := strconv.Atoi(id[place])
		columns, pages = append(columns, slices.Delete(slices.Clone(id), place, place+1)), append(pages, page)
	}
	return columns, pages
}
