package fake

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"levee/backend"
	"levee/config"
	"levee/test/bubble"
)

// A shopFixture is a table, a source on it, and the budget that the source spends.
type shopFixture struct {
	*testing.T
	db     *Database
	shops  *Table
	source *tableSource
	spent  int
}

func newShopFixture(t *testing.T, schema Schema) *shopFixture {
	f := &shopFixture{T: t, db: NewDatabase()}
	f.shops = f.db.CreateTable("shop", schema)
	f.source = &tableSource{db: f.db, table: f.shops, rule: config.Rule{Name: "shop"}}
	return f
}

func (f *shopFixture) Spend(context.Context, int) error {
	f.spent++
	return nil
}

// want compares values as they are printed.
func (f *shopFixture) want(wanted string, got ...any) {
	f.Helper()
	if text := fmt.Sprintln(got...); text != wanted+"\n" {
		f.Errorf("got %swant %s", text, wanted)
	}
}

func (f *shopFixture) value(id string) string {
	value, _ := f.shops.Get(id)
	return value
}

func shopUpsert(id, value string) backend.Upsert {
	return backend.Upsert{ID: backend.ID{id}, Value: []byte(value)}
}

func rejectBad(_ backend.ID, value string) error {
	switch value {
	case "bad":
		return errTest
	case "orphan":
		return ForeignKeyError{Tables: []string{"shop", "owner"}}
	}
	return nil
}

func TestUncommittedChangesAreNoticedAndShowOnlyToAScan(t *testing.T) {
	f := newShopFixture(t, Schema{PageSize: 2})
	f.shops.Put("a", "9")
	f.shops.Put("b", "10")
	var commits [][]RowChange
	f.db.OnCommit(func(changes []RowChange) { commits = append(commits, changes) })
	tx := f.db.Begin()
	tx.Delete(f.shops, "9")
	tx.Put(f.shops, "c", "11")

	ids := []backend.ID{{"9"}, {"10"}, {"11"}}
	rows, err := f.source.Load(t.Context(), f, ids)
	f.want("[{[97] true false false []  <nil>} {[98] true false true []  <nil>} {[] false false false []  <nil>}] <nil>", rows, err)
	f.want("1 1", f.spent, f.db.Statements("Load"))
	var scanned []string
	visit := func(parts [][]byte) { scanned = append(scanned, string(parts[0])) }
	var page backend.Page
	for range 2 {
		page, _ = f.source.Scan(t.Context(), f, page.Next)
		err = page.Visit(t.Context(), f, visit)
	}
	f.want("[9 10 11] [] <nil> []", scanned, page.Next, err, commits)

	tx.Commit()
	found, err := f.source.Exists(t.Context(), f, ids)
	f.want("[false true true] <nil> [[{shop [9] true false } {shop [11] false true }]]", found, err, commits)
	span, err := f.source.Range(t.Context(), f)
	f.want("{10 11} <nil>", span, err)
}

func TestWriteWaitsForALockAndIsWholeIfAsked(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		f := newShopFixture(t, Schema{Constraint: rejectBad})
		upserts, succeed := []backend.Upsert{shopUpsert("1", "new"), shopUpsert("2", "bad")}, func() error { return nil }
		rejected, err := f.source.Write(t.Context(), f, upserts, backend.WriteMode{Whole: true, Waits: true}, succeed)
		f.want("[<nil> made to fail] <nil> ", rejected, err, f.value("1"))
		_, err = f.source.Write(t.Context(), f, upserts, backend.WriteMode{Waits: true}, func() error { return errTest })
		f.want("made to fail ", err, f.value("1"))

		tx := f.db.Begin()
		tx.Put(f.shops, "older", "1")
		go func() { _, _ = f.source.Write(t.Context(), f, upserts, backend.WriteMode{Waits: true}, succeed) }()
		synctest.Wait()
		f.want("", f.value("1"))
		tx.Commit()
		synctest.Wait()
		f.want("new", f.value("1"))
	})
}

func TestSettleAppliesEachWriteOnce(t *testing.T) {
	f := newShopFixture(t, Schema{Constraint: rejectBad})
	write := func(number uint64, id, value string) backend.QueuedWrite {
		return backend.QueuedWrite{Upsert: shopUpsert(id, value), Key: id, Origin: backend.Origin{Writer: "w", Number: number}}
	}
	settle := func(writes ...backend.QueuedWrite) string {
		reasons, err := f.source.Apply(t.Context(), f, writes, func(int, []string) bool { return true }, func() error { return nil })
		return fmt.Sprintf("%q %v", reasons, errors.Is(err, backend.ErrStatement))
	}
	old, bad := write(1, "1", "old"), write(2, "2", "bad")
	f.want("[] true", settle(old))
	f.want("<nil>", f.source.Prepare(t.Context(), f))
	f.want(`["" "made to fail" ""] false`, settle(old, bad, write(3, "1", "new"), write(4, "3", "orphan")))
	f.want(`["" "made to fail"] false`, settle(old, bad))
	f.want("new", f.value("1"))

	letters := []backend.DeadLetter{{Key: "2", Origin: bad.Origin}}
	retryable, err := f.source.Retryable(t.Context(), f, letters)
	f.want("[true] <nil>", retryable, err)
	retry := write(6, "2", "retried")
	retry.RetryOf = bad.Origin
	f.want(`["" "a later write of the key has superseded this one"] false`, settle(write(5, "2", "later"), retry))
	retryable, err = f.source.Retryable(t.Context(), f, letters)
	f.want("[false] <nil> later", retryable, err, f.value("2"))
}
