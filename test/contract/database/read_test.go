package database

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"

	"levee/backend"
	"levee/config"
)

func TestSoundServerPassesItsPreflight(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		report, err := f.db.Preflight(f.Context(), unlimited)
		f.must(err)
		f.must(report.Err())
	})
}

func TestBindNamesTheSettingThatIsWrong(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		for setting, text := range map[string]string{
			"table": `{name: wrong, key: "item:{id}", table: missing, columns: [name]}`,
			"key":   `{name: wrong, key: "item:{missing}", table: item, columns: [name]}`,
		} {
			rule, err := config.ParseRule("wrong", []byte(text))
			f.must(err)
			_, err = f.db.Bind(f.Context(), unlimited, rule)
			if wrong, ok := errors.AsType[*backend.RuleError](err); !ok || wrong.Rule != "wrong" || wrong.Setting != setting {
				f.Errorf("got %v, want a RuleError about %s", err, setting)
			}
		}
	})
}

func TestShapeDescribesTheKey(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		shape := f.source.Shape()
		bigint := backend.Range{Min: "-9223372036854775808", Max: "9223372036854775807"}
		want(f, shape.Keys, backend.KeyColumn{Name: "id", Kind: backend.Integer, Range: bigint})
		if !shape.Ranged || shape.MaxLoad < 1 {
			f.Errorf("got %+v", shape)
		}
	})
}

func TestLoadAnswersEachIDInItsPlace(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		f.put("", 4)
		f.commit(func(tx transaction) { tx.Put("item", nil, 5) })
		f.commit(func(tx transaction) { tx.Put("other", new("three"), 3) })
		want(f, f.load(5, 2, 3, 4, 1), "valueless", "two", "absent", "", "one")
	})
}

func TestLoadTakesAFullBatch(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		ids := span(1, f.source.Shape().MaxLoad)
		f.put("same", ids...)
		want(f, f.load(ids...), slices.Repeat([]string{"same"}, len(ids))...)
	})
}

var errNoBudget = errors.New("the budget is spent")

type spentBudget struct{}

func (spentBudget) Spend(context.Context, int) error { return errNoBudget }

func TestFailureIsNeverAbsence(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		if rows, err := f.source.Load(f.Context(), spentBudget{}, idsOf(1)); !errors.Is(err, errNoBudget) {
			f.Errorf("Load without a budget gave %v, %v", rows, err)
		}
		if found, err := f.source.Exists(f.Context(), spentBudget{}, idsOf(1)); !errors.Is(err, errNoBudget) {
			f.Errorf("Exists without a budget gave %v, %v", found, err)
		}
		if _, err := f.source.Scan(f.Context(), spentBudget{}, nil); !errors.Is(err, errNoBudget) {
			f.Errorf("Scan without a budget gave %v", err)
		}
		want(f, f.load(1), "one")
	})
}

// beginChanges updates item 1, deletes item 2 and inserts item 3, and does not commit.
func (f *fixture) beginChanges() transaction {
	tx := f.Begin()
	tx.Put("item", new("changed"), 1)
	tx.Delete("item", 2)
	tx.Put("item", new("new"), 3)
	return tx
}

func TestRowWithAnUncommittedChangeIsServedButNotCacheable(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		f.put("untouched", 4)
		tx := f.beginChanges()
		want(f, f.load(1, 2, 3, 4), "uncacheable one", "uncacheable two", "uncacheable absent", "untouched")
		tx.Rollback()
		want(f, f.load(1, 2, 3), "one", "two", "absent")
		f.beginChanges().Commit()
		want(f, f.load(1, 2, 3), "changed", "absent", "new")
	})
}

func TestLockAloneNeitherBlocksALoadNorStopsCaching(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		f.Begin().Lock("item", 1)
		want(f, f.load(1), "one")
	})
}

func (f *fixture) exists(ids ...int) []bool {
	f.Helper()
	found, err := f.source.Exists(f.Context(), unlimited, idsOf(ids...))
	f.must(err)
	return found
}

func TestExistsSeesOnlyCommittedRows(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		f.commit(func(tx transaction) { tx.Put("item", nil, 4) })
		tx := f.beginChanges()
		want(f, f.exists(1, 2, 3, 4, 5), true, true, false, true, false)
		tx.Commit()
		want(f, f.exists(1, 2, 3, 4, 5), true, false, true, true, false)
		want(f, f.exists(span(5, 4+backend.MaxExists)...), make([]bool, backend.MaxExists)...)
	})
}

func TestRangeSpansTheCommittedIDs(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		read := func() backend.Range {
			got, err := f.source.Range(f.Context(), unlimited)
			f.must(err)
			return got
		}
		f.put("far", -10, 10)
		tx := f.Begin()
		tx.Put("item", new("uncommitted"), 11)
		filled := read()
		tx.Rollback()
		f.Truncate()
		want(f, []backend.Range{filled, read()}, backend.Range{Min: "-10", Max: "10"}, backend.Range{})
	})
}

func span(first, last int) (numbers []int) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

// scan returns the IDs that follow after, sorted and each once, and the number of pages.
func (f *fixture) scan(after backend.ID) (ids []int, pages int) {
	f.Helper()
	for ; pages == 0 || after != nil; pages++ {
		page, err := f.source.Scan(f.Context(), unlimited, after)
		f.must(err)
		f.must(page.Visit(f.Context(), unlimited, func(parts [][]byte) {
			id, err := strconv.Atoi(string(parts[0]))
			f.must(err)
			ids = append(ids, id)
		}))
		after = page.Next
	}
	slices.Sort(ids)
	return slices.Compact(ids), pages
}

func TestScanVisitsEveryIDAcrossPages(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		all := slices.Concat(span(-3, 9_000), span(20_000, 23_000))
		f.put("many", all...)
		if ids, pages := f.scan(nil); !slices.Equal(ids, all) || pages < 2 {
			f.Errorf("got %d IDs in %d pages, want %d in several", len(ids), pages, len(all))
		}
		tail, _ := f.scan(backend.ID{"22998"})
		want(f, tail, 22_999, 23_000)
	})
}

// Either change may commit or roll back, and the index must have the row in both cases. The insert can be left to
// a feed that reports it only once it is visible.
func TestScanIncludesUncommittedInsertsAndDeletes(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		tx := f.beginChanges()
		ids, _ := f.scan(nil)
		if f.ReportsBeforeVisible() {
			want(f, ids, 1, 2, 3)
		} else {
			want(f, ids, 1, 2)
		}
		tx.Commit()
		ids, _ = f.scan(nil)
		want(f, ids, 1, 3)
	})
}

func TestTruncatedTableHasNoRows(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		f.Truncate()
		want(f, f.load(1, 2), "absent", "absent")
		want(f, f.exists(1, 2), false, false)
		ids, _ := f.scan(nil)
		want(f, ids)
	})
}
