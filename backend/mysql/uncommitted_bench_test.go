package mysql

import (
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"levee/backend"
	"levee/config"
	"levee/test/testserver"
)

// BenchmarkSecondRead lets loads take turns with reads of the same rows that are sent once.
func BenchmarkSecondRead(b *testing.B) {
	d := testserver.NewMySQL(b).NewDatabase(b, "SET GLOBAL general_log = OFF", "CREATE TABLE t (id INT PRIMARY KEY, g INT, v TEXT, INDEX (g))",
		"INSERT INTO t SELECT n, n DIV 5000, REPEAT('x', 200) FROM "+numbers())
	distant := testserver.NewProxy(b, d.Server.Addr)
	if err := distant.SetLatency(time.Millisecond); err != nil {
		b.Fatal(err)
	}
	for _, way := range []struct{ name, addr string }{{"loopback", d.Server.Addr}, {"1ms", distant.Addr}} {
		db, err := Open(config.Database{DSN: config.Secret(d.DSNVia(way.addr)), MaxConns: 1, Timeout: time.Minute}, slog.New(slog.DiscardHandler))
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(db.Close)
		for _, load := range []struct {
			key       string
			ids, rows int
		}{{"{id}", 1, 1}, {"{id}", 100, 100}, {"{g}", 1, 5000}} {
			b.Run(fmt.Sprintf("%s/rows=%d", way.name, load.rows), func(b *testing.B) { compareReads(b, db, load.key, load.ids) })
		}
	}
}

func compareReads(b *testing.B, db *DB, key string, n int) {
	pattern, _ := config.ParsePattern(key)
	bound, err := db.Inspect(b.Context(), backend.Unlimited{}, config.Rule{Key: pattern, Table: "t", Columns: []string{"id", "v"}, Many: key == "{g}"})
	if err != nil {
		b.Fatal(err)
	}
	ids := make([]backend.ID, n)
	for i := range ids {
		ids[i] = backend.ID{strconv.Itoa(i)}
	}
	var once, twice time.Duration
	for b.Loop() {
		for isOnce, total := range map[bool]*time.Duration{true: &once, false: &twice} {
			began := time.Now()
			// A rule that is known to be volatile is read once.
			bound.(*source).Plan().Dialect.(*dialect).isVolatile.Store(isOnce)
			_, err := bound.Load(b.Context(), backend.Unlimited{}, ids)
			if err != nil {
				b.Fatal(err)
			}
			*total += time.Since(began)
		}
	}
	b.ReportMetric(float64(twice.Microseconds())/float64(b.N), "µs/load")
	b.ReportMetric(float64(twice)/float64(once), "×once")
}
