package mysql

import (
	"context"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/backend/sqlwrite"
	"levee/backend/value"
	"levee/config"
)

// A parentLock takes, without waiting, the locks that a foreign key's check would wait for.
// MySQL cannot be told to give up on those in less than a second, and the transaction would
// keep its connection and its other rows all that time.
type parentLock struct {
	foreignKey
	// keys has the parent's columns.
	keys sqlsource.Keys
}

// findParents leaves out the foreign keys whose columns cannot be keys, and the parents that
// the user may not read.
func (d *dialect) findParents(ctx context.Context, s *session, p *sqlsource.Plan, foreignKeys []foreignKey) error {
	if isMariaDB(s.Identity) || !p.Rule.Write.ReachesTable() {
		return nil
	}
	for _, fk := range foreignKeys {
		lock, fits := d.newParentLock(p.Table, fk)
		if !fits {
			continue
		}
		if err := s.Query(ctx, lock.statement(sqlsource.SQL("FALSE"))); err == nil {
			d.parents = append(d.parents, lock)
		} else if !isRefusal(err) {
			return err
		}
	}
	return nil
}

func (d *dialect) newParentLock(child *sqlsource.Table, fk foreignKey) (lock parentLock, fits bool) {
	lock.foreignKey = fk
	for n, name := range fk.columns {
		c, _ := child.Columns.Find(name)
		c.Name = fk.referenced[n]
		k, err := d.NewKey(c, config.IDCheck{})
		if err != nil {
			return lock, false
		}
		lock.keys = append(lock.keys, k)
	}
	return lock, true
}

func (l *parentLock) statement(where sqlsource.Statement) sqlsource.Statement {
	return where.Between("SELECT 1 FROM "+l.parent.Quoted(quote)+" WHERE ", " FOR SHARE NOWAIT")
}

// parentOf returns the ID of the parent to which a row will newly refer. It returns nil if
// the reference does not change, or the write gives only some of its columns.
func (l *parentLock) parentOf(tx *sqlwrite.Tx, row *sqlwrite.MergedRow) (id backend.ID) {
	changes := false
	for _, column := range l.columns {
		cell, isNew := tx.CellOf(row, column)
		if cell == nil || cell.Kind == value.Null {
			return nil
		}
		id, changes = append(id, cell.Data), changes || isNew
	}
	if !changes || !l.keys.Admit(id) {
		return nil
	}
	return id
}

// BeforeWrite locks the parents of the rows, unless the transaction may wait.
func (d *dialect) BeforeWrite(ctx context.Context, tx *sqlwrite.Tx, rows []*sqlwrite.MergedRow) error {
	if tx.Mode.Waits {
		return nil
	}
	for _, l := range d.parents {
		var ids []backend.ID
		for _, row := range rows {
			if id := l.parentOf(tx, row); id != nil {
				ids = append(ids, id)
			}
		}
		locking := func(some []backend.ID) sqlsource.Statement { return l.statement(l.keys.Match(some)) }
		if err := sqlwrite.Send(ctx, tx.Session, tx.Plan, ids, locking); err != nil {
			return err
		}
	}
	return nil
}
