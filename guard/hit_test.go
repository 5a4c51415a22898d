package guard_test

import (
	"testing"
	"time"

	"levee/guard"
)

const local = "local: {max_bytes: 1MB}"

func (in *instance) local(key string, reader guard.Reader) string {
	value, _ := in.rule().Keys.Local([]byte(key), &reader, time.Now())
	if value == nil {
		return absent
	}
	return string(value)
}

// readOften misses a key, is seen twice, and then has Redis vouch for the reader.
func (in *instance) readOften(key string) {
	for range 4 {
		in.get(key)
	}
}

func TestLocalCopyGoesOnlyToAReaderThatRedisHasJustAllowed(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(local))
		want(t, "has a local cache", in.rule().Keys.HasLocal(), true)
		in.readOften(key(1))
		want(t, "that reader", in.local(key(1), reader), row(1, "old"))
		other, revoked := reader, reader
		other.User = "other"
		revoked.Revocations++
		want(t, "another user", in.local(key(1), other), absent)
		want(t, "after a revocation", in.local(key(1), revoked), absent)
		pass(time.Second)
		want(t, "a second later", in.local(key(1), reader), absent)
	})
}

func TestLocalCopyEndsWithAnyWrite(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		in := s.start(shop(local))
		writes := map[string]func(){
			"another client's": func() { s.redis.Del(key(1)) },
			"this instance's":  func() { in.rule().Keys.Forget(key(1)) },
			"a flush":          in.ForgetAll,
		}
		for name, write := range writes {
			in.readOften(key(1))
			want(t, "before "+name, in.local(key(1), reader), row(1, "old"))
			write()
			want(t, "after "+name, in.local(key(1), reader), absent)
		}
	})
}

func TestHitsDoNotAllocate(t *testing.T) {
	// Longer than the 32 bytes that a conversion to a string can have on the stack.
	const name = "a:key:of:more:than:thirty-two:bytes:1"
	for _, settings := range []string{"", "stale: 1m", local} {
		run(t, func(t *testing.T, s *site) {
			in := s.start(rule("shop", "a:key:of:more:than:thirty-two:bytes:{id}", "shop", settings))
			in.readOften(name)
			key, value, now := []byte(name), []byte(row(1, "old")), time.Now()
			allocations := testing.AllocsPerRun(1000, func() {
				r := in.Match(0, key)
				r.Hit(key, value, reader, now)
				if !r.Keys.HasLocal() {
					return
				}
				if value, _ := r.Keys.Local(key, &reader, now); value == nil {
					t.Fatal("there is no local copy")
				}
				r.LocalHit(key, now)
			})
			want(t, "allocations with {"+settings+"}", allocations, 0)
		})
	}
}
