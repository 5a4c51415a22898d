package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"levee/backend"
	"levee/config"
	"levee/test/testserver"
)

const publishShops = "ALTER ROLE $role REPLICATION; CREATE PUBLICATION levee FOR TABLE shop"

// A reader reads the stream of one rule.
type reader struct {
	backend.Stream
	f       *fixture
	reached backend.Position
}

func (f *fixture) tryFollow(from backend.Position, rule string) (backend.Stream, error) {
	return f.db.Follow(f.Context(), unlimited, []config.Rule{f.rule(rule)}, from)
}

// follow tries again, since a new slot waits for the open transactions of other tests.
func (f *fixture) follow(from backend.Position, rule string) *reader {
	f.Helper()
	var stream backend.Stream
	f.eventually("the stream opens", func() bool {
		var err error
		if stream, err = f.tryFollow(from, rule); err == nil || !strings.Contains(err.Error(), "new replication slot has to wait") {
			f.must(err)
		}
		return err == nil
	})
	f.Cleanup(stream.Close)
	return &reader{stream, f, stream.Start()}
}

func (f *fixture) wantNoFeed(rule, fix string) (wholeFix string) {
	f.Helper()
	_, err := f.tryFollow(nil, rule)
	refusal, ok := errors.AsType[*backend.FeedError](err)
	if !ok || !strings.Contains(refusal.Fix, fix) {
		f.Fatalf("got %v, want a FeedError whose fix has %q", err, fix)
	}
	return refusal.Fix
}

// catchUp reads as far as a barrier would wait. It describes the changes, sorted: "+1" for an ID that has a new row, "1" for any other, and "unmapped".
func (r *reader) catchUp() (changes []string) {
	r.f.Helper()
	end, err := r.f.db.End(r.f.Context(), unlimited)
	for r.f.must(err); r.reached.Before(end); {
		select {
		case event, isOpen := <-r.Events():
			if !isOpen {
				r.f.Fatalf("the stream has ended: %v", r.Err())
			}
			r.reached = event.Reached
			for _, change := range event.Changes {
				changes = append(changes, r.describe(change)...)
			}
		case <-time.After(time.Minute):
			r.f.Fatalf("the stream is stuck at %v, before %v", r.reached.Attrs(), end.Attrs())
		}
	}
	slices.Sort(changes)
	return slices.Compact(changes)
}

func (r *reader) describe(change backend.Change) (described []string) {
	if change.Unmapped != "" {
		described = append(described, "unmapped")
	}
	for _, lookup := range change.Lookups {
		ids, err := lookup(r.f.Context(), unlimited)
		r.f.must(err)
		change.IDs = append(change.IDs, ids...)
	}
	for _, id := range change.IDs {
		sign := ""
		if slices.ContainsFunc(change.Present, func(present backend.ID) bool { return slices.Equal(present, id) }) {
			sign = "+"
		}
		described = append(described, sign+strings.Join(id, "|"))
	}
	return described
}

func (r *reader) after(statements string, want ...string) {
	r.f.Helper()
	r.f.exec(statements)
	r.f.want(r.catchUp(), want...)
}

func (f *fixture) coverage(rule string) backend.Coverage {
	f.Helper()
	coverage, err := f.db.Coverage(f.Context(), unlimited, f.rule(rule))
	f.must(err)
	return coverage
}

// runAdvice runs the SQL in a fix, which starts after "run ".
func (f *fixture) runAdvice(fix string) {
	f.Helper()
	_, advice, _ := strings.Cut(fix, "run ")
	advice, _, _ = strings.Cut(advice, ", which")
	for statement := range strings.SplitSeq(advice, "; ") {
		if verb, _, _ := strings.Cut(statement, " "); verb == strings.ToUpper(verb) && verb != "" {
			f.exec(statement)
		}
	}
}

func TestAdviceSetsUpTheFeedAndBreaksNoUpdate(t *testing.T) {
	f := newFixture(t, shops, `CREATE TABLE note (shop int); CREATE TABLE late (id int PRIMARY KEY DEFERRABLE);
		CREATE TABLE sale (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE sale_low PARTITION OF sale FOR VALUES FROM (0) TO (10);
		CREATE TABLE heir () INHERITS (shop); INSERT INTO note VALUES (1); INSERT INTO late VALUES (1); INSERT INTO heir VALUES (9, 'nine')`)
	const rule = shopRule + ", also_reads: [note, late, sale]"
	f.runAdvice(f.wantNoFeed(rule, "ALTER ROLE"))
	f.runAdvice(f.wantNoFeed(rule, `CREATE PUBLICATION "levee" FOR TABLE ONLY shop, sale; first give heir`))
	missed := f.coverage(rule).MissedChanges
	for _, reason := range missed {
		f.runAdvice(reason.Fix)
	}
	if len(missed) != 3 {
		t.Errorf("got %v, want the three tables without an identity", missed)
	}
	f.exec("UPDATE note SET shop = 2; UPDATE late SET id = 2; UPDATE shop SET town = 2")

	f.exec("ALTER TABLE note ADD PRIMARY KEY (shop); ALTER TABLE late REPLICA IDENTITY FULL; DROP TABLE heir")
	for _, reason := range f.coverage(rule).MissedChanges {
		f.runAdvice(reason.Fix)
	}
	f.must(f.coverage(rule).Err())
}

func TestCoverageNamesWhatTheLogCannotShow(t *testing.T) {
	const hidden = "CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql STABLE AS 'SELECT 2 * $1'; CREATE VIEW v AS SELECT id, twice(id) AS name FROM shop"
	const viewRule = `key: "t:{id}", table: v, value: {column: name}`
	for phrase, c := range map[string]struct{ setup, rule string }{
		"some kinds of change": {"ALTER PUBLICATION levee SET (publish = 'insert, update, delete')", shopRule},
		"some rows":            {"ALTER PUBLICATION levee SET TABLE shop WHERE (id > 1)", shopRule},
		"or columns":           {"ALTER PUBLICATION levee SET TABLE shop (id, name)", shopRule},
		"not in the":           {"CREATE TABLE v AS SELECT * FROM shop; ALTER TABLE v ADD PRIMARY KEY (id)", viewRule},
		"unlogged":             {"CREATE UNLOGGED TABLE v (id int PRIMARY KEY, name text)", viewRule},
		"materialized":         {"CREATE MATERIALIZED VIEW v AS SELECT * FROM shop; CREATE UNIQUE INDEX ON v (id)", viewRule},
		"stored function":      {hidden, viewRule},
		"write its SQL":        {hidden, shopRule + `, where: "twice(id) > 0"`},
		"it calls a":           {"CREATE FUNCTION bonus(shop) RETURNS int LANGUAGE sql STABLE AS 'SELECT 1'", `key: "t:{id}", table: shop, query: "SELECT s.bonus FROM shop s WHERE id = :id"`},
		"which tables":         {hidden + "; CREATE OPERATOR +# (FUNCTION = twice, RIGHTARG = int)", shopRule + `, where: "+# id > 0"`},
		"rule reads":           {hidden + "; CREATE OPERATOR +# (FUNCTION = twice, RIGHTARG = int); CREATE OR REPLACE VIEW v AS SELECT id, +# id AS name FROM shop", viewRule},
		"does not fit":         {"", viewRule},
		"TRUNCATE of a partition": {`CREATE TABLE v (id int PRIMARY KEY, name text) PARTITION BY LIST (id); CREATE TABLE v0 PARTITION OF v DEFAULT;
			ALTER PUBLICATION levee ADD TABLE v; ALTER PUBLICATION levee SET (publish_via_partition_root)`, viewRule},
	} {
		t.Run(phrase, func(t *testing.T) {
			coverage := newFixture(t, shops, publishShops, c.setup).coverage(c.rule)
			if len(coverage.MissedChanges) != 1 || !strings.Contains(coverage.Err().Error(), phrase) || coverage.HasInserts {
				t.Errorf("got %v", coverage.Err())
			}
		})
	}
}

func TestRowThatLeavesACollectionIsTracedOrElseSwept(t *testing.T) {
	f := newFixture(t, shops, publishShops)
	const rule = `key: "t:{town}", table: shop, columns: [id], many: true`
	r := f.follow(nil, rule)
	r.after("INSERT INTO shop VALUES (3, 'three', 5)", "+5")
	r.after("UPDATE shop SET town = 6 WHERE id = 3", "+6", "unmapped")
	r.after("DELETE FROM shop WHERE id = 3", "unmapped")
	f.runAdvice(r.Coverage(0).Sweeps[0].Fix)
	r.after("UPDATE shop SET town = 7 WHERE id = 1", "+7", "1")
	r.after("UPDATE shop SET name = 'uno' WHERE id = 1", "7")
	f.exec("ALTER TABLE shop REPLICA IDENTITY FULL")
	r.after("DELETE FROM shop WHERE id = 1", "7")
	if sweeps := f.coverage(rule).Sweeps; sweeps != nil {
		t.Errorf("got %v", sweeps)
	}
}

func TestFeedMapsPartitionsCascadesJoinsAndLongValues(t *testing.T) {
	f := newFixture(t, `CREATE TABLE town (id int PRIMARY KEY, name text); INSERT INTO town VALUES (1), (2); CREATE TABLE tax (id int PRIMARY KEY);
		CREATE TABLE shop (id int PRIMARY KEY, name text, town int REFERENCES town ON DELETE CASCADE) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF shop FOR VALUES FROM (0) TO (10); CREATE TABLE high (town int, name text, id int NOT NULL); ALTER TABLE shop ATTACH PARTITION high DEFAULT;
		CREATE VIEW taxes AS SELECT count(*) AS n FROM tax;
		ALTER ROLE $role REPLICATION; CREATE PUBLICATION levee FOR TABLE shop, town, tax`)
	r := f.follow(nil, `key: "t:{id}", table: shop, query: "SELECT s.name, t.name AS town FROM shop s JOIN town t ON t.id = s.town WHERE s.id = :id",
		also_reads: [{table: town, keys: "SELECT id FROM shop WHERE town = :id"}]`)
	f.must(r.Coverage(0).Err())
	r.after("INSERT INTO shop VALUES (1, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 999) n), 1), (20, '', 2)", "+1", "+20")
	r.after("UPDATE low SET town = 2", "1")
	r.after("UPDATE shop SET id = 11 WHERE id = 1", "+11", "1")
	r.after("UPDATE town SET name = 'Bath'", "11", "20")
	r.after("DELETE FROM town", "11", "20")
	r.after("INSERT INTO tax VALUES (1)")

	f.follow(nil, `key: "t:{id}", table: shop, query: "SELECT n FROM shop, taxes WHERE id = :id"`).after("INSERT INTO tax VALUES (2)", "unmapped")
	f.follow(nil, `key: "t:{id}", table: shop, query: "SELECT id FROM shop WHERE id > :id LIMIT 1"`).after("INSERT INTO shop VALUES (5)", "+5", "unmapped")
}

func TestLargeTransactionComesInBoundedEvents(t *testing.T) {
	f := newFixture(t, shops, publishShops)
	r := f.follow(nil, shopRule)
	f.exec("INSERT INTO shop SELECT n, '' FROM generate_series(10, 5009) n")
	for rows := 0; rows < 5000; {
		event := <-r.Events()
		for _, change := range event.Changes {
			rows += len(change.Present)
			if len(change.IDs) > 512 || (event.Resumable && rows < 5000) {
				t.Fatalf("an event has %d IDs, and %d came so far: %+v", len(change.IDs), rows, event.Resumable)
			}
		}
	}
}

// The WAL writer would flush it in ten seconds, and so no sooner than the test has failed.
func TestEndPassesAnAsynchronousCommit(t *testing.T) {
	t.Parallel()
	f := newFixtureOn(t, testserver.NewPostgres(t, "synchronous_commit=off", "wal_writer_delay=10s"), shops, publishShops)
	r := f.follow(nil, shopRule)
	for id := 10; id < 30; id++ {
		r.after(fmt.Sprintf("INSERT INTO shop VALUES (%d, '')", id), fmt.Sprint("+", id))
	}
	r.after("SELECT pg_switch_wal(), txid_current()")
}

func TestChangeIsHeldUntilItIsVisibleAndLeveeReleasesNoCommit(t *testing.T) {
	t.Parallel()
	f := newFixtureOn(t, testserver.NewPostgres(t), shops, publishShops)
	r := f.follow(nil, shopRule)
	setStandbys := func(names string) {
		f.exec("ALTER SYSTEM SET synchronous_standby_names = '" + names + "'")
		f.exec("SELECT pg_reload_conf()")
	}
	// The stream goes on until its next Recheck.
	setStandbys("*")
	f.eventually("the server wants a standby", func() bool {
		return f.schema.Number(t, "SELECT count(*) FROM pg_stat_replication WHERE current_setting('synchronous_standby_names') = '*'") == 1
	})
	time.Sleep(200 * time.Millisecond) // the checkpointer has to see it too
	committed := make(chan error, 1)
	go func() {
		_, err := f.schema.Admin.Exec("UPDATE shop SET name = 'new' WHERE id = 1")
		committed <- err
	}()
	f.eventually("the commit waits", func() bool {
		return f.schema.Number(t, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == 1
	})
	for waited := time.After(1500 * time.Millisecond); waited != nil; {
		select {
		case event := <-r.Events():
			if event.Changes != nil {
				t.Fatalf("broken promise: the stream has reported %+v before it is visible", event.Changes)
			}
			r.reached = event.Reached
		case err := <-committed:
			t.Fatalf("the commit was released: %v", err)
		case <-waited:
			waited = nil
		}
	}
	f.want(f.load(f.bind(shopRule), "1"), "uncacheable one")
	f.through(f.schema.DSN(), "").wantNoFeed(shopRule, "real standbys")

	setStandbys("")
	f.must(<-committed)
	f.want(r.catchUp(), "1")
	setStandbys("levee")
	f.eventually("the stream is outdated", func() bool {
		_, err := r.Recheck(t.Context(), unlimited)
		return errors.Is(err, backend.ErrOutdated)
	})
}

func TestDDLFailsTheNextBarrierAndChangesWhatIsWatched(t *testing.T) {
	f := newFixture(t, userTypes, shops, publishShops, `CREATE TYPE inner_mood AS ENUM ('a'); CREATE DOMAIN moods AS inner_mood[]; CREATE TYPE pair AS (m moods);
		CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 2 * $1'; ALTER TABLE shop ADD m mood, ADD p pair; CREATE VIEW v AS SELECT * FROM shop;
		CREATE TABLE sale (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE part PARTITION OF sale DEFAULT; ALTER PUBLICATION levee ADD TABLE sale`)
	const rule = `key: "t:{id}", table: v, value: {column: name}, where: "twice(id) > 0", also_reads: [sale], consistency: strong`
	r := f.follow(nil, rule)
	for _, harmless := range []string{"VACUUM FULL shop", "ANALYZE", "CREATE INDEX ON shop (town)", "CREATE TABLE other (id int PRIMARY KEY)", "ALTER PUBLICATION levee ADD TABLE other"} {
		r.after(harmless)
	}
	for _, ddl := range []string{
		"ALTER TABLE sale ADD flag bool DEFAULT true",
		"ALTER TABLE sale ALTER flag TYPE bool USING false",
		"ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
		"CREATE OR REPLACE VIEW v AS SELECT * FROM shop WHERE id > 1",
		"ALTER TABLE sale DETACH PARTITION part; ALTER TABLE sale ATTACH PARTITION part DEFAULT",
		"ALTER TABLE part SET UNLOGGED; ALTER TABLE part SET LOGGED",
		"TRUNCATE part",
		"ALTER TYPE inner_mood RENAME VALUE 'a' TO 'b'",
		"ALTER TYPE pair ADD ATTRIBUTE more int",
		"CREATE OR REPLACE FUNCTION twice(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 3 * $1'",
		"CREATE TABLE part1 PARTITION OF sale FOR VALUES IN (1)",
		"ALTER PUBLICATION levee DROP TABLE shop; ALTER PUBLICATION levee ADD TABLE shop",
		"ALTER TABLE sale RENAME TO old_sale; ALTER TABLE other RENAME TO sale",
		"ALTER TABLE shop RENAME town TO city",
		"ALTER TABLE shop ENABLE ROW LEVEL SECURITY",
		"DROP TABLE sale",
	} {
		r.catchUp()
		f.exec(ddl)
		_, endErr := f.db.End(t.Context(), unlimited)
		_, recheckErr := r.Recheck(t.Context(), unlimited)
		if !errors.Is(endErr, backend.ErrOutdated) || !errors.Is(recheckErr, backend.ErrOutdated) {
			t.Fatalf("%s: End gave %v, and Recheck %v", ddl, endErr, recheckErr)
		}
		r.Close()
		before := r.Coverage(0).Watched
		if r = f.follow(r.reached, rule); r.Coverage(0).Watched == before {
			t.Errorf("%s has not changed what is watched", ddl)
		}
	}
	f.exec("CREATE TABLE sale (id int PRIMARY KEY)")
	if _, err := r.Recheck(t.Context(), unlimited); !errors.Is(err, backend.ErrOutdated) {
		t.Errorf("once the rule fits again, Recheck gave %v", err)
	}
}

func TestDDLJustBeforeAReloadIsAGap(t *testing.T) {
	f := newFixture(t, shops, publishShops)
	r := f.follow(nil, shopRule)
	f.exec("ALTER TABLE shop ALTER id TYPE int USING id + 10")
	r.Close()
	if _, err := f.tryFollow(r.reached, shopRule); !errors.Is(err, backend.ErrGap) {
		t.Errorf("got %v, want ErrGap", err)
	}
}

func (f *fixture) slots() int {
	return f.schema.Number(f.T, "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()")
}

func TestInstanceJoinsAndRewindsByAPeersSlotAndLeavesNone(t *testing.T) {
	t.Parallel()
	f := newFixtureOn(t, testserver.NewPostgres(t, "max_replication_slots=4"), shops, publishShops, "CREATE TABLE other (id int)")
	first := f.follow(nil, shopRule)
	saved := first.reached
	first.after("DELETE FROM shop WHERE id = 1", "1")

	// This would hold up a new slot.
	f.begin("INSERT INTO other VALUES (1)")
	peer := f.through(f.schema.DSN(), "")
	second := peer.follow(nil, shopRule)
	second.after("DELETE FROM shop WHERE id = 2", "2")
	f.through(f.schema.DSN(), "").wantNoFeed(shopRule, "raise max_replication_slots")
	second.Close()
	peer.want(peer.follow(saved, shopRule).catchUp(), "1", "2")

	f.db.Close()
	peer.db.Close()
	f.eventually("the slots are gone", func() bool { return f.slots() == 0 })
	if _, err := f.through(f.schema.DSN(), "").tryFollow(saved, shopRule); !errors.Is(err, backend.ErrGap) {
		t.Errorf("got %v, want ErrGap", err)
	}
}

func (r *reader) wantOutdated() {
	r.f.Helper()
	if _, err := r.Recheck(r.f.Context(), unlimited); !errors.Is(err, backend.ErrOutdated) {
		r.f.Fatalf("Recheck gave %v, want ErrOutdated", err)
	}
	r.Close()
}

func TestOpenWriterOrLockCostsOnlyItsOwnTablesRule(t *testing.T) {
	f := newFixture(t, shops, publishShops, "CREATE TABLE job (id int PRIMARY KEY); CREATE TABLE unread (id int PRIMARY KEY); ALTER PUBLICATION levee ADD TABLE unread")
	rules := []config.Rule{f.rule(shopRule), f.rule(`key: "job:{id}", table: job, columns: [id]`)}
	rules[1].Name = "job"
	r := f.follow(nil, shopRule)
	reopen := func(wantOfJob string) {
		t.Helper()
		stream, err := f.db.Follow(t.Context(), unlimited, rules, r.reached)
		f.must(err)
		t.Cleanup(stream.Close)
		r = &reader{stream, f, stream.Start()}
		f.must(r.Coverage(0).Err())
		if got := fmt.Sprint(r.Coverage(1).Err()); !strings.Contains(got, wantOfJob) {
			t.Fatalf("got %q, want %q", got, wantOfJob)
		}
	}
	r.Close()
	tx := f.begin("INSERT INTO job VALUES (1); LOCK unread")
	f.exec("ALTER PUBLICATION levee ADD TABLE job")
	reopen("before Levee watched it")
	r.after("DELETE FROM shop WHERE id = 1", "1")
	f.must(tx.Commit())
	r.wantOutdated()
	reopen("<nil>")

	tx = f.begin("INSERT INTO job VALUES (2)")
	f.exec("ALTER TABLE shop ADD flag bool")
	r.wantOutdated()
	reopen("<nil>")

	_, err := tx.Exec("LOCK job")
	f.must(err)
	r.Close()
	reopen("DDL holds its table")
	f.must(tx.Commit())
	r.wantOutdated()
}

func TestRuleMovesToATableThatShadowsItsOwn(t *testing.T) {
	f := newFixture(t, shops, publishShops, "CREATE SCHEMA app; ALTER ROLE $role SET search_path = app, public")
	src, r := f.bind(shopRule), f.follow(nil, shopRule)
	r.catchUp()
	f.exec("CREATE TABLE app.shop (LIKE public.shop INCLUDING ALL); INSERT INTO app.shop VALUES (1, 'shadow')")
	if _, err := f.db.End(t.Context(), unlimited); !errors.Is(err, backend.ErrOutdated) {
		t.Errorf("got %v, want ErrOutdated", err)
	}
	f.want(f.load(src, "1"), "shadow")
}

func TestAdviceOnIdentitiesSuitsAllRulesAndBreaksNoUpdate(t *testing.T) {
	f := newFixture(t, shops, publishShops, `CREATE TABLE derived (id int PRIMARY KEY, twice int NOT NULL GENERATED ALWAYS AS (2 * id) STORED);
		CREATE TABLE listed (id int PRIMARY KEY, town int NOT NULL); CREATE PUBLICATION theirs FOR TABLE listed (id); ALTER PUBLICATION levee ADD TABLE derived, listed;
		CREATE TABLE odd (n int, id int GENERATED ALWAYS AS (n) STORED PRIMARY KEY);
		INSERT INTO derived VALUES (1); INSERT INTO listed VALUES (1, 1); INSERT INTO odd VALUES (1)`)
	var rules []config.Rule
	for _, keys := range []string{`"a:{town}", table: shop`, `"b:{name}", table: shop`, `"c:{twice}", table: derived`, `"d:{town}", table: listed`, `"e:{id}", table: odd`} {
		rules = append(rules, f.rule("columns: [id], many: true, key: "+keys))
	}
	advice := func() (fixes []string) {
		plan, err := f.db.planWatches(t.Context(), unlimited, rules)
		f.must(err)
		for _, coverage := range plan.coverage {
			for _, problem := range slices.Concat(coverage.Sweeps, coverage.MissedChanges) {
				fixes = append(fixes, problem.Fix)
			}
		}
		return slices.Compact(fixes)
	}
	for _, fix := range advice() {
		f.runAdvice(fix)
	}
	f.exec("UPDATE shop SET town = 2; UPDATE derived SET id = 2; UPDATE listed SET town = 2; UPDATE odd SET n = 2")
	if left := advice(); len(left) != 2 || strings.Contains(fmt.Sprint(left), "run ") {
		t.Errorf("got %q, want two fixes without SQL", left)
	}
}

func TestManyPartitionsAreEstimatedAndWatched(t *testing.T) {
	f := newFixture(t, `CREATE TABLE shop (id int PRIMARY KEY, name text) PARTITION BY LIST (id);
		DO $$ BEGIN FOR n IN 1..300 LOOP EXECUTE format('CREATE TABLE p%s PARTITION OF shop FOR VALUES IN (%1$s)', n); END LOOP; END $$;
		INSERT INTO shop SELECT generate_series(1, 300); ANALYZE shop`, publishShops)
	if n, err := f.bind(shopRule).Estimate(t.Context(), unlimited); n != 300 || err != nil {
		t.Errorf("got %d, %v", n, err)
	}
	f.follow(nil, shopRule).after("DELETE FROM p299", "299")
}

func TestRecoveryFromASessionsCrashIsAnotherLog(t *testing.T) {
	t.Parallel()
	f := newFixtureOn(t, testserver.NewPostgres(t))
	before, err := f.db.End(t.Context(), unlimited)
	f.must(err)
	f.must(syscall.Kill(f.schema.Number(t, "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'"), syscall.SIGKILL))
	f.eventually("the server has another name", func() bool {
		after, err := f.db.End(t.Context(), unlimited)
		return err == nil && !after.SameLog(before)
	})
}

func TestMissingRightsToTheCatalogAreNamed(t *testing.T) {
	f := newFixture(t, shops, publishShops, "REVOKE SELECT ON pg_locks FROM PUBLIC")
	report, err := f.db.Preflight(t.Context(), unlimited)
	f.must(err)
	f.runAdvice(report.Err().Error())
	f.must(f.coverage(shopRule).Err())
	f.exec("UPDATE pg_proc SET proacl = ARRAY['admin=X/admin'::aclitem] WHERE proname = 'pg_logical_emit_message'")
	f.wantNoFeed(shopRule, "grant EXECUTE")
	f.exec("REVOKE SELECT ON pg_replication_slots FROM PUBLIC")
	f.wantNoFeed(shopRule, "grant that")
}

func TestServerWithoutLogicalDecodingSaysHowToGetIt(t *testing.T) {
	t.Parallel()
	newFixtureOn(t, testserver.NewPostgres(t, "wal_level=replica"), shops).wantNoFeed(shopRule, "wal_level = logical")
}
