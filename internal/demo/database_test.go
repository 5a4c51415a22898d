package demo

import (
	"slices"
	"strconv"
	"testing"

	"levee/backend"
	"levee/config"
)

const shop7 = `{"id":7,"name":"Lantern Bakery","address":"8 Mill Lane"}`

func TestDatabaseAnswersAndCountsEachStatement(t *testing.T) {
	db, err := openDatabase()
	if err != nil {
		t.Fatal(err)
	}
	defer db.db.Close()
	key, _ := config.ParsePattern("{id}")
	shops, err := db.newSource(config.Rule{Key: key, Columns: []string{"id", "name", "address"}})
	if err != nil {
		t.Fatal(err)
	}
	ctx, ids := t.Context(), []backend.ID{{"0"}, {"7"}, {"9223372036854775807"}}

	if rows, err := shops.Load(ctx, backend.Unlimited{}, ids); err != nil || rows[0].Found || string(rows[1].Value) != shop7 {
		t.Errorf("Load gave %v, %v", rows, err)
	}
	if exists, err := shops.Exists(ctx, backend.Unlimited{}, ids); !slices.Equal(exists, []bool{false, true, false}) {
		t.Errorf("Exists gave %v, %v", exists, err)
	}
	if span, err := shops.Range(ctx, backend.Unlimited{}); span != (backend.Range{Min: "1", Max: strconv.Itoa(shopCount)}) {
		t.Errorf("Range gave %v, %v", span, err)
	}

	var after backend.ID
	visited, pages := 0, 0
	for ; pages == 0 || after != nil; pages++ {
		page, err := shops.Scan(ctx, backend.Unlimited{}, after)
		if err != nil {
			t.Fatal(err)
		}
		after, err = page.Next, page.Visit(ctx, backend.Unlimited{}, func(parts [][]byte) {
			visited++
			if string(parts[0]) != strconv.Itoa(visited) {
				t.Fatalf("visit %d was of ID %s", visited, parts[0])
			}
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if statements := int(db.statements.Load()); visited != shopCount || statements != 3+pages {
		t.Errorf("visited %d IDs in %d pages, and counted %d statements", visited, pages, statements)
	}
}
