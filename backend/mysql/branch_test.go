package mysql

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

func TestEveryTypeKeepsItsFormInAUnion(t *testing.T) {
	f, _ := everyType(t)
	var names []string
	for _, field := range f.bind("{id}", config.Rule{}).Fields()[1:] {
		names = append(names, field.Name)
	}
	merged := 0
	for _, name := range names {
		for _, rule := range []config.Rule{{Query: "SELECT " + name + " FROM t WHERE id = :id"}, {Columns: []string{name}, Limit: 1}} {
			src := f.bind("{id}", rule)
			alone, err := src.Load(t.Context(), f, parseIDs("1"))
			f.must(err)
			f.expect(src, "2", "absent", "1", string(alone[0].Value), "3", "absent")
			merged += min(1, src.Shape().MaxLoad-1)
		}
	}
	if merged < len(names) {
		t.Errorf("only %d of %d rules merge", merged, 2*len(names))
	}
}

func TestBranchesKeepTheirOrderAndNoticeChanges(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, g INT, INDEX (g))", "INSERT INTO t VALUES (1, 1), (2, 2), (3, 1), (4, 2), (5, 3)")
	for _, rule := range []config.Rule{
		{Query: "SELECT id FROM t WHERE g = :g ORDER BY id DESC", Many: true}, {Columns: []string{"id"}, OrderBy: "-id", Limit: 5, Many: true},
	} {
		src, before := f.bind("{g}", rule), f.spent
		f.expect(src, "2", `[{"id":4},{"id":2}]`, "1", `[{"id":3},{"id":1}]`, "3", `[{"id":5}]`)
		if f.spent != before+3 {
			t.Errorf("%d statements", f.spent-before)
		}
		tx := f.begin("DELETE FROM t WHERE id = 4")
		f.expect(src, "2", `uncacheable [{"id":4},{"id":2}]`, "1", `[{"id":3},{"id":1}]`)
		f.must(tx.Rollback())
	}
}

func TestSlowBranchIsLeftToBeLoadedAlone(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
	f.open(f.DSN(), time.Second)
	src := f.bind("{id}", config.Rule{Query: "SELECT id FROM t WHERE id = :id AND SLEEP(IF(id = 2, 0.5, 0)) = 0"})
	if _, err := src.LoadUpTo(t.Context(), f, parseIDs("1", "2"), 1<<20); !errors.Is(err, backend.ErrBulky) {
		t.Errorf("got %v", err)
	}
	f.expect(src, "1", `{"id":1}`, "2", `{"id":2}`)
}

func TestQueryThatIsEndedWithoutAnErrorShowsNoAbsence(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
	f.open(f.DSN(), 500*time.Millisecond)
	lock := "GET_LOCK('" + f.Name + "', 30)"
	defer f.begin("DO " + lock).Rollback() //nolint:errcheck // it has changed nothing
	src := f.bind("{id}", config.Rule{Query: "SELECT id FROM t WHERE id = :id AND IF(id = 2, " + lock + ", 0) = 0"})
	if rows, err := src.LoadUpTo(t.Context(), f, parseIDs("2", "1"), 1<<20); !errors.Is(err, backend.ErrBulky) {
		t.Errorf("together: got %v, %v", rows, err)
	}
	if rows, err := src.Load(t.Context(), f, parseIDs("2")); !errors.Is(err, backend.ErrSlow) {
		t.Errorf("alone: got %v, %v", rows, err)
	}
}

func TestLimitCountsOnlyTheRowsThatSpellTheKey(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, tag VARCHAR(9) COLLATE utf8mb4_general_ci, INDEX (tag))", "INSERT INTO t VALUES (1, 'GO'), (2, 'go')")
	f.expect(f.bind("{tag}", config.Rule{Columns: []string{"id"}, Limit: 1}), "go", `{"id":2}`, "Go", "absent")
}

func TestLoadFromAViewThatGroupsReadsOnlyItsOwnRows(t *testing.T) {
	f := newFixture(t, "CREATE TABLE r (id INT PRIMARY KEY, g INT, tag VARCHAR(9), INDEX (g), INDEX (tag))", "INSERT INTO r SELECT n, n DIV 4, CONCAT('t', CHAR(39), n DIV 4) FROM "+numbers(),
		"ANALYZE TABLE r", "CREATE VIEW t AS SELECT g, COUNT(*) AS n FROM r GROUP BY g", "CREATE VIEW u AS SELECT tag, COUNT(*) AS n FROM r GROUP BY tag")
	reads := func() (n int) {
		f.must(f.db.WithSession(t.Context(), f, func(s *session) error {
			counters, err := s.Records(t.Context(), "SHOW SESSION STATUS LIKE 'Handler_read%'")
			for _, counter := range counters {
				count, _ := strconv.Atoi(counter["Value"])
				n += count
			}
			return err
		}))
		return n
	}
	for _, test := range [][4]string{{"t", "{g}", "7"}, {"u", "{tag}", "t'7"}, {"r", "{g}", "7", "SELECT n, '?' AS q FROM t WHERE g = :g"}} {
		src := f.bind(test[1], config.Rule{Table: test[0], Query: test[3], Value: config.Value{Column: "n"}})
		before := reads()
		f.expect(src, test[2], "4")
		if n := reads() - before; n > 1000 {
			t.Errorf("%s: %d rows were read", test[0], n)
		}
	}
}

func TestVersionedTableWithNamedPeriodHasItsKey(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, n INT /*M! , since TIMESTAMP(6) GENERATED ALWAYS AS ROW START,"+
		" till TIMESTAMP(6) GENERATED ALWAYS AS ROW END, PERIOD FOR SYSTEM_TIME (since, till) */) /*M! WITH SYSTEM VERSIONING */",
		"INSERT INTO t (id, n) VALUES (1, 1), (2, 1); UPDATE t SET n = 2; DELETE FROM t WHERE id = 2")
	f.expect(f.bind("{id}", onlyColumn("n")), "1", "2", "2", "absent")
}

func TestMistakeInAShapeNamesItsSetting(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9) COLLATE utf8mb4_bin UNIQUE, tag VARCHAR(9) COLLATE utf8mb4_general_ci, czech CHAR(9) COLLATE utf8mb4_czech_ci UNIQUE)")
	for _, test := range []struct {
		key  string
		rule config.Rule
		want string
	}{
		{"{id}", config.Rule{Where: "gone IS NULL"}, "where: "},
		{"{id}", config.Rule{Where: "1) OR (1"}, "where: its parentheses"},
		{"{id}", config.Rule{Where: "id IN (SELECT 1)"}, "where: cannot have SELECT"},
		{"{id}", config.Rule{Where: "id = :id"}, "where: takes no placeholder"},
		{"{id}", config.Rule{OrderBy: "gone"}, "order_by: "},
		{"all", config.Rule{}, "key: has no column"},
		{"{id}", config.Rule{Type: config.ZSet, Value: config.Value{Score: "name"}}, "value: name is no number"},
		{"{id}", config.Rule{Value: config.Value{Fields: map[string]config.Field{"nmae": {Name: "n"}}}}, "value: the rule reads no column nmae; did you mean name?"},
		{"{id}", config.Rule{Value: config.Value{Fields: map[string]config.Field{"name": {As: config.AsBool}}}}, "as: bool needs a number"},
		{"{id}", config.Rule{IDs: map[string]config.IDCheck{"id": {Format: config.UUID}}}, "ids.id: format: uuid needs"},
		{"{name}", config.Rule{IDs: map[string]config.IDCheck{"name": {Collated: true}}}, "ids.name: match: collation needs text that ignores case"},
		{"{czech}", config.Rule{IDs: map[string]config.IDCheck{"czech": {Collated: true}}}, "does not know the rules of utf8mb4_czech_ci"},
		{"{tag}", config.Rule{Many: true, IDs: map[string]config.IDCheck{"tag": {Collated: true}}}, "needs a unique index"},
	} {
		if _, err := f.tryBind(test.key, test.rule); !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

func TestQueryGivesTheSameAloneAndBesideOthers(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, g INT, d DOUBLE(8, 2), INDEX (g))", "INSERT INTO t VALUES (1, 1, 1.1), (2, 1, 2.2), (3, 2, 3.3)")
	for _, query := range []string{
		"(SELECT id FROM t WHERE g = :g ORDER BY d DESC)", "SELECT id FROM (SELECT id FROM t WHERE g = :g ORDER BY d DESC) x",
		"SELECT d / 3 AS v FROM t WHERE g = :g", "SELECT (:g / 3) AS v FROM t WHERE g = :g", "SELECT SQL_NO_CACHE id FROM t WHERE g = :g",
	} {
		alone, err := f.bind("{g}", config.Rule{Query: query, Many: true}).Load(t.Context(), f, parseIDs("1"))
		f.must(err)
		src := f.bind("{g}", config.Rule{Query: query, Many: true, MaxRows: 10})
		f.expect(src, "1", string(alone[0].Value), "9", "absent")
		f.expect(src, "1", string(alone[0].Value))
	}
}

func TestRowsOfAnotherSpellingCutNoAnswerOff(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, tag VARCHAR(9) COLLATE utf8mb4_general_ci, INDEX (tag))", "INSERT INTO t VALUES (1, 'go'), (2, 'GO'), (3, 'GO'), (4, 'go')")
	src := f.bind("{tag}", config.Rule{Query: "SELECT tag, id FROM t WHERE tag = :tag ORDER BY id", Many: true, MaxRows: 2})
	f.expect(src, "go", value.ErrTooManyRows.Error())
}

func TestCollationMatchesNoRowByACharacterThatItLacks(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (name VARCHAR(9) CHARSET latin1 PRIMARY KEY, n INT)", "INSERT INTO t VALUES ('a?', 1), ('É', 2)")
	src := f.bind("{name}", config.Rule{Value: config.Value{Column: "n"}, IDs: map[string]config.IDCheck{"name": {Collated: true}}})
	f.expect(src, "a茶", "absent", "a?", "1", "é", "uncacheable 2")
}
