package fake

import (
	"encoding/json"

	"levee/backend"
)

// A foreignKey is the member of a row's JSON object that names its parent. A nil *foreignKey stands for none.
type foreignKey struct{ field string }

// AddForeignKey has the deletes of parents cascade to a table, and reports them by tags. A member of
// each row's JSON object names its parent. Rules that are bound already go on loading rows without tags.
func (l *Feed) AddForeignKey(t *Table, field string) {
	fk := &foreignKey{field}
	l.db.locked(func() { t.foreignKey = fk })
	l.change(func() { l.tagSchemes[t.name] = fk.scheme() })
}

func (fk *foreignKey) scheme() string {
	if fk == nil {
		return ""
	}
	return fk.field
}

func (fk *foreignKey) tagsOf(row tableRow) []string {
	var fields map[string]json.RawMessage
	var parent string
	if fk == nil || json.Unmarshal(row.value, &fields) != nil || json.Unmarshal(fields[fk.field], &parent) != nil || parent == "" {
		return nil
	}
	return []string{parent}
}

// DeleteParent deletes a parent row, and with it its children in t.
func (tx *Tx) DeleteParent(t *Table, parent string) {
	var children []backend.ID
	tx.db.locked(func() {
		for _, row := range t.rows {
			if tags := t.foreignKey.tagsOf(row); tags != nil && tags[0] == parent {
				children = append(children, row.id)
			}
		}
	})
	for _, id := range children {
		tx.Delete(t, id...)
		tx.db.locked(func() { t.uncommitted[t.rowName(id)].isCascaded = true })
	}
	tx.parents = append(tx.parents, RowChange{Table: t.name, Parent: parent})
}

// DeleteParent is Tx.DeleteParent, and commits.
func (t *Table) DeleteParent(parent string) {
	tx := t.db.Begin()
	tx.DeleteParent(t, parent)
	tx.Commit()
}
