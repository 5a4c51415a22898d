package soak

import (
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"

	"levee/test/testserver"
)

// A fault does its harm, calls wait, and undoes it.
type fault struct {
	name string
	run  func(p *instanceSlot, wait func())
}

func (s *site) faults() []fault {
	delay := func(proxy *testserver.Proxy, by time.Duration, wait func()) {
		s.must(proxy.SetLatency(by))
		wait()
		s.must(proxy.SetLatency(0))
	}
	cut := func(proxy *testserver.Proxy, wait func()) {
		proxy.Cut()
		wait()
		s.must(proxy.Restore())
	}
	freeze := func(process *testserver.Process, wait func()) {
		process.Freeze()
		wait()
		process.Thaw()
	}
	return []fault{
		{"slow MySQL", func(p *instanceSlot, wait func()) { delay(p.toMySQL, 60*time.Millisecond, wait) }},
		{"slow Redis", func(p *instanceSlot, wait func()) { delay(p.toRedis, 30*time.Millisecond, wait) }},
		{"cut MySQL", func(p *instanceSlot, wait func()) { cut(p.toMySQL, wait) }},
		{"cut Redis", func(p *instanceSlot, wait func()) { cut(p.toRedis, wait) }},
		{"frozen instance", func(p *instanceSlot, wait func()) { freeze(p.process, wait) }},
		{"frozen MySQL", func(_ *instanceSlot, wait func()) { freeze(s.mysql.Process, wait) }},
		{"frozen Redis", func(_ *instanceSlot, wait func()) { freeze(s.redis.Process, wait) }},
		{"killed instance", func(p *instanceSlot, wait func()) { s.kill(p); wait(); s.start(p) }},
		{"Redis restart", func(_ *instanceSlot, wait func()) { s.redis.Kill(); wait(); s.must(s.redis.Restart()) }},
		{"MySQL restart", func(*instanceSlot, func()) { s.must(s.mysql.Restart()) }},
		{"FLUSHALL", func(_ *instanceSlot, wait func()) { s.tellRedis("FLUSHALL"); wait() }},
		{"eviction", func(_ *instanceSlot, wait func()) {
			s.tellRedis("CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", "1")
			wait()
			s.tellRedis("CONFIG", "SET", "maxmemory", "0")
		}},
	}
}

func (s *site) tellRedis(args ...any) {
	s.t.Helper()
	client := redis.NewClient(&redis.Options{Addr: s.redis.Addr})
	defer client.Close()
	s.must(client.Do(s.t.Context(), args...).Err())
}

// injectFaults runs each fault once, in a random order, with calm between them.
func (s *site) injectFaults(random *rand.Rand) (names []string) {
	faults := s.faults()
	for _, i := range random.Perm(len(faults)) {
		length := time.Duration(300+random.IntN(1000)) * time.Millisecond
		faults[i].run(s.slots[random.IntN(instances)], func() { time.Sleep(length) })
		names = append(names, faults[i].name)
		time.Sleep(time.Duration(random.IntN(600)) * time.Millisecond)
	}
	return names
}
