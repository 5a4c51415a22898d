package database

import (
	"errors"
	"strconv"
	"testing"

	"levee/backend"
	"levee/test/fake"
)

type fakeHarness struct {
	t    *testing.T
	db   *fake.Database
	feed *fake.Feed
}

func newFakeHarness(t *testing.T) harness {
	schema := fake.Schema{
		Check: func(_ backend.ID, name string) error {
			if len(name) > maxName {
				return errors.New("the name is too long")
			}
			return nil
		},
		Constraint: func(_ backend.ID, name string) error {
			if name == forbiddenName {
				return errors.New("the name is forbidden")
			}
			return nil
		},
	}
	db := fake.NewDatabase()
	db.CreateTable("item", schema)
	db.CreateTable("other", schema)
	return fakeHarness{t, db, fake.NewFeed(db)}
}

func (h fakeHarness) Database() database { return h.feed }

func (h fakeHarness) Truncate() { h.db.Table("item").Truncate() }

func (h fakeHarness) PurgeLog() { h.feed.Purge() }

func (h fakeHarness) Begin() transaction {
	tx := h.db.Begin()
	h.t.Cleanup(tx.Rollback)
	return fakeTransaction{tx, h.db}
}

type fakeTransaction struct {
	*fake.Tx
	db *fake.Database
}

func (tx fakeTransaction) Put(table string, name *string, ids ...int) {
	for _, id := range ids {
		if name == nil {
			tx.PutValueless(tx.db.Table(table), strconv.Itoa(id))
		} else {
			tx.Tx.Put(tx.db.Table(table), *name, strconv.Itoa(id))
		}
	}
}

func (tx fakeTransaction) Delete(table string, id int) {
	tx.Tx.Delete(tx.db.Table(table), strconv.Itoa(id))
}

func (tx fakeTransaction) Lock(table string, id int) {
	tx.Tx.Lock(tx.db.Table(table), strconv.Itoa(id))
}

func (fakeHarness) ReportsBeforeVisible() bool { return true }
