package config_test

import (
	"strings"
	"testing"

	"levee/config"
)

func TestMistakesNameTheirPlaceAndFixButNoPassword(t *testing.T) {
	rule := func(line string) string { return minimal + "    " + line + "\n" }
	key := func(text string) string { return strings.Replace(minimal, `"cache:shop:{id}"`, text, 1) }
	for _, test := range []struct{ text, want string }{
		{"lisen: :1", "1: lisen: unknown setting; did you mean listen?"},
		{"mysql:\n  maxConns: 3", "2: mysql.maxConns: unknown setting; did you mean max_conns?"},
		{"redis:\n  password: hunter2", "2: redis.password: unknown setting; remove it, or use one of url"},
		{"postgres: {dsn: 'postgres://app:hunter2/x@db/shop'}", "1: postgres.dsn: must look like postgres://user:password@host:5432/database; percent-encode"},
		{"postgres: {dsn: 'postgres://app:hunter2@db'}", "1: postgres.dsn: must look like"},
		{"postgres: {dsn: 'host=db password=hunter2'}", "1: postgres.dsn: must look like"},
		{"postgres: {dsn: 'postgres://app@db/shop?password=hunter2'}", "1: postgres.dsn: has a password among its parameters"},
		{"postgres: {dsn: 'postgres://app:hunter2@db/shop?sslmode=maybe'}", "1: postgres.dsn: has a port, a parameter"},
		{"postgres: {publication: 'a b'}", "1: postgres.publication: must have 1 to 63"},
		{"postgres: {binlog: never}", "1: postgres.binlog: unknown setting"},
		{"mysql: {dsn: 'postgres://app:hunter2@db/shop'}", "1: mysql.dsn: is PostgreSQL's; put it under postgres"},
		{minimal + "postgres: {dsn: 'postgres://app@db/shop'}", "7: postgres: cannot stand beside mysql"},
		{"databases: {crm: {dsn: 'postgres://app@db/crm', binlog: never}}", "1: databases.crm.binlog: is no setting of PostgreSQL"},
		{"databases: {crm: {dsn: 'app@tcp(db)/crm', wal: never}}", "1: databases.crm.wal: is no setting of MySQL"},
		{rule("tlt: 1m"), "7: rules[0].tlt: unknown setting; did you mean ttl?"},
		{rule("table: again"), "7: rules[0].table: already set on line 5"},
		{strings.ReplaceAll("# a\n# b\n"+rule("ttl: 0"), "\n", "\r\n"), "9: rules[0].ttl: must be at least 1ms"},

		{rule("ttl: 30"), "7: rules[0].ttl: must be a duration with a unit"},
		{rule("ttl: 1d2"), "7: rules[0].ttl: must be a duration"},
		{rule("ttl: 1d-2h"), "7: rules[0].ttl: must be a duration"},
		{rule("ttl: 1h2d"), "7: rules[0].ttl: must be a duration"},
		{rule("ttl: 999us"), "7: rules[0].ttl: must be at least 1ms"},
		{rule("ttl: 213504d"), "7: rules[0].ttl: must be at most 36500d"},
		{rule("absent: {ttl: -1s}"), "7: rules[0].absent.ttl: must be at least 1ms"},
		{rule("jitter: 10"), "7: rules[0].jitter: must be from 0% to 100%"},
		{rule("jitter: NaN"), "7: rules[0].jitter: must be from 0% to 100%"},
		{rule("index: {error_rate: 0}"), "7: rules[0].index.error_rate: must be above 0"},
		{rule("index: {error_rate: 0.51}"), "7: rules[0].index.error_rate: must be above 0 and at most 0.5"},
		{rule("index: false"), "7: rules[0].index: must hold settings"},
		{rule("on_error: ignore"), "7: rules[0].on_error: must be one of error, miss"},
		{rule("consistency: linear"), "7: rules[0].consistency: must be one of eventual, strong"},
		{rule("consistency: strong\n    stale: 1m"), "7: rules[0].consistency: strong cannot stand beside stale"},
		{rule("consistency: strong\n    write: behind"), "7: rules[0].consistency: strong cannot stand beside write: behind"},
		{rule("consistency: strong\n    on_error: miss"), "7: rules[0].consistency: strong cannot stand beside on_error: miss"},
		{rule("consistency: strong\n    index: {filter: ids, confirm: false}"), "7: rules[0].consistency: strong cannot stand beside index.confirm"},
		{rule("also_reads: [{table: t, key: {id: a}, keys: SELECT 1}]"), "7: rules[0].also_reads[0].keys: cannot stand beside key"},
		{rule("fill: client\n    consistency: strong"), "8: rules[0].consistency: cannot stand beside fill: client, because strong needs"},
		{rule("fill: client\n    stale: 1m"), "8: rules[0].stale: cannot stand beside fill: client, because it needs Levee to load"},
		{rule("fill: client\n    warm: SELECT 1"), "8: rules[0].warm: cannot stand beside fill: client"},
		{rule("fill: client\n    write: through"), "8: rules[0].write: cannot stand beside fill: client"},
		{rule("fill: client\n    type: hash"), "8: rules[0].type: cannot stand beside fill: client"},
		{rule("fill: client\n    value: {names: camel}"), "8: rules[0].value: cannot stand beside fill: client"},
		{rule("fill: client\n    fill_wait: 1m"), "8: rules[0].fill_wait: must be at most 30s"},
		{rule("fill: client\n    ids: {id: {free: true, min: 1}}"), "8: rules[0].ids.id.free: has no column"},
		{rule("fill: client\n    ids: {id: {free: true}}\n    absent: {reply: x}"), "9: rules[0].absent: reply needs a key that names a row"},
		{rule("fill: client\n    index: {filter: ids}"), "8: rules[0].index: filter needs absent.reply"},
		{rule("max_lag: 1s"), "7: rules[0].max_lag: is for values that the application computes"},
		{rule("ids: {id: {free: true}}"), "7: rules[0].ids: a free placeholder has no column"},
		{rule("type: stream"), "7: rules[0].type: must be one of string, hash, list, set, zset, geo"},
		{rule("type: hash\n    stale: 1m"), "7: rules[0].type: stale works only with strings"},
		{rule("type: set\n    write: through"), "7: rules[0].type: write works only with strings"},
		{rule("value: {field: name}"), "7: rules[0].value: field goes with type: hash"},
		{rule("type: hash\n    value: {type_hint: a.B}"), "8: rules[0].value: type_hint wraps JSON"},
		{rule("value: {column: name, type_hint: a.B}"), "7: rules[0].value.type_hint: cannot stand beside value.column"},
		{rule("type: zset"), "3: rules[0].value: score goes with type: zset"},
		{rule("type: geo\n    value: {lon: x}"), "8: rules[0].value: lon and lat go with type: geo"},
		{rule("limit: 10"), "7: rules[0].limit: allows several rows"},
		{rule("page: n"), "7: rules[0].page: must name a placeholder"},
		{rule("page: id\n    many: true\n    limit: 5"), "7: rules[0].page: needs its last number, from 1 to 1000"},
		{rule("database: crm"), "7: rules[0].database: names none of databases"},
		{"databases: {crm: {max_conns: 4}}", "1: databases.crm.dsn: missing"},
		{rule("absent: {reply_base64: '*'}"), "7: rules[0].absent.reply_base64: must be standard base64"},
		{rule("value: {fields: {id: {as: int}}}"), "7: rules[0].value.fields.id.as: must be one of bool, string, json, go_null, uuid, trimmed"},
		{rule("ids: {id: {format: ulid}}"), "7: rules[0].ids.id.format: must be one of uuid"},
		{rule("many: maybe"), "7: rules[0].many: must be true or false"},
		{rule("local: {max_bytes: '1,5MiB'}"), "7: rules[0].local.max_bytes: must be 0, or a size"},
		{rule("local: {max_bytes: 0.5}"), "7: rules[0].local.max_bytes: must be 0, or a size"},
		{rule("local: {max_bytes: 64}"), "7: rules[0].local.max_bytes: must be 0, or a size"},
		{rule("local: {max_bytes: 1025GiB}"), "7: rules[0].local.max_bytes: must be 0, or a size"},
		{rule("local: {max_bytes: hunter2}"), "7: rules[0].local.max_bytes: must be 0, or a size"},
		{rule("超时: 1s"), "7: rules[0].超时: unknown setting; remove it"},
		{rule("db: -1"), "7: rules[0].db: must be a whole number, at least 0"},
		{rule("value: {zone: Mars/Olympus}"), "7: rules[0].value.zone: must be a zone name"},
		{rule("value: {zone: Local}"), "7: rules[0].value.zone: must be a zone name"},
		{"mysql: {max_conns: 1}", "1: mysql.max_conns: must be a whole number, at least 2"},
		{"mysql: {max_qps: 9}", "1: mysql.max_qps: must be a whole number, at least 10"},

		{rule("ids: {idd: {min: 1}}"), "7: rules[0].ids.idd: not a placeholder of the key; did you mean id?"},
		{rule("ids: {id: {min: 1.5}}"), "7: rules[0].ids.id.min: must be a whole number"},
		{rule("ids: {id: {min: 10, max: 9}}"), "7: rules[0].ids.id.max: is below min"},
		{rule("ids: {id: {pattern: 'a)|(b'}}"), "7: rules[0].ids.id.pattern: error parsing regexp"},
		{rule("query: SELECT 1"), "7: rules[0].query: cannot stand beside columns"},
		{head, "3: rules[0].columns: missing"},
		{head + "    columns: id, name", "6: rules[0].columns: must be a list"},
		{head + "    columns: [id, ID]", "6: rules[0].columns[1]: ID is listed twice"},
		{head + "    columns: [id, '*']", `6: rules[0].columns[1]: "*" already means every column`},
		{strings.Replace(minimal, "    table: shop\n", "", 1), "3: rules[0].table: missing"},
		{rule("value: {column: city}"), "6: rules[0].columns: does not list value.column"},
		{rule("value: {column: name}\n    many: true"), "8: rules[0].many: cannot stand beside value.column"},
		{rule("value: {column: name, envelope: {data: d}}"), "7: rules[0].value.envelope: cannot stand beside value.column"},
		{rule("value: {envelope: {expires: e}}"), "7: rules[0].value.envelope.data: missing"},
		{rule("value: {envelope: {data: e, expires: e}}"), "7: rules[0].value.envelope.expires: names the same field"},
		{key("levee:{id}"), "4: rules[0].key: keys that start with levee: are Levee's own"},
		{key("{id}"), "4: rules[0].key: must be a single value; quote it"},
		{minimal + `  - {name: shop, key: "b:{id}", table: t, columns: [id]}`, "7: rules[1].name: another rule is named shop"},
		{minimal + `  - {name: b, key: "cache:shop:9{n}", table: t, columns: [id]}`, `7: rules[1].key: overlaps rule shop, as both match "cache:shop:91"`},
		{strings.TrimPrefix(minimal, database), "1: mysql.dsn: missing, and rules need a database"},
		{"rules:\n  name: shop", "1: rules: must be a list"},
		{"rules: [shop]", "1: rules[0]: must hold settings"},

		{"listen: 6380", "1: listen: must be host:port"},
		{"listen: localhost:65536", "1: listen: must be host:port"},
		{"listen: :1\nadmin: :1", "2: admin: is the same address as listen"},
		{"redis:\n  url: hunter2@cache:6379", "2: redis.url: must look like redis://"},
		{"redis:\n  url: redis://:hunter2%@cache", "2: redis.url: must look like redis://"},
		{"redis:\n  url: redis://app:1#hunter2@cache", "2: redis.url: must look like redis://"},
		{"redis:\n  url: redis://app:1/hunter2@cache", "2: redis.url: must look like redis://"},
		{"redis:\n  url: redis://cache?hunter2=1", "2: redis.url: has a path or an option"},
		{"redis:\n  url: redis://:hunter2@cache/2", "2: redis.url: must not choose a database"},
		{"redis: redis://:hunter2@cache", "1: redis: must hold settings"},
		{"mysql:\n  dsn: app:hunter2@db:3306/shop", "2: mysql.dsn: must look like user:password@tcp("},
		{"mysql:\n  dsn: app:hunter2/x@tcp(db)", "2: mysql.dsn: must look like"},
		{"mysql:\n  dsn: mysql://app:hunter2@tcp(db)/shop", "2: mysql.dsn: is a URL"},
		{"mysql:\n  dsn: app:${LEVEE_UNSET}@/shop", "2: mysql.dsn: the environment variable LEVEE_UNSET is not set"},
		{"mysql:\n  dsn: app:${A:-hunter2}@/shop", "2: mysql.dsn: a variable is written ${NAME}"},

		{"mysql:\n  dsn: app:hunter2@/shop?strict=true", "2: mysql.dsn: has the option strict"},
		{"mysql:\n  dsn app:hunter2@/shop: x", "2: mysql: unknown setting"},
		{"mysql: {dsn: /a,hunter2,b@/shop}", "1: mysql: unknown setting"},
		{"mysql:\n  dsn: \"app:hunter2@/shop\n", "2: not valid YAML"},
		{"mysql:\n  dsn: \"app:hunter2\\y@/shop\"\n", "2: not valid YAML (a backslash"},
		{"mysql:\n  dsn: *hunter2", "2: mysql.dsn: a value that starts with * is an alias"},
		{"mysql:\n  dsn: !hunter2 x", "2: mysql.dsn: a value that starts with ! is a YAML tag"},
		{"redis:\n  sentinel:\n    password: >hunter2\n", "3: not valid YAML (a value that starts with | or >"},
		{"mysql:\n  dsn: |hunter2\n", "2: not valid YAML (a value that starts with | or >"},
		{"%YAML hunter2\n---\n", "1: not valid YAML"},
		{"```yaml\nlisten: :1\n```\n", "1: not valid YAML (the lines that start with ``` are Markdown"},
		{"mysql:\n\tdsn: app:hunter2@/shop", "2: not valid YAML"},
		{"redis: &a {<<: *a}", "1: redis: a value that starts with * is an alias"},
		{head + "    query: SELECT 1 FROM t\tWHERE id = :id", "6: a value holds a tab"},
		{head + "    query: \"SELECT\t1\"\n    ttl: 1m", "6: a value holds a tab"},
		{"listen:\u00a0 :1 # here\nadmin: :2", "2: not valid YAML (line 1 has a no-break"},
		{"listen: :1\nadmin\uff1a :2", "2: not valid YAML (line 2 has a no-break or full-width"},
		{"listen: :1\n---\n---\nadmin: :2", "4: a second YAML document"},
		{"listen: :1\n---\nadmin: :2", "3: a second YAML document"},
		{"\xff\xfea\x00:\x00", "1: the file is UTF-16"},
		{"listen: :1\n# caf\xe9", "2: the text is not UTF-8"},
	} {
		_, err := config.Parse("levee.yaml", []byte(test.text))
		if err == nil || !strings.HasPrefix(err.Error(), "levee.yaml:"+test.want) ||
			strings.Contains(err.Error(), "\n") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngot  %v\nwant levee.yaml:%s", test.text, err, test.want)
		}
	}
}

func TestAllMistakesAreReportedInOrder(t *testing.T) {
	_, err := config.Parse("f", []byte("admn: :1\nmysql:\n  timeout: 0\n"))
	const want = "f:1: admn: unknown setting; did you mean admin?\nf:3: mysql.timeout: must be at least 1ms"
	if err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}
