package adopt

import (
	"context"
	"database/sql/driver"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/catalog"
	"levee/config"
	"levee/internal/adopt/opaque"
)

// This file finds the also_reads of a rule that the application fills.

// For one rule, at most maxRelations are followed, each from at most maxRelatedRows rows.
const maxRelations, maxRelatedRows = 50, 20

// A relation leads from a row of the rule's table to rows of another, along a foreign key in either direction.
type relation struct {
	table string
	// The rows belong together if each of the own columns equals that of the other table.
	own, other []string
}

// relationsOf lists a table's parents, and then its children.
func relationsOf(table string, keys []catalog.ForeignKey) []relation {
	var parents, children []relation
	for _, k := range keys {
		if strings.EqualFold(k.Table, table) {
			parents = append(parents, relation{k.Parent, k.Columns, k.ParentColumns})
		}
		if strings.EqualFold(k.Parent, table) {
			children = append(children, relation{k.Table, k.ParentColumns, k.Columns})
		}
	}
	return append(parents, children...)
}

// findAlsoReads gives the rule an entry for each related table whose text is in the values. The others become unconfirmed.
func (w *drafter) findAlsoReads(ctx context.Context, c *clientDraft) error {
	keys, err := w.db.ForeignKeys(ctx, backend.Unlimited{}, c.Rule.Table)
	if err != nil {
		return err
	}
	for i, r := range relationsOf(c.Rule.Table, keys) {
		rule := c.Rule
		rule.AlsoReads = append(slices.Clip(rule.AlsoReads), c.dependencyOn(r))
		if i < maxRelations && w.valuesShow(ctx, c, r) && w.canBind(ctx, rule) {
			c.Rule = rule
		} else if !slices.Contains(c.unconfirmed, r.table) {
			c.unconfirmed = append(c.unconfirmed, r.table)
		}
	}
	return ctx.Err()
}

func (w *drafter) canBind(ctx context.Context, rule config.Rule) bool {
	_, err := w.db.Inspect(ctx, backend.Unlimited{}, rule)
	return err == nil
}

// valuesShow reports whether the values hold text of the related rows. It is false if those cannot be read.
func (w *drafter) valuesShow(ctx context.Context, c *clientDraft, r relation) bool {
	other, err := w.begin(ctx, r.table, "{"+strings.Join(r.other, "}:{")+"}", false)
	if err != nil {
		return false
	}
	var joins []opaque.Join
	for _, s := range c.evidence {
		for _, row := range s.Rows {
			id := idIn(row, c.Rule.Columns, r.own)
			if id == nil || len(joins) == maxRelatedRows {
				continue
			}
			request := catalog.RowRequest{ID: id, MaxRows: maxRowsPerKey, MaxBytes: maxRowBytes / maxRelatedRows}
			related, _, err := other.source.ReadRows(ctx, backend.Unlimited{}, request)
			if err != nil {
				return false
			}
			joins = append(joins, opaque.Join{Sample: s, Related: related})
		}
	}
	return opaque.ShowsRelated(joins)
}

// idIn returns the text of some of a row's columns. It returns nil if one is NULL, or was not read.
func idIn(row []driver.Value, columns, wanted []string) (id backend.ID) {
	for _, name := range wanted {
		place := catalog.IndexFold(columns, name)
		if place < 0 || row[place] == nil {
			return nil
		}
		id = append(id, opaque.CellText(row[place]))
	}
	return id
}

// dependencyOn takes a key's ID from the changed row if that has it all, and otherwise looks it up.
func (c *clientDraft) dependencyOn(r relation) config.Dependency {
	d, quote := config.Dependency{Table: r.table}, c.table.Quote
	var selected, conditions []string
	for _, name := range c.Rule.KeyColumns() {
		selected = append(selected, quote(name))
		if place := catalog.IndexFold(r.own, name); place >= 0 {
			d.Key = append(d.Key, r.other[place])
		}
	}
	if len(d.Key) == len(selected) {
		return d
	}
	for place, name := range r.own {
		conditions = append(conditions, quote(name)+" = :"+r.other[place])
	}
	d.Key, d.Keys = nil, fmt.Sprintf("SELECT %s FROM %s WHERE %s", strings.Join(selected, ", "), c.table.SQLName, strings.Join(conditions, " AND "))
	return d
}

func (c *clientDraft) alsoReadsLines() (lines []string) {
	var entries []string
	for _, d := range c.Rule.AlsoReads {
		entries = append(entries, "- "+c.spellDependency(d))
	}
	if entries != nil {
		lines = append(comment("The values hold text of rows that foreign keys lead to, so a change to those deletes them too."), section("also_reads", entries)...)
	}
	advice := "If the application reads other tables for these values, list them under also_reads."
	if c.unconfirmed != nil {
		advice += fmt.Sprintf(" Foreign keys lead to %s, but no text from there was found.", strings.Join(first(maxCandidates, c.unconfirmed), ", "))
	}
	if c.otherTables != nil {
		advice += fmt.Sprintf(" The values also fit %s.", strings.Join(c.otherTables, ", "))
	}
	return append(lines, comment("%s", advice)...)
}

func (c *clientDraft) spellDependency(d config.Dependency) string {
	var pairs []string
	for place, column := range d.Key {
		pairs = append(pairs, mapKey(c.Rule.KeyColumns()[place])+": "+scalar(column))
	}
	switch {
	case pairs != nil:
		return fmt.Sprintf("{table: %s, key: {%s}}", scalar(d.Table), strings.Join(pairs, ", "))
	case d.Keys != "":
		return fmt.Sprintf("{table: %s, keys: %s}", scalar(d.Table), scalar(d.Keys))
	}
	return scalar(d.Table)
}
