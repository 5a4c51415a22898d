package guard_test

import (
	"errors"
	"testing"
	"time"

	"levee/backend"
	"levee/test/fake"
)

const warm = `warm: "SELECT id FROM shop"`

func TestStaleValueIsServedAndThenReplaced(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop("ttl: 10s, stale: 1m"))
		in.get(key(1))
		s.put(1, "new")
		pass(12 * time.Second)
		want(t, "stale read", in.get(key(1)), row(1, "old"))
		pass(time.Millisecond)
		want(t, "next read", in.get(key(1)), row(1, "new"))
	})
}

func TestKeyThatIsReadNeverExpiresUnderRefreshAhead(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop("ttl: 10s, refresh_ahead: 3s"))
		for range 600 {
			in.get(key(1))
			pass(100 * time.Millisecond)
		}
		want(t, "misses", in.stat("reads_loaded"), "1")
		if looks := in.cache.Count("Due"); looks > 60 {
			t.Errorf("600 hits cost %d looks at the key's age", looks)
		}
	})
}

func TestRefreshKeepsAClientsValueAndOneThatItCannotLoad(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop("ttl: 10s, stale: 1m"))
		in.mget(key(1), key(2))
		in.set(key(1), "the client's")
		pass(12 * time.Second)
		in.get(key(1))
		pass(time.Second)
		s.db.Fail("Load", errAway)
		in.get(key(2))
		pass(time.Second)
		want(t, "client's key", s.cached(key(1)), "the client's")
		want(t, "stale key", s.cached(key(2)), row(2, "old"))
	})
}

func TestMissDoesNotWaitForARefreshThatWaitsForTheBudget(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		s.mysql = "max_conns: 2"
		in := s.start(shop("ttl: 10s, jitter: 0, refresh_ahead: 3s"))
		in.get(key(1))
		scan := s.db.HoldBefore("Scan")
		must(t, in.rule().Rebuild())
		scan.Wait()
		pass(9 * time.Second)
		in.get(key(1))
		pass(time.Second)
		started := time.Now()
		want(t, "miss", in.get(key(1)), row(1, "old"))
		want(t, "its wait", time.Since(started), 0)
	})
}

func TestWarmKeysStayCachedWithoutReadsOrTheirFirstInstance(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		s.shops.SetWarm(backend.ID{"1"}, backend.ID{"2"})
		first, second := s.start(shop("ttl: 10s, "+warm)), s.start(shop("ttl: 10s, "+warm))
		for i := range 60 {
			want(t, "keys", len(s.redis.Keys()), 2)
			if i == 30 {
				first.Close()
			}
			pass(time.Second)
		}
		s.shops.SetWarm(backend.ID{"3"})
		listed, err := second.rule().Warm(t.Context())
		must(t, err)
		want(t, "listed", listed, 1)
		want(t, "new warm key", s.cached(key(3)), row(3, "old"))
		s.db.Fail("Listed", errAway)
		_, err = second.rule().Warm(t.Context())
		wantError(t, err, "the database did not answer")
	})
}

func TestWarmSaysThatAKeyWasNotCached(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		s.shops.SetWarm()
		in := s.start(shop(warm))
		s.shops.SetWarm(backend.ID{"1"}, backend.ID{"2"})
		in.cache.FailNext("Fill", backend.Refusal("OOM"))
		_, err := in.rule().Warm(t.Context())
		wantError(t, err, "not all of the keys could be reached in Redis")

		s.redis.Flush()
		s.shops.FailRow(errors.New("too large"), "1")
		_, err = in.rule().Warm(t.Context())
		wantError(t, err, "not all of the keys could be loaded")
		want(t, "the other key", s.cached(key(2)), row(2, "old"))
	})
}

func TestWarmKeyIsLoadedAgainOnceItsChangedRowIsUnlocked(t *testing.T) {
	runWithLog(t, func(t *testing.T, s *site) {
		s.start(shop(warm))
		tx := s.lockFirstRow("new")
		s.log.Report(fake.RowChange{Table: "shop", ID: backend.ID{"1"}, Existed: true, Exists: true})
		pass(20 * time.Millisecond)
		s.log.Unlogged(tx.Commit)
		pass(time.Second)
		want(t, "cached", s.cached(key(1)), row(1, "new"))
	})
}
