package mysql

import (
	"bytes"
	"context"
	"database/sql/driver"
	"errors"
	"testing"
	"time"

	"levee/backend"
	"levee/backend/sqlsource"
	"levee/config"
)

// scanPage reads a page and visits it.
func (f *fixture) scanPage(src backend.Source, after backend.ID, visit func(parts [][]byte)) (next backend.ID, err error) {
	page, err := src.Scan(f.t.Context(), f, after)
	if err != nil {
		return nil, err
	}
	return page.Next, page.Visit(f.t.Context(), f, visit)
}

// scanAll counts the visits to each ID.
func (f *fixture) scanAll(src backend.Source) map[string]int {
	f.t.Helper()
	visits := map[string]int{}
	var after backend.ID
	for range 20 {
		var err error
		after, err = f.scanPage(src, after, func(parts [][]byte) { visits[string(bytes.Join(parts, []byte("|")))]++ })
		f.must(err)
		if after == nil {
			return visits
		}
	}
	f.t.Fatal("the scan does not end")
	return nil
}

func TestScanMissesNoID(t *testing.T) {
	for _, c := range []struct {
		name, key, columns, values string
		ids                        int
		once                       bool
	}{
		{"dense", "{a}", "a INT PRIMARY KEY", "n - 15000", 32768, true},
		{"sparse", "{a}", "a BIGINT ZEROFILL PRIMARY KEY", "18446744073709551615 - CAST(3 * n AS UNSIGNED)", 32768, true},
		{"text", "{a}", "a VARCHAR(20) CHARSET latin1 PRIMARY KEY", "CONCAT('é', n)", 32768, true},
		{"binary", "{a}", "a BINARY(20) PRIMARY KEY", "UNHEX(LEFT(SHA2(n, 256), 40))", 32768, true},
		{"date", "{a}", "a DATE PRIMARY KEY", "DATE '2000-01-01' + INTERVAL n DAY", 32768, true},
		{"enum", "{a}:{b}", "a ENUM('z','é','2','a'), b INT, PRIMARY KEY (a, b)", "n % 4 + 1, n", 32768, true},
		{"index in another order", "{a}:{b}", "a INT, b CHAR(5), UNIQUE (b, a)", "n, n % 3", 32768, true},
		{"repeats and NULLs", "{a}", "a INT, KEY (a)", "NULLIF(n DIV 7, 0)", 4681, false},
		{"case variants", "{a}", "a VARCHAR(9) COLLATE utf8mb4_general_ci, KEY (a)", "CONCAT(ELT(n % 3 + 1, 'e', 'E', 'é'), n DIV 3)", 32768, false},
		{"no index", "{a}", "a INT", "n", 32768, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, "CREATE TABLE t ("+c.columns+")")
			src := f.bind(c.key, config.Rule{Many: true})
			check := func(state string, once bool) {
				visits := f.scanAll(src)
				if len(visits) != c.ids {
					t.Errorf("%s: visited %d IDs, want %d", state, len(visits), c.ids)
				}
				for id, n := range visits {
					if once && n > 1 {
						t.Fatalf("%s: read %q twice, though nothing was changing", state, id)
					}
				}
			}
			tx := f.begin("INSERT INTO t SELECT " + c.values + " FROM " + numbers())
			check("uncommitted inserts", false)
			f.must(tx.Commit())
			check("committed", c.once)
			f.begin("DELETE FROM t WHERE CRC32(a) % 3 = 0")
			check("uncommitted deletes", false)
		})
	}
}

func TestScanSeesADeleteThatAnInsertBalances(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (5), (8)")
	src := f.bind("{id}", config.Rule{})
	f.begin("DELETE FROM t WHERE id > 1; INSERT INTO t VALUES (6), (7)")
	if visits := f.scanAll(src); len(visits) != 5 {
		t.Errorf("visited %v, want 1, 5, 6, 7 and 8", visits)
	}
}

func TestPageHasADeleteThatIsRolledBackBeforeItsVisit(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (5)")
	src := f.bind("{id}", config.Rule{})
	tx := f.begin("DELETE FROM t WHERE id = 5")
	page, err := src.Scan(t.Context(), f, nil)
	f.must(err)
	f.must(tx.Rollback())
	visited := false
	f.must(page.Visit(t.Context(), f, func(parts [][]byte) { visited = visited || string(parts[0]) == "5" }))
	if !visited {
		t.Error("ID 5 is hidden")
	}
}

func TestPageIsVisitedAfterItsIndexIsRenamed(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (pk INT PRIMARY KEY, id INT NOT NULL, UNIQUE KEY earlier (id)); INSERT INTO t VALUES (1, 5)")
	page, err := f.bind("{id}", config.Rule{}).Scan(t.Context(), f, nil)
	f.must(err)
	f.Exec(t, "ALTER TABLE t RENAME INDEX earlier TO later")
	visits := 0
	if err := page.Visit(t.Context(), f, func([][]byte) { visits++ }); err != nil || visits != 1 {
		t.Errorf("Visit = %v, with %d visits; want 1", err, visits)
	}
}

func TestFailedScanLeavesNoDirtyReads(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY)")
	src := f.bind("{id}", config.Rule{})
	f.begin("INSERT INTO t VALUES (1)")
	for admitted := 1; admitted <= 3; admitted++ {
		f.limit = f.spent + admitted
		if _, err := f.scanPage(src, nil, func([][]byte) {}); err == nil {
			t.Errorf("a scan succeeded on %d statements", admitted)
		}
		f.limit = 0
		f.expect(src, "1", "uncacheable absent")
	}
}

func TestRangeAndTailOfACompositeKey(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (a BIGINT ZEROFILL, b INT, PRIMARY KEY (b, a), KEY (a, b))")
	src := f.bind("{a}:{b}", config.Rule{})
	if span, err := src.Range(t.Context(), f); err != nil || span != (backend.Range{}) || !src.Shape().Ranged {
		t.Errorf("empty table: Range = %v, %v; shape %+v", span, err, src.Shape())
	}
	f.Exec(t, "INSERT INTO t VALUES (3, 9), (3, 1), (18446744073709551615, 0); ANALYZE TABLE t")
	if span, err := src.Range(t.Context(), f); err != nil || span != (backend.Range{Min: "3", Max: "18446744073709551615"}) {
		t.Errorf("Range = %v, %v", span, err)
	}
	if n, err := src.Estimate(t.Context(), f); err != nil || n != 3 {
		t.Errorf("Estimate = %d, %v; want 3", n, err)
	}
	visits := 0
	if next, err := f.scanPage(src, backend.ID{"3"}, func([][]byte) { visits++ }); err != nil || next != nil || visits != 1 {
		t.Errorf("Scan after 3 = %v, %v, with %d visits; want 1", next, err, visits)
	}
}

// A page's script ends with a statement that has no result.
func TestAScriptEndsWithItsContextAfterItsLastResult(t *testing.T) {
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := f.db.WithSession(ctx, f, func(s *session) error {
		return s.Script(ctx, []string{"SELECT 1", "DO SLEEP(3)"}, func(r sqlsource.Result) error {
			time.AfterFunc(10*time.Millisecond, cancel)
			return r.Each(func([]driver.Value) {})
		})
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
