package mysql

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
	"levee/test/testserver"
)

func TestKeysMatchByteForByte(t *testing.T) {
	testserver.SkipIfShort(t)
	const uuid = "123e4567-e89b-12d3-a456-426614174000"
	type keyCase struct {
		sqlType, literal, id string
		others               []string
	}
	odd := []string{"abé", "ABE", "ABé ", "😀", "AB😀", "' OR 1 -- "}
	cases := []keyCase{
		{"INT(6) ZEROFILL", "42", "42", []string{"0", "4294967295"}},
		{"BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615", []string{"18446744073709551614", "1"}},
		{"BIGINT ZEROFILL", "9223372036854775808", "9223372036854775808", []string{"9223372036854775807"}},
		{"BIGINT", "-9007199254740993", "-9007199254740993", []string{"-9007199254740992"}},
		{"VARCHAR(9) COLLATE utf8mb4_general_ci", "'ABé'", "ABé", odd},
		{"VARCHAR(9) CHARSET utf8mb3", "'ABé'", "ABé", odd},
		{"CHAR(9) CHARSET latin1", "'AB?'", "AB?", odd},
		{"ENUM('x','ABé') CHARSET latin1", "'ABé'", "ABé", append(odd, "2", "x")},
		{"VARBINARY(4)", "X'ff00'", "\xff\x00", []string{"\xff", "\xfe\x00", "\xff\x00 "}},
		{"BINARY(2)", "X'ff'", "\xff\x00", []string{"\xff"}},
		{"DATE", "'2024-02-29'", "2024-02-29", []string{"2024-2-29", "2023-02-29", "junk", "20240229", "0000-01-01"}},
	}
	if shared.MariaDB {
		cases = append(cases, keyCase{"UUID", "'" + uuid + "'", uuid, []string{"junk", "😀", strings.ToUpper(uuid), "ffffffff-ffff-ffff-0fff-ffffffffffff"}})
	}
	for _, c := range cases {
		t.Run(c.sqlType, func(t *testing.T) {
			f := newFixture(t, "CREATE TABLE t (id "+c.sqlType+" PRIMARY KEY, v INT); INSERT INTO t VALUES ("+c.literal+", 1)")
			pairs := []string{c.id, "1"}
			for _, other := range c.others {
				pairs = append(pairs, other, "absent")
			}
			src := f.bind("{id}", onlyColumn("v"))
			f.expect(src, pairs...)
			for _, list := range []string{"v", "id, v"} {
				rule := onlyColumn("v")
				rule.Query = "SELECT " + list + " FROM t WHERE id = :id"
				query := f.bind("{id}", rule)
				for pair := range slices.Chunk(pairs, 2) {
					f.expect(query, pair...)
				}
			}
			found, err := src.Exists(t.Context(), f, parseIDs(append([]string{c.id, c.id}, c.others...)...))
			f.must(err)
			if !found[0] || !found[1] || slices.Contains(found[2:], true) {
				t.Errorf("Exists = %v, want only the first two", found)
			}
			if ids := f.scanAll(src); len(ids) != 1 || ids[c.id] != 1 {
				t.Errorf("Scan visited %v, want %q once", ids, c.id)
			}
		})
	}
}

func TestChangingRowsLeaveTheRestCacheable(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (a INT, b VARCHAR(5), v INT, PRIMARY KEY (a, b)); CREATE VIEW w AS SELECT * FROM t;
		INSERT INTO t VALUES (1, 'x', 1), (2, 'x', 2), (3, 'x', 3), (4, 'x', 4), (4, 'y', 5)`)
	view, many := onlyColumn("v"), config.Rule{Many: true, Columns: []string{"v"}}
	view.Table = f.Name + ".w"
	one, viewed, all := f.bind("{a}:{b}", onlyColumn("v")), f.bind("{a}:{b}", view), f.bind("{a}", many)
	tx := f.begin("UPDATE t SET v = 0 WHERE a = 2; DELETE FROM t WHERE a = 3; INSERT INTO t VALUES (5, 'x', 0), (4, 'z', 0)")

	before := f.spent
	f.expect(one, "1|x", "1", "2|x", "uncacheable 2", "3|x", "uncacheable 3", "4|y", "5", "5|x", "uncacheable absent")
	f.expect(one, "1|x", "1", "4|x", "4", "9|x", "absent")
	f.expect(one, "2|x", "uncacheable 2")
	if got := f.spent - before; got != 3*3 {
		t.Errorf("%d statements, want three for each load", got)
	}
	f.expect(viewed, "1|x", "1", "2|x", "uncacheable 2")
	f.expect(all, "1", `[{"v":1}]`, "4", `uncacheable [{"v":4},{"v":5}]`, "5", "uncacheable absent", "9", "absent")

	f.must(tx.Commit())
	f.expect(one, "2|x", "0", "3|x", "absent", "5|x", "0")
}

func TestLookupsReadOnlyTheirOwnRows(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (a VARCHAR(9) CHARSET latin1 UNIQUE, b VARBINARY(9), c INT, PRIMARY KEY (b, c)); INSERT INTO t SELECT n, n, n FROM "+numbers())
	text, composite := f.bind("{a}", onlyColumn("c")), f.bind("{b}:{c}", onlyColumn("c"))
	rowsRead := func() (n int) {
		f.must(f.db.WithSession(t.Context(), f, func(s *session) error {
			rec, err := s.Record(t.Context(), "SHOW SESSION STATUS LIKE 'Handler_read_next'")
			n, _ = strconv.Atoi(rec["Value"])
			return err
		}))
		return n
	}
	before := rowsRead()
	f.expect(text, "7", "7", "30000", "30000", "😀", "absent")
	f.expect(composite, "7|7", "7", "30000|30000", "30000", "\xff|8", "absent")
	if n := rowsRead() - before; n > 6 {
		t.Errorf("the server stepped over %d rows", n)
	}
}

func TestManyIsOrderedByPrimaryKey(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (id INT PRIMARY KEY, g VARCHAR(5), v INT, KEY (g, v)); CREATE VIEW w AS SELECT * FROM t;
		INSERT INTO t VALUES (1, 'a', 9), (2, 'A', 8), (3, 'a', 7)`)
	f.expect(f.bind("{g}", config.Rule{Many: true, Columns: []string{"v"}}), "a", `[{"v":9},{"v":7}]`, "A", `[{"v":8}]`, "b", "absent")
	f.expect(f.bind("{g}", config.Rule{Table: "w", Columns: []string{"v"}}), "a", value.ErrSeveralRows.Error(), "A", `{"v":8}`)
}

func TestQueryNoticesAChangeInAnyBlock(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL); CREATE TABLE u (id INT PRIMARY KEY, v INT);
		INSERT INTO t VALUES (1, NULL); INSERT INTO u VALUES (1, 7)`)
	for _, query := range []string{
		"SELECT v FROM t JOIN u USING (id) WHERE t.id = :id; -- :nothing",
		"SELECT v, at FROM t JOIN u USING (id) WHERE t.id = :id",
		"SELECT v, at FROM t JOIN u USING (id) WHERE t.id = :id ORDER BY v # done",
		"SELECT v, ':x '' \\' for update' AS `:y (` /* ) */ FROM u WHERE id=:id LIMIT 1",
		"SELECT (SELECT v FROM u WHERE u.id = t.id) AS v FROM t WHERE id = :id",
		"SELECT (SELECT v FROM u WHERE u.id = t.id) AS v, at FROM t WHERE id = :id",
		"SELECT 7 AS v FROM t WHERE id = :id AND id IN (SELECT id FROM u WHERE v = 7)",
		"SELECT 7 AS v FROM t WHERE id = :id AND EXISTS (SELECT 1 FROM u WHERE u.id = t.id AND v = 7)",
		"SELECT v FROM (SELECT MAX(v) AS v FROM u WHERE id = :id GROUP BY id) d",
		"SELECT v FROM (SELECT * FROM u) d WHERE id = :id",
		"WITH d AS (SELECT MAX(v) AS v FROM u WHERE id = :id GROUP BY id) SELECT v FROM d",
		"WITH d AS (SELECT * FROM u) SELECT v, at FROM t JOIN d USING (id) WHERE id = :id",
		"WITH d AS (SELECT * FROM u) SELECT b.v FROM d a JOIN d b USING (id) WHERE id = :id",
		"SELECT v FROM u WHERE id = :id UNION SELECT 7 FROM t WHERE id = :id ORDER BY v",
		"SELECT 7 AS v, at FROM t WHERE id = :id UNION SELECT v, at FROM u JOIN t USING (id) WHERE id = :id ORDER BY v",
		"(SELECT v FROM u WHERE id = :id) UNION (SELECT 7 FROM t WHERE id = :id) ORDER BY v",
		"(SELECT 7 AS v, at FROM t WHERE id = :id) UNION (SELECT v, at FROM u JOIN t USING (id) WHERE id = :id) ORDER BY v",
	} {
		t.Run(query, func(t *testing.T) {
			f.t = t
			src := f.bind("{id}", config.Rule{Query: query, Value: config.Value{Column: "v"}})
			f.expect(src, "1", "7")
			f.expect(src, "2", "absent")
			f.begin("UPDATE u SET v = 8")
			f.expect(src, "1", "uncacheable 7")
		})
	}
}

func TestBudgetPaysForEveryStatement(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, j JSON); INSERT INTO t VALUES (1, '1'), (2, '2')")
	f.open(f.DSN()+"?charset=utf8&maxAllowedPacket=0&wait_timeout=100&sql_mode=traditional", time.Minute)
	src := f.bind("{id}", onlyColumn("j"))
	f.expect(src, "1", "1", "2", "2")
	f.scanAll(src)
	f.must(f.db.WithSession(t.Context(), f, func(s *session) error {
		rec, err := s.Record(t.Context(), "SHOW SESSION STATUS LIKE 'Questions'")
		if rec["Value"] != strconv.Itoa(f.spent) {
			t.Errorf("the server counted %s statements, the budget %d", rec["Value"], f.spent)
		}
		return err
	}))
}

func TestServerEndsASlowLoad(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t SELECT n FROM "+numbers())
	f.open(f.DSN(), 500*time.Millisecond)
	src := f.bind("{id}", config.Rule{Query: "SELECT SUM(a.id ^ b.id) AS n FROM t a, t b WHERE a.id > :id"})
	if rows, err := src.Load(t.Context(), f, parseIDs("1")); err == nil {
		t.Errorf("Load = %+v, want an error", rows)
	}
}

func TestMetadataLockIsAnErrorNotAWait(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY)")
	src := f.bind("{id}", config.Rule{})
	tx := f.begin("LOCK TABLES t WRITE")
	if _, err := src.Load(t.Context(), f, parseIDs("1")); errorNumber(err) != erLockWaitTimeout {
		t.Errorf("got %v, want a lock timeout", err)
	}
	_, err := tx.Exec("UNLOCK TABLES")
	f.must(err)
	f.expect(src, "1", "absent")
}

func TestLoadGivesUpOnAResultThatIsTooLarge(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, g INT, v TEXT, INDEX (g)); INSERT INTO t SELECT n, n % 2, REPEAT('x', 100) FROM "+numbers())
	src := f.bind("{g}", config.Rule{Many: true})
	if _, err := src.LoadUpTo(t.Context(), f, parseIDs("0", "1"), 1000); !errors.Is(err, backend.ErrBulky) || f.log.Len() > 0 {
		t.Errorf("together: got %v, and logged %q", err, &f.log)
	}
	if rows, err := src.LoadUpTo(t.Context(), f, parseIDs("0"), 1000); err != nil || !rows[0].Found {
		t.Errorf("alone: got %v", err)
	}
}
