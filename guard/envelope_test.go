package guard_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/test/fake"
)

const enveloped = "ttl: 10s, jitter: 0, value: {envelope: {data: data, expires: expireTime}}, "

// envelope wraps data that goes stale after left, as Levee and the application both do.
func envelope(data string, left time.Duration) string {
	return fmt.Sprintf(`{"data":%s,"expireTime":%d}`, data, time.Now().Add(left).UnixMilli())
}

func TestApplicationsExpiredValueIsServedOnceAndThenRefreshed(t *testing.T) {
	for _, stale := range []string{"stale: 1m", "stale: forever"} {
		run(t, func(t *testing.T, s *site) {
			in := s.start(shop(enveloped + stale))
			old := envelope(row(1, "older"), -time.Hour)
			s.redis.Set(key(1), old, 0)
			s.redis.Set(key(2), envelope(row(2, "older"), -time.Hour), time.Hour)
			s.redis.Set(key(3), `{"expireTime":"1","data":{"id":3}}`, 0)
			s.redis.Set(key(4), envelope(row(4, "deleted"), -time.Hour), 0)
			want(t, "stale read", in.mget(keys(1, 4)...)[0], old)
			pass(0)
			for id := 1; id <= 3; id++ {
				want(t, "next read", in.get(key(id)), envelope(row(id, "old"), 10*time.Second))
			}
			want(t, "key without a row", s.cached(key(4)), absent)
		})
	}
}

func TestApplicationsValueIsRefreshedWhenItsTimeComesAndSeldomLookedAt(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(enveloped + "stale: forever"))
		theirs, reads := envelope(row(1, "theirs"), 25*time.Second), in.cache.Count("Values")
		s.redis.Set(key(1), theirs, 0)
		for range 251 {
			want(t, "read", in.get(key(1)), theirs)
			pass(100 * time.Millisecond)
		}
		want(t, "refreshed", strings.Contains(s.cached(key(1)), row(1, "old")), true)
		// The refresher looks four times. An audit, which is picked at random, may look once in five seconds.
		if looks := in.cache.Count("Values") - reads; looks < 4 || looks > 4+5 {
			t.Errorf("looked at the value %d times", looks)
		}
	})
}

func TestValueThatIsNoExpiredRowIsLeftAlone(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		s.db.CreateTable("user", fake.Schema{Keys: []backend.KeyColumn{fake.TextKey("name")}, Fields: []string{"city"}})
		in := s.start(shop(enveloped+"stale: forever"), rule("user", "user:{name}", "user", enveloped+"stale: forever"),
			rule("ahead", "ahead:{id}", "shop", enveloped+"refresh_ahead: 1s"),
			rule("shadow", "shadow:{id}", "shop", enveloped+"stale: forever, mode: shadow"))
		for key, value := range map[string]string{
			"shop:1":          `{"data":{"id":1,"name":"mine"}}`,
			"shop:2":          `{"data":{"id":2,"name":"mine"},"expireTime":null}`,
			"shop:3":          `{"data":{"id":3,"name":"mine"},"expireTime":"1999-01-01T00:00:00"}`,
			"shop:4":          "not JSON",
			"user:session:f0": envelope(`{"name":"ann","city":"Oslo"}`, -time.Hour),
			"ahead:1":         envelope(row(1, "mine"), -time.Hour),
			"shadow:1":        envelope(row(1, "mine"), -time.Hour),
		} {
			s.redis.Set(key, value, 0)
			in.get(key)
			pass(time.Second)
			want(t, key, s.cached(key), value)
		}
	})
}

func TestRefreshOfAnApplicationsValueOvertakesNoWrite(t *testing.T) {
	for _, step := range []string{"Adopt", "Fill"} {
		for name, write := range map[string]func(in *instance, value string){
			"SET":            func(in *instance, value string) { in.set(key(1), value) },
			"SET past Levee": func(in *instance, value string) { in.site.redis.Set(key(1), value, 0) },
		} {
			run(t, func(t *testing.T, s *site) {
				in := s.start(shop(enveloped + "stale: forever"))
				s.redis.Set(key(1), envelope(row(1, "older"), -time.Hour), 0)
				held := in.cache.HoldBefore(step)
				in.get(key(1))
				held.Wait()
				newer := envelope(row(1, "new"), time.Hour)
				write(in, newer)
				held.Release()
				pass(time.Second)
				want(t, name+" before "+step, s.cached(key(1)), newer)
			})
		}
	}
}

func TestApplicationsValueIsRefreshedAfterAFailure(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(enveloped + "stale: forever"))
		old := envelope(row(1, "older"), -time.Hour)
		s.redis.Set(key(1), old, 0)
		for _, step := range []struct {
			calls  *fake.Calls
			method string
		}{{in.cache.Calls, "Values"}, {in.cache.Calls, "Adopt"}, {s.db.Calls, "Load"}} {
			mend := step.calls.Fail(step.method, errAway)
			want(t, "read while "+step.method+" fails", in.get(key(1)), old)
			pass(time.Second)
			mend()
		}
		want(t, "last stale read", in.get(key(1)), old)
		pass(0)
		want(t, "next read", in.get(key(1)), envelope(row(1, "old"), 10*time.Second))
	})
}

func TestWarmKeyThatTheApplicationLeftIsRefreshedWithNoReader(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(enveloped + "stale: forever, " + warm))
		in.set(key(1), envelope(row(1, "older"), -time.Hour))
		pass(3 * time.Second)
		want(t, "refreshed", strings.Contains(s.cached(key(1)), row(1, "old")), true)
	})
}
