package postgres

import (
	"slices"
	"strings"
	"testing"

	"levee/backend"
)

// write takes pairs of an ID and a value. It returns why each was rejected, or "".
func (f *fixture) write(src *source, pairs ...string) (problems []string) {
	f.Helper()
	var upserts []backend.Upsert
	for pair := range slices.Chunk(pairs, 2) {
		upserts = append(upserts, backend.Upsert{ID: backend.ID{pair[0]}, Value: []byte(pair[1])})
	}
	rejected, err := src.Write(f.Context(), unlimited, upserts, backend.WriteMode{}, func() error { return nil })
	f.must(err)
	problems = make([]string, len(rejected))
	for i, cause := range rejected {
		if cause != nil {
			problems[i] = cause.Error()
		}
	}
	return problems
}

const (
	wideTable = `CREATE TABLE t (id int PRIMARY KEY, n smallint, p net_price, f float8, b bool, s code, m mood, u uuid, d date,
		w timestamp(3), z timestamptz, j jsonb, y bytea, twice int GENERATED ALWAYS AS (2 * n) STORED); GRANT INSERT, UPDATE ON t TO $role`
	wideRule = `key: "t:{id}", table: t, columns: "*", write: through`
)

func TestValueThatIsWrittenIsReadBackTheSame(t *testing.T) {
	f := newFixture(t, userTypes, wideTable, "ALTER ROLE $role SET timezone = 'Europe/Berlin'; ALTER ROLE $role SET default_transaction_read_only = on")
	src := f.bind(wideRule)
	const full = `,"n":-3,"p":1234.50,"f":0.1,"b":false,"s":"'\\?龙","m":"it's ok","u":"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11","d":"2024-02-29",` +
		`"w":"2024-02-29T10:00:00.125+01:00","z":"2024-10-27T02:30:00.000001+01:00","j":{"a":[1]},"y":"AP8n","twice":-6}`
	const empty = `,"n":null,"p":null,"f":null,"b":null,"s":null,"m":null,"u":null,"d":null,"w":null,"z":null,"j":null,"y":null,"twice":null}`
	// The second round updates both rows in one statement.
	for _, values := range [][2]string{{`{"id":1` + full, `{"id":2` + empty}, {`{"id":1` + empty, `{"id":2` + full}} {
		f.want(f.write(src, "1", values[0], "2", values[1]), "", "")
		f.want(f.load(src, "1", "2"), values[:]...)
	}
}

func TestValueThatWouldBeAlteredIsRefusedAlone(t *testing.T) {
	f := newFixture(t, userTypes, wideTable, "ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES t DEFERRABLE INITIALLY DEFERRED")
	src := f.bind(wideRule)
	for value, phrase := range map[string]string{
		`{"n":1.5}`: "whole number", `{"n":40000}`: "fits smallint", `{"p":0.125}`: "rounded", `{"p":1e9}`: "does not fit", `{"b":1}`: "true or false",
		`{"s":"12345678 "}`: "longer than 8", `{"s":"\u0000"}`: "NUL", `{"m":"glad"}`: "does not fit", `{"d":"tomorrow"}`: "must be a date",
		`{"w":"2024-02-29T10:00:00.1255Z"}`: "3 digits", `{"n":9}`: "foreign key, t_n_fkey",
	} {
		if got := f.write(src, "1", `{"b":true}`, "2", value); got[0] != "" || !strings.Contains(got[1], phrase) {
			t.Errorf("%s: got %q, want %q for the second", value, got, phrase)
		}
	}
	f.want(f.load(src, "2"), "absent")
}

func TestWriteInsertsNoIDThatASequenceIsYetToGive(t *testing.T) {
	f := newFixture(t, "CREATE TABLE shop (id serial PRIMARY KEY, name text); INSERT INTO shop DEFAULT VALUES; GRANT INSERT, UPDATE ON shop TO $role")
	f.want(f.write(f.bind(shopRule+", write: through"), "1", "one", "2", "two"), "", "there is no such row, and none can be inserted because the key's id is generated")
}

func TestWritesThatCannotWorkAreRefusedAtTheStart(t *testing.T) {
	f := newFixture(t, shops, "ALTER TABLE shop ADD tags text[]")
	f.wantRefusal(shopRule+", write: behind", "write", "only on MySQL")
	f.wantRefusal(shopRule+", write: through", "write", "GRANT INSERT, UPDATE")
	f.exec("GRANT INSERT, UPDATE ON shop TO $role")
	f.wantRefusal(`key: "t:{id}", table: shop, columns: "*", write: through`, "write", "tags is an array")
}
