package mysql

import (
	"testing"
	"time"

	"levee/backend"
	"levee/config"
)

func TestLoadLeavesNoIsolationBehind(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE gone (id INT PRIMARY KEY)")
	plain := f.bind("{id}", config.Rule{})
	tableless := f.bind("{id}", config.Rule{Query: "SELECT :id + 1 AS v"})
	broken := f.bind("{id}", config.Rule{Table: "gone"})
	f.Exec(t, "DROP TABLE gone; CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (1))")
	pruned := f.bind("{id}", config.Rule{Table: "parts"})
	f.begin("DELETE FROM t")
	for _, src := range []backend.Source{tableless, broken, pruned} {
		_, _ = src.Load(t.Context(), f, parseIDs("1"))
		if found, err := plain.Exists(t.Context(), f, parseIDs("1")); err != nil || !found[0] {
			t.Errorf("the committed row is hidden: %v, %v", found, err)
		}
	}
}

func TestQueryThatOnlyUncommittedRowsFailIsServed(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE u (id INT, v INT); INSERT INTO u VALUES (1, 7)")
	src := f.bind("{id}", config.Rule{Query: "SELECT (SELECT v FROM u WHERE u.id = t.id) AS v FROM t WHERE id = :id"})
	f.begin("INSERT INTO u VALUES (1, 8)")
	f.expect(src, "1", `uncacheable {"v":7}`)
}

func TestUncommittedInsertIsNoticedByTheLookupOfAQuery(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, v INT); INSERT INTO t VALUES ('a', 1)")
	src := f.bind("{id}", config.Rule{Query: "SELECT v FROM t WHERE id = :id"})
	f.begin("INSERT INTO t VALUES ('b', 2)")
	f.expect(src, "a", `{"v":1}`, "b", "uncacheable absent", "c", "absent")
}

func TestChangeOfOrderAloneIsNoticed(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, g INT, place INT, INDEX (g)); INSERT INTO t VALUES (1, 1, 1), (2, 1, 2)")
	src := f.bind("{g}", config.Rule{Columns: []string{"id"}, OrderBy: "place", Many: true})
	f.begin("UPDATE t SET place = 3 WHERE id = 1")
	f.expect(src, "1", `uncacheable [{"id":1},{"id":2}]`)
}

func TestPreparedXATransactionIsNoticed(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)")
	src, xid := f.bind("{id}", onlyColumn("v")), "'"+f.Name+"'"
	conn, err := f.Admin.Conn(t.Context())
	f.must(err)
	defer conn.Close()
	_, err = conn.ExecContext(t.Context(), "XA START "+xid+"; UPDATE t SET v = 2; XA END "+xid+"; XA PREPARE "+xid)
	f.must(err)
	f.expect(src, "1", "uncacheable 1")
	_, err = conn.ExecContext(t.Context(), "XA COMMIT "+xid)
	f.must(err)
	f.expect(src, "1", "2")
}

func TestBusyRowIsNotTakenForAVolatileQuery(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0), (2, 0)")
	src := f.bind("{id}", config.Rule{Query: "SELECT v + SLEEP(0.01) AS v FROM t WHERE id = :id"})
	done := make(chan error)
	go func() {
		var err error
		for end := time.Now().Add(300 * time.Millisecond); err == nil && time.Now().Before(end); {
			_, err = f.Admin.Exec("UPDATE t SET v = v + 1 WHERE id = 1")
		}
		done <- err
	}()
	for range 5 {
		_, err := src.Load(t.Context(), f, parseIDs("1"))
		f.must(err)
	}
	f.must(<-done)
	f.begin("UPDATE t SET v = 1 WHERE id = 2")
	f.expect(src, "2", `uncacheable {"v":0}`)
}

func TestEachReadHasTheWholeTimeout(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
	f.open(f.DSN(), time.Second)
	f.expect(f.bind("{id}", config.Rule{Query: "SELECT SLEEP(0.6) AS v FROM t WHERE id = :id"}), "1", `{"v":0}`)
}

func TestRoundedNumbersKeepTheirDigits(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, f FLOAT, d DOUBLE(8,2)); INSERT INTO t VALUES (1, 31.234568, 1.14), (2, NULL, 0)")
	var exact string
	f.must(f.Admin.QueryRow("SELECT CAST(d AS DOUBLE) FROM t WHERE id = 1").Scan(&exact))
	for _, rule := range []config.Rule{{Columns: []string{"f", "d"}}, {Query: "SELECT SQL_CALC_FOUND_ROWS f, d FROM t WHERE id = :id"}} {
		src := f.bind("{id}", rule)
		f.expect(src, "1", `{"f":31.234568,"d":`+exact+`}`, "2", `{"f":null,"d":0}`)
		f.expect(src, "1", `{"f":31.234568,"d":`+exact+`}`)
	}
}

func TestStrongRuleIsNeverTakenForVolatile(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)")
	for consistency, want := range map[config.Consistency]bool{config.Eventual: true, config.Strong: false} {
		src := f.bind("{id}", config.Rule{Query: "SELECT UUID() AS v FROM t WHERE id = :id", Consistency: consistency})
		if rows, err := src.Load(t.Context(), f, parseIDs("1")); err != nil || rows[0].Cacheable != want {
			t.Errorf("%s: got %+v, %v", consistency, rows, err)
		}
	}
}
