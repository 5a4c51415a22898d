package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// The values in this file imitate those of frameworks. The tests with the clients and java tags run real ones.

const (
	libraryTables = `CREATE TABLE books_book (id INT PRIMARY KEY, title VARCHAR(50) NOT NULL, blurb VARCHAR(50) NOT NULL, state VARCHAR(10) NOT NULL DEFAULT 'in print',
			isbn VARCHAR(20) NOT NULL);
		CREATE TABLE author (id INT PRIMARY KEY, pen_name VARCHAR(30) COLLATE utf8mb4_general_ci NOT NULL UNIQUE, town VARCHAR(30) NOT NULL,
			state VARCHAR(10) NOT NULL DEFAULT 'in print');
		CREATE TABLE review (id INT PRIMARY KEY, book_id INT NOT NULL, verdict VARCHAR(30) NOT NULL, KEY (book_id));
		CREATE TABLE ledger (entry INT, remark VARCHAR(30))`
	libraryRows = `INSERT INTO books_book (id, title, blurb, isbn) VALUES (1, 'Dune Road', 'Sand all over', 'ab-11x'), (2, 'Cold Harbour', 'Ships in ice', 'cd-22x'),
			(3, '龙井茶', 'Leaves of spring', 'ef-33x');
		INSERT INTO author (id, pen_name, town) VALUES (1, 'Ada', 'Marylebone'), (2, 'Bruno', 'Drohobych'), (3, 'Colette', 'Saint-Sauveur');
		INSERT INTO review VALUES (1, 1, 'Too much sand'), (2, 1, 'A fine read'), (3, 2, 'Left me cold');
		INSERT INTO ledger VALUES (1, 'Opening balance')`

	pickledNone = "\x80\x05N."
	railsHeader = "\x00\x11\x01\x3b\xdf\x07\x20\x80\x64\xd9\x41\xff\xff\xff\xff"
)

// bookTexts has the title and the blurb of each book.
var bookTexts = map[int][]string{1: {"Dune Road", "Sand all over"}, 2: {"Cold Harbour", "Ships in ice"}, 3: {"龙井茶", "Leaves of spring"}}

func pickled(texts ...string) string {
	return "\x80\x05\x95\x40\x00\x00\x00\x00\x00\x00\x00]\x94(\x8c\x08in print\x94\x8c" + strings.Join(texts, "\x94\x8c") + "\x94e."
}

func gzipped(texts ...string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(strings.Repeat(strings.Join(texts, " "), 50)))
	_ = w.Close()
	return out.String()
}

// cacheBooks stores each book under a key that has a %d for its ID.
func (a *adopter) cacheBooks(key string, encode func(texts ...string) string) {
	for id, texts := range bookTexts {
		a.cache(fmt.Sprintf(key, id), encode(texts...))
	}
}

func (a *adopter) cache(key, value string) { a.redis.do(command{"SET", key, value, "EX", "590"}) }

func framedBy(start string) func(...string) string {
	return func(texts ...string) string { return start + strings.Join(texts, `";s:9:"`) + `";}` }
}

// ruleFor returns the lines of the rule that has a key.
func ruleFor(t *testing.T, yaml, key string) string {
	t.Helper()
	rules, _, _ := strings.Cut(yaml, "# These keys have no rule")
	for _, rule := range strings.Split(rules, "  - name: ") {
		if strings.Contains(rule, fmt.Sprintf("key: %q\n", key)) {
			return rule
		}
	}
	t.Errorf("no rule has the key %s:\n%s", key, yaml)
	return ""
}

func replyBase64(null string) string {
	return fmt.Sprintf("\n      reply_base64: %q", base64.StdEncoding.EncodeToString([]byte(null)))
}

func TestInitLeavesToTheClientWhatLeveeCannotWrite(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		a := newAdopter(t, libraryTables, libraryRows)
		caches := []struct {
			key    string
			encode func(...string) string
			null   string
			want   string
		}{
			{":1:book:%d", pickled, pickledNone, replyBase64(pickledNone)},
			{":1:book_%d", pickled, pickledNone, replyBase64(pickledNone)},
			{"author:2:book:%d", pickled, pickledNone, replyBase64(pickledNone)},
			{"item::%d", framedBy("\xac\xed\x00\x05sr"), javaNull, replyBase64(javaNull)},
			{"author_database_author_cache_books.%d", framedBy(`a:2:{s:9:"`), "N;", "\n      reply: \"N;\""},
			{"app:books/%d", framedBy(railsHeader + "\x04\x08["), railsHeader + "\x04\x080", replyBase64("\x00\x11\x01\x00\x00\x00\x00\x00\x00\xf0\xbf\xff\xff\xff\xff\x04\x080")},
			{"html:book:%d", framedBy("<h1>"), "<p>Not found</p>", "\n      reply: \"<p>Not found</p>\""},
			{"fast:%d", func(texts ...string) string {
				return fmt.Sprintf(`{"@type":"a.Book","id":1L,"title":%q,"blurb":%q}`, texts[0], texts[1])
			}, "", "\n      reply: \"\""},
		}
		for _, cache := range caches {
			a.cacheBooks(cache.key, cache.encode)
			a.cache(fmt.Sprintf(cache.key, 404), cache.null)
			a.cache(fmt.Sprintf(cache.key, 405), cache.null)
		}
		yaml := a.discover()
		for _, cache := range caches {
			key := strings.Replace(cache.key, "%d", "{id}", 1)
			for _, rule := range []string{ruleFor(t, yaml, key), a.init(a.redis.server.URL(), "books_book", key)} {
				wantPhrases(t, rule, "table: books_book", "fill: client\n", "mode: shadow", "ttl: 10m", cache.want)
				wantPhrases(t, unwrapped(rule), `confirmed: 3 of 3 sampled values hold text of their own rows, from the columns ["title" "blurb"]`)
			}
		}
		wantPhrases(t, unwrapped(ruleFor(t, yaml, "fast:{id}")), "fastjson2")
		if strings.Contains(yaml, "no rule") || strings.Contains(yaml, "Dune") {
			t.Errorf("init left keys out, or printed a value:\n%s", yaml)
		}
		out := a.check(yaml, 0, "3 of 5 sampled keys have a row")
		if n := strings.Count(out, "ok    absent.reply is what"); n != len(caches) || strings.Contains(out, "Levee would") {
			t.Errorf("check accepted %d nulls, or compared values:\n%s", n, out)
		}
	})
}

func TestInitFitsTheKeysOfAClientsValues(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, libraryTables, libraryRows)
	for _, key := range []string{"page:%d:en", "page:%d:pt-BR", "book:%d:p:1", "book:%d:p:2", "solo:book:%d:de", "view:%d:0cc175b9c0f1b6a831c399e269772661"} {
		a.cacheBooks(key, pickled)
	}
	a.cacheBooks("card:%d", func(texts ...string) string {
		return fmt.Sprintf(`{"title":%q,"blurb":%q,"stars":%d}`, texts[0], texts[1], len(texts[1]))
	})
	a.cache("author:ada", pickled("Ada", "Marylebone"))
	a.cache("author:BRUNO", pickled("Bruno", "Drohobych"))
	a.cache("author:nobody", pickledNone)
	a.cache(":1:all_authors", pickled("Ada", "Bruno", "Colette"))
	a.cache("reviews:1", pickled("Too much sand", "A fine read"))
	a.cache("reviews:2", pickled("Left me cold"))
	a.cache("reviews:404", pickledNone)

	yaml := a.discover()
	const locale = `locale: {free: true, pattern: "[a-z]{2}([-_][A-Za-z0-9]{2,4}){0,2}"}`
	wantPhrases(t, ruleFor(t, yaml, "page:{id}:{locale}"), "table: books_book", locale)
	wantPhrases(t, ruleFor(t, yaml, "card:{id}"), "fill: client\n", `No column gives the fields ["stars"]`)
	wantPhrases(t, ruleFor(t, yaml, "solo:book:{id}:{locale}"), locale)
	wantPhrases(t, ruleFor(t, yaml, "book:{id}:p:{number}"), `number: {free: true, pattern: "[0-9]+"}`)
	wantPhrases(t, ruleFor(t, yaml, "author:{pen_name}"), `pen_name: {match: collation, pattern: "[^:/#|]+"}`, replyBase64(pickledNone))
	wantPhrases(t, ruleFor(t, yaml, ":1:all_authors"), "table: author", "fill: client\n")
	wantPhrases(t, unwrapped(ruleFor(t, yaml, "reviews:{book_id}")), "table: review", "a key stands for several rows")
	wantPhrases(t, ruleFor(t, yaml, "reviews:{book_id}"), "# absent:")
	a.check(yaml, 0)

	wantPhrases(t, a.init(a.redis.server.URL(), "books_book", "view:{id}:{digest}"), `digest: {free: true, pattern: "[0-9a-f]{32}"}`)
	a.cache("search:0cc175b9c0f1b6a831c399e269772661", pickled("Dune Road"))
	wantPhrases(t, a.init(a.redis.server.URL(), "books_book", "search:{digest}"), "digest: {free: true", "fill: client\n")
	a.cacheBooks("typo:%d", pickled)
	if out, errs, status := a.run("init", "--redis", a.redis.server.URL(), "--dsn", a.dsn, "--table", "books_book", "--key", "typo:{idd}"); status != 1 || !strings.Contains(errs, "no column idd") {
		t.Errorf("for a misspelt column, init exited with %d: %s%s", status, errs, out)
	}
}

func TestInitWritesNoNullThatIsAGuess(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, libraryTables, libraryRows)
	for _, key := range []string{"none:book:%d", "once:book:%d", "mixed:book:%d"} {
		a.cacheBooks(key, pickled)
	}
	a.cache("once:book:404", pickled("Out of print"))
	a.cache("mixed:book:404", pickledNone)
	a.cache("mixed:book:405", pickled("From the archive"))
	a.cacheBooks("zip:book:%d", gzipped)
	a.cache("zip:book:404", pickledNone)

	yaml := a.discover()
	for key, why := range map[string]string{
		"none:book:{id}":  "No null is cached",
		"once:book:{id}":  "have values of their own",
		"mixed:book:{id}": "have values of their own",
		"zip:book:{id}":   "a guess from names and IDs alone",
	} {
		wantPhrases(t, unwrapped(ruleFor(t, yaml, key)), "fill: client", why)
	}
	if strings.Contains(yaml, "\n    absent:") {
		t.Errorf("init set absent.reply:\n%s", yaml)
	}
}

func TestInitLeavesTheApplicationsOwnDataAlone(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, libraryTables, libraryRows)
	reasons := map[string]string{
		"session:%d":      "The keys look like logins",
		"book:%d:lock":    "The keys look like locks",
		"rate_limit:%d":   "The keys look like counters",
		"cart:%d":         "Table books_book has the rows. The keys look like data that only Redis has",
		"visitor:%d":      "The values look like sessions",
		"book:%d:sold":    "The values are plain numbers",
		"book:%d:notes":   "These tables have rows with the IDs, but the values were not found in them: books_book",
		"book:%d:marks":   "Table books_book comes near, but the values are compressed, and the key says more",
		"greeting:%d":     "Table books_book comes near, but the key does not name it",
		"forever:book:%d": "Table books_book comes near, but the values are compressed and never expire",
	}
	for _, key := range []string{"session:%d", "book:%d:lock", "rate_limit:%d", "cart:%d"} {
		a.cacheBooks(key, pickled)
	}
	a.cacheBooks("visitor:%d", func(texts ...string) string { return pickled(append(texts, "_auth_user_id")...) })
	a.cacheBooks("book:%d:sold", func(texts ...string) string { return fmt.Sprint(len(texts[1])) })
	a.cacheBooks("book:%d:notes", func(texts ...string) string { return pickled(strings.ToUpper(texts[1])) })
	a.cacheBooks("book:%d:marks", gzipped)
	a.cacheBooks("greeting:%d", func(texts ...string) string { return pickled("Enjoy " + texts[0]) })
	for id, texts := range bookTexts {
		a.redis.do(command{"SET", fmt.Sprint("forever:book:", id), gzipped(texts...)})
		a.cache(fmt.Sprintf("device:%d:%032x", id, 0xa1b2c3d4e5*id), pickled(texts...))
	}

	yaml := a.discover()
	wantPhrases(t, yaml, "rules: []")
	for key, reason := range reasons {
		wantPhrases(t, unwrapped(yaml), fmt.Sprintf("%q (3 keys) %s", strings.Replace(key, "%d", "*", 1), reason))
	}
	wantPhrases(t, unwrapped(yaml), `"device:*:*" (3 keys) Table books_book comes near, but a part of the key is no column, and may be a token`)
	if out, errs, status := a.run("init", "--redis", a.redis.server.URL(), "--dsn", a.dsn, "--table", "books_book", "--key", "session:{id}"); status != 1 || !strings.Contains(errs, "look like logins") {
		t.Errorf("for sessions, init exited with %d: %s%s", status, errs, out)
	}
}

func TestInitGivesTheTrueReasonForKeysThatItLeavesOut(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, libraryTables, libraryRows)
	a.cache("isbn:ab-11x", `{"title":"Dune Road"}`)
	a.cache("isbn:cd-22x", `{"title":"Cold Harbour"}`)
	a.cache("ledger:1", `{"remark":"Opening balance"}`)
	a.cacheBooks("padded:book:%05d", pickled)
	a.cacheBooks("far:book:90%d", pickled)
	a.cache("weather:oslo", pickled("brisk"))
	a.cache("wide:1:2:3:4:5:6:7:8:9", "far too wide")
	a.cache("wide:2:3:4:5:6:7:8:9:1", "just as wide")
	a.redis.dial().pipeline(command{"RPUSH", "shelf:book:1", pickled("Dune Road")}, command{"ZADD", "rank:review:1", "0.5", "Too much sand", "0.7", "A fine read"})

	wantPhrases(t, unwrapped(a.discover()),
		`"isbn:*" (2 keys) Column isbn of table books_book has the IDs, but no index starts with it`,
		"Table ledger has a name in common with them, but is a view or has no index",
		`"padded:book:*" (3 keys) The IDs have leading zeros`,
		`"far:book:*" (3 keys) No indexed column of these tables has the IDs: books_book`,
		`"weather:*" (1 key) No indexed column of these tables has the IDs: author. The values are Python pickles`,
		"They vary in 9 places",
		`"shelf:book:*" (1 key) The elements are Python pickles, which Levee cannot write, and fill: client is only for strings`,
		`"rank:review:*" (1 key) No column gives the scores`)
}

func TestCheckNamesWhatARuleThatTheClientFillsNeedsOfItsServers(t *testing.T) {
	t.Parallel()
	const rule = `name: page, key: "page:{id}:{locale}", table: books_book, fill: client, ids: {locale: {free: true}}`
	a := newAdopter(t, libraryTables, libraryRows)
	a.mayReplicate()
	a.check(a.config(rule), 0, "ok    the Redis user may run Levee's scripts", "ok    can be followed")
	a.exec(fmt.Sprintf("REVOKE SELECT ON %[1]s.* FROM %[1]s; GRANT SELECT (id, title, blurb, state, isbn) ON %[1]s.books_book TO %[1]s", a.db.Name))
	a.check(a.config(rule+", columns: [title]"), 0, "warn  changes to rule page may be missed, so all its values are deleted every 3m0s")
	a.exec(fmt.Sprintf("GRANT SELECT ON %[1]s.* TO %[1]s", a.db.Name))
	a.redis.configure(cmd("ACL SETUSER default -zrem"))
	a.check(a.config(rule), 1, "FAIL  the Redis user may not run Levee's commands", "~levee:* ~page:* +zrem")
}

func TestCheckOfARuleThatTheClientFills(t *testing.T) {
	t.Parallel()
	const rule = `name: book, key: "book:{id}", table: books_book, fill: client`
	a := newAdopter(t, libraryTables, libraryRows)
	a.cacheBooks("book:%d", pickled)
	a.check(a.config(`name: book, key: "book:{id}", table: books_book, columns: [title]`), 1, "Python pickles", "fix: set fill: client")
	a.check(a.config(rule), 0, "ok    the application computes the values", "ok    3 of 3 sampled keys have a row", "warn  the user in mysql.dsn may not read the binlog")
	a.check(a.config(rule+`, absent: {reply: ""}`), 0, "warn  the values are Python pickles, and absent.reply is plain text")
	a.check(a.config(`name: entry, key: "entry:{entry}", table: ledger, fill: client, absent: {reply: ""}`), 1, "FAIL  each check for an absent row reads the whole table")

	a.cache("book:404", pickledNone)
	a.check(a.config(rule), 0, "warn  the application caches Python's pickled None", `fix: set absent: {reply_base64: "gAVOLg=="}`)
	a.check(a.config(rule+`, absent: {reply: ""}`), 1, "FAIL  the application caches Python's pickled None")
	a.cache("book:405", pickled("From the archive"))
	a.check(a.config(rule+`, absent: {reply_base64: "gAVOLg=="}`), 0, `warn  IDs with no row have values of their own (1 key, such as "book:405")`)

	a.cacheBooks("session:%d", pickled)
	a.check(a.config(`name: s, key: "session:{id}", table: author, fill: client`), 0, "warn  the keys look like logins")

	const parts = `name: part, key: "part:{id}:{what}", table: books_book, fill: client, ids: {what: {free: true}}`
	a.cacheBooks("part:%d:cover", pickled)
	c := a.redis.dial()
	c.pipeline(cmd("SET part:1:views 7 EX 600"), cmd("SADD part:1:fans ada"))
	a.check(a.config(parts), 0, `warn  some keys look like counters, locks or logins (1 key, such as "part:1:views")`, `warn  keys of type set fit the rule`)
	defer meanwhile(t, func() { c.do(cmd("INCR part:1:views")) })()
	a.check(a.config(parts), 1, `FAIL  values are changed in place (1 key, such as "part:1:views")`)
}

func TestInitFindsTheOtherTablesInAClientsValues(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, `CREATE TABLE press (land CHAR(2), number INT, imprint VARCHAR(30) NOT NULL, PRIMARY KEY (land, number));
		CREATE TABLE shelf (id BINARY(16) PRIMARY KEY, label VARCHAR(30) NOT NULL, state VARCHAR(10) NOT NULL DEFAULT 'in print');
		CREATE TABLE book (id INT PRIMARY KEY, title VARCHAR(50) NOT NULL, blurb VARCHAR(50) NOT NULL, state VARCHAR(10) NOT NULL DEFAULT 'in print',
			land CHAR(2), press INT, shelf_id BINARY(16), sequel_of INT, FOREIGN KEY (land, press) REFERENCES press (land, number),
			FOREIGN KEY (shelf_id) REFERENCES shelf (id), FOREIGN KEY (sequel_of) REFERENCES book (id));
		CREATE TABLE review (id INT PRIMARY KEY, book_id INT NOT NULL, verdict VARCHAR(30) NOT NULL, FOREIGN KEY (book_id) REFERENCES book (id))`,
		`INSERT INTO press VALUES ('de', 1, 'Nordlicht'), ('fr', 1, 'Minuit');
		INSERT INTO shelf (id, label) VALUES (X'00ff112233445566778899aabbccddee', 'Top left');
		INSERT INTO book (id, title, blurb, land, press, shelf_id, sequel_of) VALUES (1, 'Dune Road', 'Sand all over', 'de', 1, X'00ff112233445566778899aabbccddee', NULL),
			(2, 'Cold Harbour', 'Ships in ice', 'de', 1, X'00ff112233445566778899aabbccddee', 1), (3, '龙井茶', 'Leaves of spring', 'fr', 1, NULL, NULL);
		INSERT INTO review VALUES (1, 1, 'Too much sand'), (2, 1, 'A fine read'), (3, 2, 'Left me cold')`)
	extras := map[string]map[int][]string{
		"plain:book:%d":   nil,
		"printed:book:%d": {1: {"Nordlicht"}, 2: {"Nordlicht"}, 3: {"Minuit"}},
		"shelved:book:%d": {1: {"Top left"}, 2: {"Top left"}},
		"rated:book:%d":   {1: {"A fine read"}, 2: {"Left me cold"}},
		"series:book:%d":  {2: {"Dune Road"}},
	}
	for key, extra := range extras {
		for id, texts := range bookTexts {
			a.cache(fmt.Sprintf(key, id), pickled(slices.Concat(texts, extra[id])...))
		}
	}
	a.cache("books:all", pickled("Dune Road", "Cold Harbour", "龙井茶", "Nordlicht", "Minuit"))
	yaml := a.discover()
	for key, want := range map[string]string{
		"plain:book:{id}":   "",
		"printed:book:{id}": "{table: press, keys: \"SELECT id FROM `book` WHERE `land` = :land AND `press` = :number\"}",
		"shelved:book:{id}": "{table: shelf, keys: \"SELECT id FROM `book` WHERE shelf_id = :id\"}",
		"rated:book:{id}":   "{table: review, key: {id: book_id}}",
		"series:book:{id}":  "{table: book, keys: \"SELECT id FROM `book` WHERE `sequel_of` = :id\"}",
		"books:all":         "press",
	} {
		for _, rule := range []string{ruleFor(t, yaml, key), a.init(a.redis.server.URL(), "book", key)} {
			_, entries, _ := strings.Cut(rule, "also_reads:\n      - ")
			if entries, _, _ = strings.Cut(entries, "\n    #"); entries != want {
				t.Errorf("%s also reads %q, want %q:\n%s", key, entries, want, rule)
			}
		}
	}
	wantPhrases(t, unwrapped(ruleFor(t, yaml, "plain:book:{id}")), "Foreign keys lead to press, shelf, book, review, but no text")

	a.mayReplicate()
	levee := launch(t, strings.ReplaceAll(yaml, "mode: shadow", "mode: serve"), a.env...).ready()
	eventually(t, "the binlog is followed", func() bool { return levee.metric("levee_binlog_following") == 1 })
	levee.awaitTrust()
	for _, change := range []struct{ sql, goes, stays string }{
		{"UPDATE press SET imprint = 'Aube' WHERE land = 'fr'", "printed:book:3", "printed:book:1"},
		{"UPDATE press SET imprint = 'Polar' WHERE land = 'de'", "printed:book:1", "plain:book:1"},
		{"UPDATE shelf SET label = 'Cellar'", "shelved:book:2", "shelved:book:3"},
		{"INSERT INTO review VALUES (4, 3, 'Well brewed')", "rated:book:3", "rated:book:2"},
		{"UPDATE book SET title = 'Dune Lane' WHERE id = 1", "series:book:2", "series:book:3"},
	} {
		a.exec(change.sql)
		eventually(t, change.goes+" is deleted", func() bool { return a.redis.do(command{"EXISTS", change.goes}) == ":0\r\n" })
		if a.redis.do(command{"EXISTS", change.stays}) != ":1\r\n" {
			t.Errorf("%s has deleted %s", change.sql, change.stays)
		}
	}
}
