package adopt

import (
	"fmt"
	"slices"

	"levee/backend"
)

func (c *clientDraft) lines() []string {
	mode := comment("Shadow changes no reply, and deletes nothing. Change it to serve if the application can compute every one of these keys again.")
	return slices.Concat(c.headLines(), c.fillLines(), c.idLines(), c.caseLines(), mode, []string{"mode: shadow"}, c.alsoReadsLines(), c.ttlLines(), c.absentLines())
}

// fillLines says why Levee does not fill the keys, and how sure the table is.
func (c *clientDraft) fillLines() []string {
	const consequence = "So the application goes on computing the values, and a change to their rows deletes them."
	var lines []string
	switch {
	case c.form != "":
		lines = comment("%s %s", cannotWrite(c.Rule.Type, c.form), consequence)
	case c.Rule.HasFreePlaceholder():
		lines = comment("A part of the key is no column. %s", consequence)
	case c.loaded != nil && c.loaded.MatchedColumns > 0 && c.loaded.untested == nil:
		lines = slices.Concat(comment("The nearest rule that Levee could fill gives %d of the %s compared. In the rest:", c.loaded.result.same, count(len(c.loaded.compared), "cached value")),
			indent("#   ", c.loaded.differences()), c.loaded.adviceLines(), comment(consequence))
	default:
		lines = comment("No choice of columns gives the values. %s", consequence)
	}
	return slices.Concat(lines, comment("%s", c.certainty()), []string{"fill: client"})
}

func (c *clientDraft) certainty() string {
	withRow := fmt.Sprintf("%d of %s have a row", len(c.values)-c.orphans, count(len(c.values), "sampled key"))
	const confirm = "Make sure that the application computes them from this table."
	switch {
	case !c.hasID() && c.listed > 0:
		return fmt.Sprintf("A value holds text of %d of the table's first %s. The key names no row, so any change to the table deletes it.", c.listed, count(c.firstRows, "row"))
	case !c.hasID():
		return "The table is not confirmed: no text of its rows is in the values. " + confirm
	case c.holdsRows():
		var columns []string
		for _, place := range first(10, c.trace.Columns) {
			columns = append(columns, c.Rule.Columns[place])
		}
		return fmt.Sprintf("The table is confirmed: %d of %s hold text of their own rows, from the columns %.64q.", c.trace.Found, count(len(c.values), "sampled value"), columns)
	case c.isCompressed():
		return fmt.Sprintf("The table is a guess from names and IDs alone, since compression hides the rows' text: %s. %s", withRow, confirm)
	}
	return fmt.Sprintf("The table is not confirmed: %s, but only %d hold text of it. %s", withRow, c.trace.Found, confirm)
}

// unfoldedColumn names a key column that ignores case while the rule cannot, or is empty.
func (c *clientDraft) unfoldedColumn() string {
	keys := c.source.Shape().Keys
	if i := slices.IndexFunc(keys, func(k backend.KeyColumn) bool { return k.IgnoresCase }); i >= 0 {
		return keys[i].Name
	}
	return ""
}

func (c *clientDraft) caseLines() []string {
	if c.unfoldedColumn() == "" {
		return nil
	}
	return comment("Column %q ignores case, but match: collation needs a unique index and a collation of no one language. "+
		"A change does not delete a key that is in another case than its row.", c.unfoldedColumn())
}

// absentLines sets absent.reply only if it is sure to be right. A wrong one would answer "no such row" where the application has a value.
func (c *clientDraft) absentLines() []string {
	const bogusIDs = "Without absent.reply, bogus IDs still reach the database."
	switch {
	case !c.hasID():
		return nil
	case c.orphans > 0:
		return comment("%s It is left out because IDs with no row have values of their own (%s), which it would hide.", bogusIDs, count(c.orphans, "sampled key"))
	case c.null == nil:
		return comment("%s No null is cached just now. If the application caches one, have it look up an ID that has no row, and run this again.", bogusIDs)
	}
	absent := section("absent", []string{replyLine(c.null.Reply)})
	if doubt := c.doubtAboutNull(); doubt != "" {
		return append(comment("The application caches %s for IDs with no row, but %s. %s If it is right for every such ID, take the # away.", c.null.Name, doubt, bogusIDs),
			indent("# ", absent)...)
	}
	return append(comment("The application caches %s for IDs with no row. Levee answers as it does, which keeps those IDs from the database.", c.null.Name), absent...)
}

func (c *clientDraft) doubtAboutNull() string {
	switch {
	case !c.holdsRows():
		return "the table is not confirmed"
	case c.table.Many:
		return "a key stands for several rows, and an empty list may be another value"
	case c.unfoldedColumn() != "":
		return "a key in another case than its row would be absent"
	}
	return ""
}
