package mysql

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/config"
	"levee/test/testserver"
)

func TestWrongRuleNamesItsFix(t *testing.T) {
	f := newFixture(t, `CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9), price DOUBLE, shop_id INT, shopId INT);
		CREATE TABLE legacy (id INT PRIMARY KEY) ENGINE=MyISAM`)
	query := func(sql string) config.Rule { return config.Rule{Query: sql} }
	for _, c := range []struct {
		key           string
		rule          config.Rule
		setting, want string
	}{
		{"{id}", config.Rule{Table: "legcy"}, "table", "did you mean legacy?"},
		{"{id}", config.Rule{Table: "legacy"}, "table", "ENGINE=InnoDB"},
		{"{id}", config.Rule{Table: "mysql.db"}, "table", "GRANT SELECT ON `mysql`.`db`"},
		{"{id}", config.Rule{Table: "t`; --"}, "table", "no table"},
		{"{id}", config.Rule{Columns: []string{"nmae"}}, "columns", "did you mean name? the columns are id, name, price"},
		{"{id}", config.Rule{Value: config.Value{Names: config.NamesCamel}}, "columns", "both named shopId"},
		{"{id}", onlyColumn("nam"), "value.column", "did you mean name?"},
		{"{idd}", config.Rule{}, "key", "did you mean id?"},
		{"{price}", config.Rule{}, "key", "price is double"},
		{"{name}", config.Rule{}, "key", "many: true"},
		{"{name}", config.Rule{Many: true, IDs: map[string]config.IDCheck{"name": {Min: "1"}}}, "ids.name", "use pattern"},
		{"{id}", query("DELETE FROM t WHERE id = :id"), "query", "single SELECT"},
		{"{id}", query("WITH d AS (SELECT 1) DELETE FROM t WHERE id = :id"), "query", "single SELECT"},
		{"{id}", query("SELECT :id; SELECT 2"), "query", "single SELECT"},
		{"{id}", query("SELECT id INTO @x FROM t WHERE id = :id"), "query", "single SELECT"},
		{"{id}", query("SELECT id FROM t WHERE id = :id for /**/ update"), "query", "locking clause"},
		{"{id}", query("SELECT id FROM t WHERE id = :id /*! FOR UPDATE */"), "query", "hides SQL"},
		{"{id}", query("SELECT id FROM t WHERE id = ':id'"), "query", "{id} of the key is not used"},
		{"{id}", query("SELECT id FROM t WHERE id = :ids"), "query", "did you mean id?"},
		{"{id}", query("SELECT id FROM t WHERE id = ?"), "query", "as in :id"},
		{"{id}", query("SELECT id FROM t WHERE id = :id)"), "query", "parentheses"},
		{"{id}", query("SELECT id FROM t WHERE id = :id AND name = 'x\\"), "query", "never closed"},
		{"{id}", query("SELECT id FORM t WHERE id = :id"), "query", "syntax"},
		{"{id}", query("SELECT nope FROM t WHERE id = :id"), "query", "nope"},
		{"{id}", query("SELECT id FROM t a, t b WHERE a.id = :id"), "query", "ambiguous"},
		{"{id}", query("SELECT a.id, b.id FROM t a, t b WHERE a.id = :id"), "query", "rename one with AS"},
		{"{id}", query("SELECT id FROM t, mysql.db WHERE id = :id"), "query", "GRANT SELECT"},
	} {
		_, err := f.tryBind(c.key, c.rule)
		if e, ok := errors.AsType[*backend.RuleError](err); !ok || e.Setting != c.setting || !strings.Contains(e.Problem, c.want) {
			t.Errorf("got %v, want a RuleError for %s with %q", err, c.setting, c.want)
		}
	}
}

func TestKeyWithoutIndexIsWarnedOf(t *testing.T) {
	f := newFixture(t, "CREATE TABLE t (id INT PRIMARY KEY, g INT)")
	f.bind("{id}", config.Rule{})
	if f.log.Len() > 0 {
		t.Errorf("logged %s", &f.log)
	}
	if src := f.bind("{g}", config.Rule{Many: true}); src.Shape().Ranged || !strings.Contains(f.log.String(), "ADD INDEX (`g`)") {
		t.Errorf("shape %+v, logged %q", src.Shape(), &f.log)
	}
}

func TestConnectionFailuresArePlainAndKeepThePassword(t *testing.T) {
	f := newFixture(t)
	closed, err := testserver.FreeAddr()
	f.must(err)
	for dsn, want := range map[string]string{
		f.Name + ":hunter2@tcp(" + shared.Addr + ")/": "user and password",
		f.DSN() + "_nope": "refused the database",
		f.DSNVia(closed):  "connect to MySQL",
	} {
		f.open(dsn, time.Second)
		_, err := f.tryBind("{id}", config.Rule{})
		if _, isRule := errors.AsType[*backend.RuleError](err); err == nil || isRule || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want a plain error with %q", err, want)
		}
		if said := err.Error() + f.log.String(); strings.Contains(said, "hunter2") || strings.Contains(said, f.Password) {
			t.Errorf("the password is in %q", said)
		}
	}
}

func TestABadDSNIsNotQuoted(t *testing.T) {
	for _, dsn := range []config.Secret{"app:hunter2", "app:hunter2/shop", "app:hunter2(host)/shop", "app:a/?timeout=hunter2"} {
		if _, err := Open(config.Database{DSN: dsn}, slog.Default()); !errors.Is(err, errBadDSN) {
			t.Errorf("%s: got %v", string(dsn), err)
		}
	}
}
