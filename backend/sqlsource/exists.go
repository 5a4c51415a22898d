package sqlsource

import (
	"context"
	"database/sql/driver"
	"slices"

	"levee/backend"
)

// find looks for IDs among the rows that the rule's where admits, in its table and any shards. It returns
// nil for an ID that has no row, and any other with its UUIDs in text as the row spells them.
func (b *batch) find(ctx context.Context, positions []int) ([]backend.ID, error) {
	stored := make([]backend.ID, len(b.ids))
	if len(positions) == 0 {
		return stored, nil
	}
	list, limit := b.Keys.distinct(), ""
	switch {
	case len(b.Keys) == 0:
		list, limit = "1", " LIMIT 1"
	case b.IsUnique:
		list = b.Keys.Columns()
	}
	sel := b.byKey(positions, func(where Statement) Statement {
		selects := []Statement{where.Between("SELECT "+list+b.From+" WHERE ", b.filter+limit)}
		for _, shard := range b.shards {
			selects = append(selects, where.Between("SELECT "+list+" FROM "+shard+" WHERE ", b.filter))
		}
		return unionAll(selects...)
	})
	hasRows := false
	err := b.run(ctx, sel, func(r Result) error {
		clear(stored)
		return r.Each(func(row []driver.Value) {
			hasRows = true
			if i, ok := sel.Owner(row); ok {
				stored[i] = b.Keys.asStored(b.ids[i], row)
			}
		})
	})
	// An ID that is asked for twice, as for two pages, has matched only at its first position.
	firsts := b.Keys.NewMatcher()
	for _, i := range positions {
		stored[i] = stored[firsts.Add(b.ids[i], i)]
	}
	if err != nil || !hasRows || !b.Keys.fold() {
		return stored, err
	}
	// Only the server can say which of the other IDs those rows match too. They differ in more than case.
	others := slices.DeleteFunc(slices.Clone(positions), func(i int) bool { return stored[i] != nil })
	matched, err := b.withRow(ctx, others, func(i int) Statement { return b.filtered(b.Keys.equalExactly(b.ids[i])) })
	for _, i := range matched {
		stored[i], b.uncacheable[i] = b.ids[i], true
	}
	return stored, err
}

// asStored takes a row of the key's columns.
func (ks Keys) asStored(id backend.ID, row []driver.Value) backend.ID {
	stored := append(backend.ID{}, id...)
	for n := range ks {
		if !ks[n].hasOneSpelling() {
			stored[n] = string(appendText(nil, row[n]))
		}
	}
	return stored
}

// withRow returns the positions for whose condition the table has a row.
func (b *batch) withRow(ctx context.Context, positions []int, where func(position int) Statement) (matched []int, err error) {
	for some := range slices.Chunk(positions, max(1, b.branches)) {
		sel := b.byTag(some, func(position int, tag string) Statement {
			return where(position).Between("SELECT "+tag+b.From+" WHERE ", " LIMIT 1")
		})
		err := b.readPlain(ctx, sel, func(r Result) error {
			return sel.each(r, func(position int, _ []driver.Value) { matched = append(matched, position) })
		})
		if err != nil {
			return matched, err
		}
	}
	return matched, nil
}

// markValueless finds out which of the IDs without a value the table has all the same. Only a rule
// that confirms its absences needs to know. An empty page after the first counts as valueless.
//
// One statement asks whether the row exists and whether the query is empty. With two, a row that was
// inserted or deleted between them would count as valueless, and its absence would never be confirmed.
func (b *batch) markValueless(ctx context.Context, positions []int) error {
	absent := slices.DeleteFunc(slices.Clone(positions), func(i int) bool { return b.results[i].Found || b.results[i].Err != nil || b.uncacheable[i] })
	for _, i := range absent {
		b.results[i].Valueless = b.results[i].Valueless || (b.pages != nil && b.pages[i] > 1)
	}
	if b.query == nil || !b.Rule.Index.Enabled || !b.Rule.Index.Confirm {
		return nil
	}
	hasValue := ""
	if column := b.Rule.Value.Column; column != "" {
		hasValue = " WHERE q." + b.Quote(column) + " IS NOT NULL"
	}
	valueless, err := b.withRow(ctx, absent, func(i int) Statement {
		return and(b.Keys.equalExactly(b.ids[i]), b.boundQuery(b.ids[i]).Between("NOT EXISTS (SELECT 1 FROM (", ") q"+hasValue+")"))
	})
	for _, i := range valueless {
		b.results[i].Valueless = true
	}
	if b.session.Classify(err).Refused {
		return nil // the absence is right all the same, and only costs more loads
	}
	return err
}
