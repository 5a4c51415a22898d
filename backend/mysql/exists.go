package mysql

import (
	"context"
	"database/sql/driver"
	"slices"

	"levee/backend"
)

// A finding is what a table has of an ID.
type finding struct {
	isFound bool
	// isOtherwise is set for a row that matches by collation, but differs in more than case.
	isOtherwise bool
	// stored is the ID with any UUID in text as the row spells it, or nil.
	stored backend.ID
}

// find looks for the IDs at the given positions, among the rows that the rule's where lets
// through, in its table and any shards. It runs its first statement by run.
func (p *plan) find(ctx context.Context, s *session, ids []backend.ID, positions []int, run func(context.Context, selection, func(result) error) error) ([]finding, error) {
	findings := make([]finding, len(ids))
	if len(positions) == 0 {
		return findings, nil
	}
	if len(p.keys) == 0 {
		rec, err := s.record(ctx, "SELECT 1"+p.from+" WHERE TRUE"+p.filter+" LIMIT 1")
		if rec != nil {
			findings = slices.Repeat([]finding{{isFound: true}}, len(ids))
		}
		return findings, err
	}
	list := p.keys.distinct()
	if p.unique {
		list = p.keys.columns()
	}
	where, args := p.keys.matchOnce(ids, positions)
	m, hasRows := p.keys.newMatcher(ids, positions), false
	sql := p.inline(p.onAllShards(func(from string) condition {
		return condition{"SELECT " + list + from + " WHERE " + where + p.filter, args}
	}))
	err := run(ctx, selection{sql, positions, m.find}, func(r result) error {
		return r.each(func(row []driver.Value) {
			hasRows = true
			if i, ok := m.find(row); ok {
				findings[i] = finding{isFound: true, stored: p.keys.asStored(ids[i], row)}
			}
		})
	})
	for _, i := range positions { // an ID that is asked for twice matched only its last position
		findings[i] = findings[m.positions[string(m.encode(ids[i]))]]
	}
	if err != nil || !hasRows || !p.keys.fold() {
		return findings, err
	}
	// Only the server can say which of the other IDs those rows match too.
	others := slices.DeleteFunc(slices.Clone(positions), func(i int) bool { return findings[i].isFound })
	err = p.whichHave(ctx, s, others, func(i int) condition {
		where := p.keys.equalExactly(ids[i])
		return condition{where.sql + p.filter + " LIMIT 1", where.args}
	}, func(i int) { findings[i] = finding{isFound: true, isOtherwise: true} })
	return findings, err
}

// asStored takes a row that starts with the key's columns. It returns nil if that adds nothing to id.
func (ks keys) asStored(id backend.ID, row []driver.Value) (stored backend.ID) {
	for n := range ks {
		if ks[n].hasOneSpelling() {
			continue
		}
		if stored == nil {
			stored = slices.Clone(id)
		}
		stored[n] = string(appendPart(nil, row[n]))
	}
	return stored
}

// whichHave visits the positions for which the table has a row. rest returns what follows WHERE.
func (p *plan) whichHave(ctx context.Context, s *session, positions []int, rest func(position int) condition, visit func(position int)) error {
	for some := range slices.Chunk(positions, max(1, p.branches)) {
		sel := p.tagged(some, func(position int, tag string) condition {
			c := rest(position)
			return condition{"SELECT " + tag + p.from + " WHERE " + c.sql, c.args}
		})
		err := s.readOnce(ctx, sel, func(r result) error {
			return r.each(func(row []driver.Value) {
				if i, ok := sel.owner(row); ok {
					visit(i)
				}
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// explainAbsences finds out whether the table has the IDs that gave no value. Only a rule that
// confirms its absences needs to know. An empty page after the first is taken for a value.
//
// One statement asks both questions. With two, a row that was inserted or deleted
// between them would count as valueless, and its absence would never be confirmed.
func (b *batch) explainAbsences(ctx context.Context, positions []int) error {
	absent := slices.DeleteFunc(slices.Clone(positions), func(i int) bool { return b.results[i].Found || b.results[i].Err != nil || b.uncacheable[i] })
	for _, i := range absent {
		b.results[i].Valueless = b.results[i].Valueless || (b.pages != nil && b.pages[i] > 1)
	}
	if b.query == nil || !b.rule.Index.Enabled || !b.rule.Index.Confirm {
		return nil
	}
	values := "SELECT 1 FROM (" + b.query.text + ") q"
	if column := b.rule.Value.Column; column != "" {
		values += " WHERE q." + quote(column) + " IS NOT NULL"
	}
	err := b.whichHave(ctx, b.session, absent, func(i int) condition {
		return b.keys.equalExactly(b.ids[i]).and(condition{"NOT EXISTS (" + values + ") LIMIT 1", b.queryArgs(b.ids[i])})
	}, func(i int) { b.results[i].Valueless = true })
	if isRefusal(err) {
		return nil // the absence is right all the same, and only costs more loads
	}
	return err
}
