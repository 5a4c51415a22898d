package mysql

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/config"
	"levee/test/testserver"
)

var timeFormats = []config.TimeFormat{config.TimeRFC3339, config.TimeSQL, config.TimeEpochMS, config.TimeEpochS}

func (f *fixture) writer(key string, rule config.Rule) *source {
	f.t.Helper()
	f.Grant(f.t, "INSERT, UPDATE ON t")
	rule.Write = config.WriteThrough
	return f.bind(key, rule).(*source)
}

func upserts(pairs ...string) (list []backend.Upsert) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, backend.Upsert{ID: parseIDs(pairs[i])[0], Value: []byte(pairs[i+1])})
	}
	return list
}

func proceed() error { return nil }

// set writes pairs of an ID and a value, which must all be accepted.
func (f *fixture) set(src *source, pairs ...string) {
	f.t.Helper()
	rejected, err := src.Write(f.t.Context(), f, upserts(pairs...), backend.WriteMode{Whole: true, Waits: true}, proceed)
	f.must(errors.Join(append(rejected, err)...))
}

func (f *fixture) get(src *source, id string) string {
	f.t.Helper()
	rows, err := src.Load(f.t.Context(), f, parseIDs(id))
	f.must(err)
	return string(rows[0].Value)
}

func (f *fixture) checksum() (sum string) {
	f.t.Helper()
	f.must(f.Admin.QueryRow("CHECKSUM TABLE t").Scan(new(string), &sum))
	return sum
}

func TestEveryTypeSurvivesBeingWrittenBack(t *testing.T) {
	f, original := everyType(t)
	before, exact := f.checksum(), f.writer("{id}", config.Rule{})
	for _, format := range timeFormats {
		for _, nulls := range []config.Nulls{config.NullsKeep, config.NullsOmit} {
			src := f.writer("{id}", config.Rule{Value: config.Value{Time: format, Nulls: nulls, Names: config.NamesCamel}})
			value := f.get(src, "1")
			as := func(id string) string { return strings.Replace(value, `"id":1`, `"id":`+id, 1) }
			f.set(src, "1", value)
			f.set(src, "2", as("2"))
			f.set(src, "3", as("3"), "4", as("4"), "5", "{}", "6", "{}", "7", "{}")
			f.set(src, "5", as("5"))
			f.set(src, "6", as("6"), "7", as("7"))
			f.expect(src, "2", as("2"), "3", as("3"), "4", as("4"), "5", as("5"), "6", as("6"), "7", as("7"))
			f.Exec(t, "DELETE FROM t WHERE id > 1")
		}
	}
	for _, column := range exact.Plan().Selected[1:] {
		src := f.writer("{id}", onlyColumn(column.Name))
		if value := f.get(src, "1"); value != "" {
			f.set(src, "1", value, "2", value)
			f.expect(src, "2", value)
		}
	}
	f.Exec(t, "DELETE FROM t WHERE id > 1")
	f.expect(exact, "1", original)
	if f.checksum() != before {
		t.Error("the row's bytes changed")
	}
}

func TestChangingOneFieldLeavesWhatAValueCannotShow(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (id INT PRIMARY KEY, n INT, twice INT AS (2 * n), at DATETIME(6), doc JSON, e ENUM('a'), d DOUBLE(9,2),
		stamp TIMESTAMP(6) NULL ON UPDATE CURRENT_TIMESTAMP(6));
		SET sql_mode = ''; INSERT INTO t VALUES (1, 1, DEFAULT, '2024-01-01 00:00:00.123456', '{"a":  1.50}', 'x', 1.14, '2024-01-01 00:00:00.654321')`)
	before := f.checksum()
	for _, format := range timeFormats {
		src := f.writer("{id}", config.Rule{Value: config.Value{Time: format}})
		value := f.get(src, "1")
		f.set(src, "1", strings.Replace(value, `"n":1`, `"n":5`, 1))
		f.expect(src, "1", strings.Replace(value, `"n":1,"twice":2`, `"n":5,"twice":10`, 1))
		f.set(src, "1", value)
		if f.checksum() != before {
			t.Errorf("%s: the row's bytes changed", format)
		}
	}
}

func TestWrittenTimesAreExactInTheRepeatedHour(t *testing.T) {
	t.Setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
	f := newFixtureOn(t, testserver.NewMySQL(t), `CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP NULL, dt DATETIME,
		seen DATETIME DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP); INSERT INTO t (id, dt) VALUES (3, '2024-03-31 02:30:00')`)
	src := f.writer("{id}", config.Rule{Columns: []string{"ts"}})
	first, second := `{"ts":"2024-10-27T02:30:00+02:00"}`, `{"ts":"2024-10-27T02:30:00+01:00"}`
	for range 2 {
		f.set(src, "1", first, "2", second, "3", second)
		f.expect(src, "1", first, "2", second, "3", second)
		first, second = second, first
	}
	f.expect(f.bind("{id}", config.Rule{Query: "SELECT seen > UTC_TIMESTAMP() AS ahead FROM t WHERE id = :id"}), "2", `{"ahead":1}`)
	before := f.checksum()
	for _, format := range timeFormats {
		src := f.writer("{id}", config.Rule{Value: config.Value{Time: format}})
		f.set(src, "1", f.get(src, "1"), "2", f.get(src, "2"), "3", f.get(src, "3"))
		if f.checksum() != before {
			t.Errorf("%s: the rows changed", format)
		}
	}
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (id INT PRIMARY KEY, n TINYINT NOT NULL, u INT UNSIGNED, p DECIMAL(4,2), s VARCHAR(2) CHARSET utf8mb3, b VARBINARY(1),
		e ENUM('a','it''s','x\\y'), m SET('a','b'), d DATE, at DATETIME, ts TIMESTAMP NULL, tm TIME, f FLOAT, bits BIT(2), y YEAR)`)
	src := f.writer("{id}", config.Rule{})
	for value, want := range map[string]string{
		``: "empty string", `{"n":1} x`: "not JSON", `[]`: "JSON object", `{"other":1}`: "not a column", `{"n":1,"n":1}`: "twice",
		`{"id":2}`: "differs", `{"n":128}`: "range", `{"n":-129}`: "range", `{"n":null}`: "null", `{"n":"1"}`: "number", `{"n":1.5}`: "decimal places",
		`{"u":-1}`: "range", `{"p":100}`: "range", `{"p":1.234}`: "decimal places", `{"s":"abc"}`: "too long", `{"s":1}`: "string",
		`{"s":"😀"}`: "lacks", `{"s":"\ud800"}`: "surrogate", `{"b":"!"}`: "base64", `{"b":"AAA="}`: "too long", `{"e":"A"}`: "label", `{"m":"a,c"}`: "label",
		`{"d":"2023-02-29"}`: "date", `{"at":"2024-01-01 00:00:00"}`: "such as", `{"at":"2024-01-01T00:00:00.5Z"}`: "fractional",
		`{"ts":"1960-01-01T00:00:00Z"}`: "range", `{"tm":"839:00:00"}`: "time", `{"f":1e39}`: "range", `{"bits":4}`: "range", `{"y":24}`: "range",
		strings.Repeat(" ", 16<<20) + "{}": "16 MiB",
	} {
		if err, _ := errors.AsType[*backend.ValueError](src.Check(upserts("1", value)[0])); err == nil || !strings.Contains(err.Problem, want) {
			t.Errorf("%.40s: got %v, want %q", value, err, want)
		}
	}
	f.set(src, "0", `{"n":-128,"u":4294967295,"p":-9.999e1,"s":"茶茶","e":"it's","f":3.4028235e38,"y":0}`, "2", `{"n":127,"e":"x\\y"}`)
	f.expect(f.bind("{id}", config.Rule{Columns: []string{"p", "e", "y"}}), "0", `{"p":-99.99,"e":"it's","y":0}`, "2", `{"p":null,"e":"x\\y","y":null}`)

	wrapped := f.writer("{id}", config.Rule{Columns: []string{"n", "p"}, Value: config.Value{Nulls: config.NullsOmit, Envelope: config.Envelope{Data: "data", Expires: "until"}}})
	f.set(wrapped, "0", `{"data":{},"until":1}`)
	f.expect(wrapped, "0", `{"n":-128}`)
	for _, u := range upserts("0", `{"n":1}`, "0", `{"until":1}`, "2147483648", `{"data":{}}`) {
		if wrapped.Check(u) == nil {
			t.Errorf("accepted %s for %v", u.Value, u.ID)
		}
	}
}

func TestRejectedUpsertsChangeNoRow(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (code VARCHAR(9) PRIMARY KEY, mail VARCHAR(9) NOT NULL UNIQUE, n INT CHECK (n > 0), l CHAR(1) CHARSET latin1) COLLATE utf8mb4_general_ci;
		INSERT INTO t VALUES ('ABC', 'secret', 1, NULL)`)
	f.open(f.DSN()+"?sql_mode=''", time.Minute)
	src, before := f.writer("{code}", config.Rule{}), f.checksum()
	batch := upserts("ABC", `{"n":2}`, "abc", `{"mail":"m"}`, "x", `{"mail":"SECRET"}`, "y", `{"mail":"y"}`, "z", `{"n":1}`,
		"y", `{"n":0}`, "w", `{"mail":"w","l":"茶"}`, "v", `{"mail":"v"}`)
	for _, whole := range []bool{true, false} {
		rejected, err := src.Write(t.Context(), f, batch, backend.WriteMode{Whole: whole}, proceed)
		f.must(err)
		var positions []int
		for i, err := range rejected {
			if v, ok := errors.AsType[*backend.ValueError](err); ok && !strings.Contains(strings.ToLower(v.Problem), "secret") {
				positions = append(positions, i)
			}
		}
		if got := fmt.Sprint(positions); whole && (got != "[1]" || f.checksum() != before) || !whole && got != "[1 2 4 5 6]" {
			t.Errorf("whole %v: rejected %v", whole, rejected)
		}
	}
	f.expect(f.bind("{code}", config.Rule{Columns: []string{"mail", "n"}}), "ABC", `{"mail":"secret","n":2}`, "y", `{"mail":"y","n":null}`,
		"v", `{"mail":"v","n":null}`, "abc", "absent", "x", "absent", "z", "absent", "w", "absent")
}

func TestABatchCostsAFewStatements(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (a INT, b VARCHAR(5) CHARSET latin1, n INT, s TEXT, PRIMARY KEY (a, b))")
	src := f.writer("{a}:{b}", config.Rule{Columns: []string{"n", "s"}})
	for round := range 2 {
		var pairs []string
		for i := range backend.MaxWrite {
			pairs = append(pairs, fmt.Sprint(i%1000, "|é"), fmt.Sprintf(`{"n":%d,"s":"%d"}`, i, round))
		}
		f.spent = 0
		f.set(src, pairs...)
		if f.spent > 8 {
			t.Errorf("a batch took %d statements", f.spent)
		}
		f.expect(src, "0|é", pairs[2001], "999|é", pairs[1999])
	}
	f.spent = 0
	f.set(src, "1|é", `{"n":0}`)
	if f.spent != 4 {
		t.Errorf("one upsert took %d statements", f.spent)
	}
}

func TestValuesTooLargeToShareAStatementAreWritten(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB)")
	src := f.writer("{id}", onlyColumn("b"))
	for _, filler := range []string{"\xff", "'"} { // an insert, and then an update
		huge, large := strings.Repeat(filler, 12<<20), strings.Repeat(filler, 1<<20)
		pairs := []string{"1", filler, "2", huge, "3", large, "4", large, "5", large, "6", ""}
		f.set(src, pairs...)
		f.expect(src, pairs...)
	}
}

func TestAFailedWriteLeavesNothingBehind(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1)")
	src := f.writer("{id}", onlyColumn("n"))
	probe := f.bind("{id}", config.Rule{Query: "SELECT @@sql_mode, @@wait_timeout, @@autocommit, @@innodb_lock_wait_timeout, @@lock_wait_timeout, n" +
		" FROM t WHERE id = :id"}).(*source)
	want := f.get(probe, "1")
	for allowed := range 5 {
		f.limit = f.spent + allowed
		_, err := src.Write(t.Context(), f, upserts("1", "2"), backend.WriteMode{Whole: true, Waits: true}, func() error { return context.Canceled })
		f.limit = 0
		if err == nil {
			t.Fatal("the write succeeded")
		}
		f.Exec(t, "UPDATE t SET n = n") // waits for the lock
		f.expect(probe, "1", want)
	}
	f.set(src, "1", "1")
	f.expect(probe, "1", want)
}

// beforeStatement is a budget that calls a function with each statement's number.
type beforeStatement struct {
	n    int
	call func(n int)
}

func (b *beforeStatement) Spend(context.Context, int) error {
	b.n++
	b.call(b.n)
	return nil
}

func TestWritesSurviveRacesAndLocks(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, n INT)")
	src := f.writer("{id}", onlyColumn("n"))
	rejected, err := src.Write(t.Context(), &beforeStatement{call: func(n int) {
		if n == 3 { // the row has been found missing
			f.Exec(t, "INSERT INTO t VALUES (1, 0)")
		}
	}}, upserts("1", "5"), backend.WriteMode{Whole: true, Waits: true}, proceed)
	f.must(errors.Join(append(rejected, err)...))
	f.expect(src, "1", "5")

	// The other transaction has done more, so the server picks the write as victim.
	other := f.begin("INSERT INTO t VALUES (2, 0), (3, 0), (4, 0), (5, 0), (6, 0), (7, 0)")
	done := make(chan error, 1)
	budget := &beforeStatement{call: func(n int) {
		if n == 2 {
			go func() {
				for locked := false; !locked; {
					_, err := f.Admin.Exec("SELECT n FROM t WHERE id = 1 FOR UPDATE NOWAIT")
					locked = err != nil
				}
				_, err := other.Exec("UPDATE t SET n = 9 WHERE id = 1")
				done <- errors.Join(err, other.Commit())
			}()
		}
	}}
	rejected, err = src.Write(t.Context(), budget, upserts("1", "6", "2", "6"), backend.WriteMode{Whole: true, Waits: true}, proceed)
	f.must(errors.Join(append(rejected, err, <-done)...))
	f.expect(src, "1", "6", "2", "6")

	f.begin("UPDATE t SET n = 0")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := src.Write(ctx, f, upserts("1", "7"), backend.WriteMode{Whole: true, Waits: true}, proceed); !errors.Is(err, backend.ErrLocked) {
		t.Errorf("behind a lock: got %v, want the server to end the wait", err)
	}
	if _, err := src.Write(t.Context(), f, upserts("1", "7"), backend.WriteMode{}, proceed); !errors.Is(err, backend.ErrLocked) {
		t.Errorf("without waiting: got %v", err)
	}
}

func TestAFrozenWriterLosesItsLocks(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1)")
	src := f.writer("{id}", onlyColumn("n"))
	if _, err := src.Write(t.Context(), f, upserts("1", "2"), backend.WriteMode{Whole: true, Waits: true}, func() error {
		f.Exec(t, "UPDATE t SET n = n + 10")
		return nil
	}); err == nil {
		t.Error("the write succeeded")
	}
	f.expect(src, "1", "11")
}

func TestWritesFollowAlterTable(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(1))")
	src := f.writer("{id}", config.Rule{})
	f.Exec(t, "ALTER TABLE t MODIFY s VARCHAR(5)")
	f.set(src, "1", `{"s":"wider"}`)
	f.Exec(t, "ALTER TABLE t ADD n INT")
	f.set(src, "1", `{"s":"new"}`)
	f.set(src, "1", `{"n":1}`)
	f.expect(src, "1", `{"id":1,"s":"new","n":1}`)
}

func TestBindRefusesATableThatCannotBeWritten(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, n INT); CREATE VIEW v AS SELECT * FROM t")
	refused := func(table, want string) {
		t.Helper()
		_, err := f.tryBind("{id}", config.Rule{Table: table, Write: config.WriteBehind})
		if e, ok := errors.AsType[*backend.RuleError](err); !ok || !strings.Contains(e.Problem, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	refused("v", "is a view")
	_, address, _ := strings.Cut(f.DSN(), "@")
	for _, grant := range []string{"INSERT", "UPDATE"} {
		f.Exec(t, fmt.Sprintf("DROP USER IF EXISTS only_%[1]s; CREATE USER only_%[1]s IDENTIFIED BY 'pw'; GRANT SELECT, %[1]s ON t TO only_%[1]s", grant))
		f.open("only_"+grant+":pw@"+address, time.Minute)
		refused("t", "GRANT INSERT, UPDATE")
	}
}

func TestBindRefusesWritesOnlyIfTheyWouldBeLoggedAsStatements(t *testing.T) {
	server := testserver.NewMySQL(t, "--binlog-format=STATEMENT", "--binlog-ignore-db=test2")
	const table = "CREATE TABLE t (id INT PRIMARY KEY, n INT)"
	logged, ignored := newFixtureOn(t, server, table), newFixtureOn(t, server, table)
	logged.Grant(t, "INSERT, UPDATE ON t")
	for _, write := range []config.Write{config.WriteThrough, config.WriteBehind} {
		_, err := logged.tryBind("{id}", config.Rule{Write: write})
		if e, ok := errors.AsType[*backend.RuleError](err); !ok || !strings.Contains(e.Problem, "SET GLOBAL binlog_format = 'ROW'") {
			t.Errorf("%s: got %v", write, err)
		}
	}
	logged.Exec(t, "SET GLOBAL binlog_format = 'MIXED'")
	logged.set(logged.writer("{id}", onlyColumn("n")), "1", "1")
	logged.Exec(t, "SET GLOBAL binlog_format = 'STATEMENT'")

	ignored.set(ignored.writer("{id}", onlyColumn("n")), "1", "1")
	unlogged := newFixtureOn(t, testserver.NewMySQL(t, "--binlog-format=STATEMENT", "--skip-log-bin"), table)
	unlogged.set(unlogged.writer("{id}", onlyColumn("n")), "1", "1")
}

func TestBatchesOfLongKeysFitASmallPacket(t *testing.T) {
	f := newFixtureOn(t, testserver.NewMySQL(t, "--max-allowed-packet=1M"), `CREATE TABLE parent (id VARBINARY(3000) PRIMARY KEY);
		CREATE TABLE t (id VARBINARY(1500) PRIMARY KEY, p VARBINARY(3000), FOREIGN KEY (p) REFERENCES parent (id));
		INSERT INTO parent VALUES (REPEAT('p', 3000))`)
	f.Grant(t, "INSERT, UPDATE ON t")
	f.Grant(t, "CREATE, INSERT, UPDATE, DELETE ON levee_progress")
	src := f.bind("{id}", config.Rule{Write: config.WriteBehind, Value: config.Value{Column: "p"}}).(*source)
	f.must(src.Prepare(t.Context(), f))

	// A value that is too long is rejected, and its key is then recorded.
	parent, number := strings.Repeat("p", 3000), uint64(0)
	for _, value := range []string{parent, parent + "p"} {
		var writes []backend.QueuedWrite
		for i := range 600 {
			number++
			id := fmt.Sprintf("%01200d", i)
			writes = append(writes, backend.QueuedWrite{Upsert: upserts(id, value)[0], Key: id, Origin: backend.Origin{Writer: "W", Number: number}})
		}
		for i, reason := range f.apply(src, writes...) {
			if (reason == "") != (value == parent) {
				t.Fatalf("write %d of %d bytes: got %q", i, len(value), reason)
			}
		}
		f.expect(src, writes[0].Key, parent, writes[599].Key, parent)
	}
}
