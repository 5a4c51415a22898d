package guard_test

import (
	"strconv"
	"testing"
	"time"

	"levee/guard"
)

const shadow = "mode: shadow"

func TestShadowCountsWhatItWouldHaveDoneAndWritesNothing(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(shadow + ", ids: {id: {max: 100}}, " + warm))
		s.shops.Delete("2")
		for _, id := range []int{1, 2, 9, 101} {
			in.rule().ShadowMiss(key(id))
		}
		pass(time.Second)
		want(t, "loaded", in.stat("shadow_misses_loaded"), "1")
		want(t, "absent", in.stat("shadow_misses_absent"), "1")
		want(t, "rejected", in.stat("shadow_misses_rejected"), "2")
		want(t, "keys", len(s.redis.Keys()), 0)
	})
}

func TestAuditCountsOnlyADifferenceThatLasts(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(shadow))
		s.redis.Set(key(1), `{"name": "old", "id": 1.0}`, 0)
		s.redis.Set(key(2), row(2, "wrong"), 0)
		in.mget(key(1), key(2))
		pass(time.Second)

		s.redis.Set(key(3), row(3, "old"), 0)
		s.put(3, "new")
		in.get(key(3))
		pass(10 * time.Millisecond)
		in.del(key(3))
		pass(time.Second)
		want(t, "same", in.stat("audits_same"), "1")
		want(t, "differs", in.stat("audits_differs"), "1")
	})
}

func TestAuditTakesAQueuedWriteForNoDifference(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(behind))
		s.db.Stall("Apply")
		must(t, in.write(key(1), row(1, "new")))
		pass(5 * time.Second)
		for range 30_000 {
			in.rule().Hit([]byte(key(1)), []byte(row(1, "new")), reader, time.Now())
		}
		pass(time.Second)
		want(t, "audits", in.stat("statements_audit"), "1")
		want(t, "differs", in.stat("audits_differs"), "0")
	})
}

func TestKeyThatIsChangedInPlaceIsReported(t *testing.T) {
	script := func(source string, arguments ...string) guard.Write {
		w := guard.Write{Key: key(4), Command: "eval", Script: [][]byte{[]byte(source)}}
		for _, argument := range arguments {
			w.Script = append(w.Script, []byte(argument))
		}
		return w
	}
	cases := []struct {
		name           string
		write          guard.Write
		leaves, counts string
	}{
		{"DECR", guard.Write{Key: key(4), Command: "decr", Edits: true}, "9", "1"},
		{"DECR of a key without a row", guard.Write{Key: key(5), Command: "decr", Edits: true}, "9", "0"},
		{"a script that decrements", script(`redis.call('decr', KEYS[1])`), "9", "1"},
		{"a script that counts by itself", script(`redis.call('set', KEYS[1], n - 1)`), "9", "1"},
		{"a script that stores its argument", script(`redis.call('set', KEYS[1], ARGV[1])`, "9"), "9", "0"},
		{"a script that stores a literal", script(`redis.call('set', KEYS[1], '9')`), "9", "0"},
		{"a script that changes nothing", script(`return 1`), "10", "0"},
	}
	for _, c := range cases {
		run(t, func(t *testing.T, s *site) {
			s.shops.Put("10", "4")
			in := s.start(shop(""))
			in.get(key(4))
			in.void(c.write)
			s.redis.Set(c.write.Key, c.leaves, 0)
			pass(time.Second)
			want(t, c.name, in.stat("changed_in_place"), c.counts)
		})
	}
}

func TestShadowNoticesChangesInPlaceThatNoCommandShows(t *testing.T) {
	cases := []struct {
		name string
		// step runs ten times a second, with a falling number.
		step     func(s *site, n string)
		warnings int
	}{
		{"a counter", func(s *site, n string) { s.redis.Set(key(4), n, 0) }, 1},
		{"a counter without a row", func(s *site, n string) { s.redis.Set(key(5), n, 0) }, 0},
		{"a value that stays", func(s *site, _ string) { s.redis.Set(key(4), "7", 0) }, 0},
		{"a value that is replaced, and stale", func(s *site, n string) { s.redis.Set(key(4), n, time.Minute) }, 0},
		{"a value that follows its row", func(s *site, n string) {
			behind := s.stored(4)
			s.shops.Put(n, "4")
			s.redis.Set(key(4), behind, 0)
		}, 0},
	}
	for _, c := range cases {
		run(t, func(t *testing.T, s *site) {
			s.shops.Put("1000", "4")
			in := s.start(shop(shadow))
			for n := 999; n > 800; n-- {
				c.step(s, strconv.Itoa(n))
				pass(100 * time.Millisecond)
			}
			want(t, c.name, in.logged("in place"), c.warnings)
		})
	}
}

func TestClientsThatAskTheDatabaseThemselvesAreReported(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(""))
		for _, key := range keys(100, 25) {
			in.get(key)
			in.set(key, "")
		}
		want(t, "warnings", in.logged("set absent.reply"), 1)
	})
}

func TestHottestKeyComesFirstAndFades(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		r := s.start(shop("")).rule()
		for id := range 20_000 {
			r.Hit([]byte(key(1)), nil, reader, time.Now())
			r.Hit([]byte(key(id)), nil, reader, time.Now())
		}
		want(t, "hottest", r.HotKeys()[0].Key, key(1))
		pass(5 * time.Minute)
		want(t, "hot keys later", len(r.HotKeys()), 0)
	})
}

func TestExplainSaysHowAKeyStandsAndChangesNothing(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop("ttl: 100s, ids: {id: {max: 100}}"))
		in.mget(key(1), key(2))
		s.put(2, "new")
		pass(20 * time.Second)
		explain := func(id int, names ...string) (text string) {
			facts, err := in.rule().Explain(t.Context(), key(id))
			must(t, err)
			for _, name := range names {
				text += factIn(facts, name) + ";"
			}
			return text
		}
		want(t, "right key", explain(1, "id", "index", "cache", "database", "lease"), "id=1;maybe;cached;same;none;")
		want(t, "wrong key", explain(2, "database", "differences"), "differs;name;")
		want(t, "missing key", explain(3, "cache", "age", "database"), "missing;none;uncached;")
		want(t, "bogus ID", explain(9, "index", "database"), "no;absent;")
		want(t, "invalid ID", explain(101, "index", "sql"), "invalid;;")
		want(t, "keys", len(s.redis.Keys()), 2)
	})
}
