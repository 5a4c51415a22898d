package config_test

import (
	"fmt"
	"net/url"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"levee/config"
)

const (
	database = "mysql: {dsn: \"app:hunter2@tcp(db:3306)/shop\"}\n"
	// head ends on line 5, inside a rule that lacks only its columns.
	head    = database + "rules:\n  - name: shop\n    key: \"cache:shop:{id}\"\n    table: shop\n"
	minimal = head + "    columns: [id, name]\n"
)

func parse(t *testing.T, text string) *config.Config {
	t.Helper()
	c, err := config.Parse("levee.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestDefaults(t *testing.T) {
	equal(t, parse(t, minimal), &config.Config{
		Listen:        "127.0.0.1:6380",
		Admin:         "127.0.0.1:9380",
		ProtectedMode: true, MaxClients: 10_000,
		Redis:        config.Redis{URL: "redis://127.0.0.1:6379", Timeout: 3 * time.Second},
		MainDatabase: config.Database{Kind: config.MySQL, DSN: "app:hunter2@tcp(db:3306)/shop", Feed: config.FeedAuto, MaxConns: 16, MaxQPS: 15000, Timeout: time.Second},
		Rules: []config.Rule{{
			Name: "shop", Key: pattern(t, "cache:shop:{id}"), Table: "shop", Columns: []string{"id", "name"},
			Value:   config.Value{Names: config.NamesColumn, Nulls: config.NullsKeep, Time: config.TimeRFC3339},
			TTL:     30 * time.Minute,
			Jitter:  0.1,
			Absent:  config.Absent{TTL: time.Minute},
			OnError: config.OnErrorError, Mode: config.ModeServe, Fill: config.FillLevee, Consistency: config.Eventual, Type: config.String, Write: config.WriteAside, MaxBacklog: 1_000_000,
			Index: config.Index{Enabled: true, ErrorRate: 0.001, Rebuild: time.Hour, Confirm: true},
		}},
	})
}

func TestEverySettingIsRead(t *testing.T) {
	c := parse(t, `
listen: :7000
protected_mode: false
max_clients: 7
admin: "[::1]:0"
redis: {url: "rediss://levee:pw@cache:6390"}
mysql: {dsn: "app@unix(/run/mysqld.sock)/shop", max_conns: 2, max_qps: 20_000, timeout: 250ms}
rules:
  - name: orders
    key: "order:{shop}:{code}"
    db: 3
    ids:
      shop: {min: -5, max: 18446744073709551615}
      code: {pattern: "[A-Z]{2}|x"}
    table: orders
    query: |
      SELECT total->>'$.net' FROM orders
      WHERE shop = :shop AND code = :code
    many: true
    value:
      names: camel
      nulls: omit
      time: epoch_ms
      zone: +08:00
      envelope: {data: data, expires: expireTime}
    ttl: 1d12h
    jitter: 25%
    absent: {reply: "", ttl: 0}
    on_error: miss
    index: {enabled: false, error_rate: 1e-4, rebuild: 0.5d}
`)
	code := c.Rules[0].IDs["code"].Pattern
	for id, want := range map[string]bool{"AB": true, "x": true, "ABC": false, "ax": false, "AB\n": false} {
		equal(t, code.MatchString(id), want)
	}
	equal(t, c, &config.Config{
		Listen: ":7000", MaxClients: 7,
		Admin:        "[::1]:0",
		Redis:        config.Redis{URL: "rediss://levee:pw@cache:6390", Timeout: 3 * time.Second},
		MainDatabase: config.Database{Kind: config.MySQL, DSN: "app@unix(/run/mysqld.sock)/shop", Feed: config.FeedAuto, MaxConns: 2, MaxQPS: 20000, Timeout: 250 * time.Millisecond},
		Rules: []config.Rule{{
			Name: "orders", Key: pattern(t, "order:{shop}:{code}"), DB: 3, Table: "orders", Many: true,
			IDs:   map[string]config.IDCheck{"shop": {Min: "-5", Max: "18446744073709551615"}, "code": {Pattern: code}},
			Query: "SELECT total->>'$.net' FROM orders\nWHERE shop = :shop AND code = :code",
			Value: config.Value{
				Names: config.NamesCamel, Nulls: config.NullsOmit, Time: config.TimeEpochMS,
				Zone: time.FixedZone("+08:00", 8*3600), Envelope: config.Envelope{Data: "data", Expires: "expireTime"},
			},
			TTL:     36 * time.Hour,
			Jitter:  0.25,
			Absent:  config.Absent{Reply: new("")},
			OnError: config.OnErrorMiss, Mode: config.ModeServe, Fill: config.FillLevee, Consistency: config.Eventual, Type: config.String, Write: config.WriteAside, MaxBacklog: 1_000_000,
			Index: config.Index{ErrorRate: 0.0001, Rebuild: 12 * time.Hour, Confirm: true},
		}},
	})
}

func TestConstantsKeepTheirOrderAndTheirTypes(t *testing.T) {
	c := parse(t, minimal+`    value: {constants: {z: <a>, n: 2, q: "2", zip: 007, t: true, none: null, deep: {b: [1.5, x], a: {}}}}`)
	equal(t, c.Rules[0].Value.Constants, []config.Constant{
		{Name: "z", JSON: `"<a>"`}, {Name: "n", JSON: "2"}, {Name: "q", JSON: `"2"`}, {Name: "zip", JSON: `"007"`}, {Name: "t", JSON: "true"},
		{Name: "none", JSON: "null"}, {Name: "deep", JSON: `{"b":[1.5,"x"],"a":{}}`},
	})
}

func TestConstantIsAStringOrANumberAsYAMLSays(t *testing.T) {
	const huge = "123456789012345678901234567890"
	for written, want := range map[string]string{
		"!!str 5": `"5"`, "!!str 1.5": `"1.5"`, "!!str true": `"true"`, "!!str null": `"null"`, "!!str x": `"x"`,
		"[&a !!str 5, *a]": `["5","5"]`, "[!!str &a 5, *a]": `["5","5"]`, "[!!str 5, 5]": `["5",5]`,
		"18446744073709551616": "18446744073709551616", "-9223372036854775809": "-9223372036854775809", "[" + huge + "]": "[" + huge + "]",
		"!!str " + huge: `"` + huge + `"`, "'" + huge + "'": `"` + huge + `"`, "0" + huge: `"0` + huge + `"`, "12e34": `"12e34"`,
	} {
		for _, form := range []string{"    value: {constants: {c: %s}}", "    value:\n      constants:\n        c: %s\n"} {
			c := parse(t, minimal+fmt.Sprintf(form, written))
			equal(t, c.Rules[0].Value.Constants, []config.Constant{{Name: "c", JSON: want}})
		}
	}
}

func TestSpellingsOfOneFileAgree(t *testing.T) {
	for name, text := range map[string]string{
		"CRLF":                 strings.ReplaceAll(minimal, "\n", "\r\n"),
		"CR":                   strings.ReplaceAll(minimal, "\n", "\r"),
		"BOM":                  "\ufeff" + minimal,
		"no final newline":     strings.TrimSpace(minimal),
		"markers":              "%YAML 1.2\n---\n" + minimal + "...\n",
		"trailing marker":      "# shops\n---\n" + minimal + "---\n",
		"empty document":       "---\n# shops\n---\n" + minimal,
		"tab on a blank line":  strings.ReplaceAll(minimal, "\n", "\n\t\n"),
		"tab before a comment": strings.ReplaceAll(minimal, "\n", "\t# note\n"),
		"unquoted":             strings.Replace(minimal, `"cache:shop:{id}"`, "cache:shop:{id}", 1),
		"tab after colon":      strings.ReplaceAll(minimal, ": ", ":\t"),
		"trailing blanks":      strings.ReplaceAll(minimal, "\n", " \t\n"),
		"quoted":               minimal + "    db: \"0\"\n    many: 'false'\n    \"jitter\": '0.1'\n    ttl: !!str 30m\n",
		"other booleans":       minimal + "    many: No\n    index: {enabled: on}\n",
		"null sections":        minimal + "    value:\n    ids: ~\n    absent: {reply: null}\nredis:\n",
		"empty sections":       minimal + "    value: {zone: '', column: '', envelope: {data: '', expires: ''}}\n    ids: {}\n    query: ''\nredis: {}\n",
		"block list":           head + "    columns:\n    - id # the key\n    - name\n",
		"JSON":                 `{"mysql":{"dsn":"app:hunter2@tcp(db:3306)/shop"},"rules":[{"name":"shop","key":"cache:shop:{id}","table":"shop","columns":["id","name"]}]}`,
	} {
		t.Run(name, func(t *testing.T) { equal(t, parse(t, text), parse(t, minimal)) })
	}
}

func TestEmptyFileIsAPlainProxy(t *testing.T) {
	for _, text := range []string{"", "# nothing\n", "---\n", "rules: []\nmysql:\n"} {
		c := parse(t, text)
		equal(t, c.Redis.URL, "redis://127.0.0.1:6379")
		equal(t, len(c.Rules), 0)
	}
}

func TestOwnSettingsWinOverMergedOnes(t *testing.T) {
	rules := parse(t, database+`rules:
  - &a {name: a, key: "a:{id}", table: shop, columns: &columns [id], ttl: 1m}
  - &b {name: b, key: "b:{id}", table: other, columns: *columns, ttl: 2m, db: 4}
  - name: c
    <<: [*a, *b]
    key: "c:{id}"
`).Rules
	want := rules[0]
	want.Name, want.Key, want.DB = "c", pattern(t, "c:{id}"), 4
	equal(t, rules[2], want)
}

func TestWaysToChooseColumns(t *testing.T) {
	for text, want := range map[string][]string{
		`columns: "*"`:                               {"*"},
		`columns: ["*"]`:                             {"*"},
		`columns: [no, 007]`:                         {"no", "007"},
		`value: {column: name}`:                      {"name"},
		"query: SELECT 1\n    value: {column: name}": nil,
	} {
		equal(t, parse(t, head+"    "+text).Rules[0].Columns, want)
	}
}

func TestTabsSurviveInQuotesAndBlocks(t *testing.T) {
	for _, query := range []string{"'SELECT\t1'", `"SELECT\t1"`, "|\n      SELECT\t1", ">\n      SELECT\t1"} {
		equal(t, parse(t, head+"    query: "+query+"\n    ttl: 1m\n").Rules[0].Query, "SELECT\t1")
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int{
		"0": 0, "0MiB": 0, "1024": 1024, "20_000": 20_000, "500kB": 500_000, "64MiB": 64 << 20, "1.5 gib": 3 << 29, "64M": 64e6,
	} {
		equal(t, parse(t, minimal+"    local: {max_bytes: "+text+"}").Rules[0].Local.MaxBytes, want)
	}
}

func TestZoneNames(t *testing.T) {
	for zone, want := range map[string]int{"Asia/Shanghai": 8 * 3600, "UTC": 0, "-03:30": -12600} {
		_, offset := time.Unix(1e9, 0).In(parse(t, minimal+"    value:\n      zone: "+zone).Rules[0].Value.Zone).Zone()
		equal(t, offset, want)
	}
}

func TestRulesThatCanBeToldApartAreAccepted(t *testing.T) {
	equal(t, len(parse(t, minimal+`
  - {name: type, key: "cache:shop:type:{id}", table: t, columns: [id]}
  - {name: other_db, key: "cache:shop:{id}", db: 1, table: t, columns: [id]}
`).Rules), 3)
}

func TestVariablesStayInsideTheirValue(t *testing.T) {
	const password = "p#$@:/ +%41?\"'\nlisten: ${X}é"
	t.Setenv("PASSWORD", password)
	t.Setenv("HOST", "cache:7000")
	t.Setenv("N", "7")
	c := parse(t, `
redis:
  url: redis://levee:${PASSWORD}@${HOST}
mysql:
  dsn: app:${PASSWORD}@tcp(db)/shop # ${UNSET}
  max_conns: ${N}
  timeout: ${N}s
rules:
  - {name: a, key: "a$${id}", table: t, columns: [id], absent: {reply: "$N $$ $${N} ${N}"}}
`)
	u, err := url.Parse(string(c.Redis.URL))
	if err != nil {
		t.Fatal(err)
	}
	got, _ := u.User.Password()
	equal(t, got, password)
	equal(t, u.Host, "cache:7000")
	equal(t, c.MainDatabase, config.Database{Kind: config.MySQL, DSN: "app:" + password + "@tcp(db)/shop", Feed: config.FeedAuto, MaxConns: 7, MaxQPS: 15000, Timeout: 7 * time.Second})
	equal(t, c.Listen, "127.0.0.1:6380")
	equal(t, c.Rules[0].Key.Prefix(), "a$")
	equal(t, *c.Rules[0].Absent.Reply, "$N $$ ${N} 7")

	t.Setenv("URL", "redis://:a%23b@cache:7000")
	equal(t, parse(t, `redis: {url: "${URL}"}`).Redis.URL, "redis://:a%23b@cache:7000")
}

func TestPostgresTakesAnyPasswordFromAVariable(t *testing.T) {
	t.Setenv("PASSWORD", "p@ss/w:rd #?%")
	c, err := config.Parse("test", []byte(`postgres: {dsn: "postgres://app:${PASSWORD}@db/shop?sslmode=disable", wal: never}
databases: {crm: {dsn: "postgresql://app@pooler/crm", wal_dsn: "postgres://app:pw@db/crm", publication: cache}, old: {dsn: "app@tcp(db)/old"}}`))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, d := range c.AllDatabases() {
		bare := d.WithoutPassword()
		got = append(got, fmt.Sprint(d.Kind, " ", d.FeedSetting(), "=", d.Feed, " ", d.Label(), " ", string(bare.DSN), " ", string(bare.FeedDSN), " ", d.Publication))
	}
	equal(t, got, []string{
		"PostgreSQL postgres.wal=never shop postgres://app@db/shop?sslmode=disable  levee",
		"PostgreSQL databases.crm.wal=auto crm postgresql://app@pooler/crm postgres://app@db/crm cache",
		"MySQL databases.old.binlog=auto old app@tcp(db:3306)/old  ",
	})
	equal(t, string(c.MainDatabase.DSN), "postgres://app:p%40ss%2Fw%3Ard%20%23%3F%25@db/shop?sslmode=disable")
}

func TestPrintedConfigHidesPasswords(t *testing.T) {
	c := parse(t, minimal+`redis: {url: "redis://:hunter2@cache"}`)
	if text := fmt.Sprintf("%v %+v %#v", c, c, c); strings.Contains(text, "hunter2") {
		t.Error(text)
	}
}

func TestExampleFileLoads(t *testing.T) {
	t.Setenv("MYSQL_PASSWORD", "secret")
	c, err := config.Load("../levee.example.yaml")
	if err != nil {
		t.Fatal(err)
	}
	equal(t, c.MainDatabase.DSN, "app:secret@tcp(127.0.0.1:3306)/shop")
}

func TestMissingFileIsNamed(t *testing.T) {
	path := t.TempDir() + string(os.PathSeparator) + "levee.yaml"
	if _, err := config.Load(path); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}
