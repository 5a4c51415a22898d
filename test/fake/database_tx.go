package fake

import (
	"context"
	"slices"

	"levee/backend"
)

// A Tx is a transaction, for one goroutine. It locks each row that it changes, and
// waits for a row that another has locked.
type Tx struct {
	db      *Database
	changes []*uncommittedRow
	ended   chan struct{}
	noWait  bool
	// parents has the parent rows that it has deleted.
	parents []RowChange
}

// An uncommittedRow is a row's lock, and what its holder has made of the row.
type uncommittedRow struct {
	tx    *Tx
	table *Table
	tableRow
	changed, deleted bool
	// isCascaded is set for a change that is not reported.
	isCascaded bool
}

// Begin starts a transaction.
func (db *Database) Begin() *Tx { return &Tx{db: db, ended: make(chan struct{})} }

// Put inserts or updates a row.
func (tx *Tx) Put(t *Table, value string, id ...string) {
	_ = tx.change(context.Background(), t, tableRow{id: id, value: []byte(value)}, false)
}

// PutValueless inserts or updates a row that loads as backend.Row.Valueless.
func (tx *Tx) PutValueless(t *Table, id ...string) {
	_ = tx.change(context.Background(), t, tableRow{id: id}, false)
}

// Delete deletes a row.
func (tx *Tx) Delete(t *Table, id ...string) {
	_ = tx.change(context.Background(), t, tableRow{id: id}, true)
}

// Lock locks a row, and leaves it as it is.
func (tx *Tx) Lock(t *Table, id ...string) { _, _ = tx.lock(context.Background(), t, id) }

// change fails only if it does not get the lock.
func (tx *Tx) change(ctx context.Context, t *Table, row tableRow, deleted bool) error {
	u, err := tx.lock(ctx, t, row.id)
	if err == nil {
		tx.db.locked(func() { u.value, u.changed, u.deleted = row.value, true, deleted })
	}
	return err
}

func (tx *Tx) lock(ctx context.Context, t *Table, id backend.ID) (*uncommittedRow, error) {
	name := t.rowName(id)
	for {
		var u *uncommittedRow
		tx.db.locked(func() {
			if t.uncommitted[name] == nil {
				t.uncommitted[name] = &uncommittedRow{tx: tx, table: t, tableRow: tableRow{id: slices.Clone(id)}}
				tx.changes = append(tx.changes, t.uncommitted[name])
			}
			u = t.uncommitted[name]
		})
		if u.tx == tx {
			return u, nil
		}
		if tx.noWait {
			return nil, backend.ErrLocked
		}
		select {
		case <-u.tx.ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Commit makes the changes visible, and unlocks the rows.
func (tx *Tx) Commit() { tx.db.locked(tx.commit) }

func (tx *Tx) commit() {
	changes := tx.parents
	for _, u := range tx.changes {
		name := u.table.rowName(u.id)
		_, existed := u.table.rows[name]
		switch {
		case !u.changed, u.deleted && !existed:
			continue
		case u.deleted:
			delete(u.table.rows, name)
		default:
			u.table.rows[name] = u.tableRow
		}
		if !u.isCascaded {
			changes = append(changes, RowChange{Table: u.table.name, ID: u.id, Existed: existed, Exists: !u.deleted})
		}
	}
	if len(changes) > 0 {
		for _, report := range tx.db.onCommit {
			report(changes)
		}
	}
	tx.end()
}

// Rollback unlocks the rows. After Commit it does nothing.
func (tx *Tx) Rollback() { tx.db.locked(tx.end) }

func (tx *Tx) end() {
	select {
	case <-tx.ended:
		return
	default:
		close(tx.ended)
	}
	for _, u := range tx.changes {
		delete(u.table.uncommitted, u.table.rowName(u.id))
	}
	tx.changes, tx.parents = nil, nil
}
