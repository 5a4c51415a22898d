package soak

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"levee/test/testserver"
)

// A fault does its harm, calls wait, and undoes it.
type fault struct {
	name   string
	effect redisEffect
	run    func(p *instanceSlot, wait func())
}

// A redisEffect is what a fault may do to Levee's count of misses, apart from delaying it.
type redisEffect int

const (
	keepsCounts redisEffect = iota
	refusesScripts
	losesKeys
)

func freeze(process *testserver.Process, wait func()) {
	process.Freeze()
	wait()
	process.Thaw()
}

func (s *traffic) faults() []fault {
	delay := func(proxy *testserver.Proxy, by, usual time.Duration, wait func()) {
		s.must(proxy.SetLatency(by))
		wait()
		s.must(proxy.SetLatency(usual))
	}
	cut := func(proxy *testserver.Proxy, wait func()) {
		proxy.Cut()
		wait()
		s.must(proxy.Restore())
	}
	return []fault{
		{"slow database", keepsCounts, func(p *instanceSlot, wait func()) { delay(p.toDatabase, 60*time.Millisecond, p.latency, wait) }},
		{"slow Redis", keepsCounts, func(p *instanceSlot, wait func()) { delay(p.toRedis, 30*time.Millisecond, p.latency, wait) }},
		{"cut database", keepsCounts, func(p *instanceSlot, wait func()) { cut(p.toDatabase, wait) }},
		{"cut Redis", refusesScripts, func(p *instanceSlot, wait func()) { cut(p.toRedis, wait) }},
		{"frozen instance", keepsCounts, func(p *instanceSlot, wait func()) { freeze(p.process, wait) }},
		{"frozen database", keepsCounts, func(_ *instanceSlot, wait func()) { s.db.freeze(wait) }},
		{"frozen Redis", keepsCounts, func(_ *instanceSlot, wait func()) { freeze(s.redis.Process, wait) }},
		{"killed instance", keepsCounts, func(p *instanceSlot, wait func()) { s.kill(p); wait(); s.start(p) }},
		{"Redis restart", refusesScripts, func(_ *instanceSlot, wait func()) { s.redis.Kill(); wait(); s.must(s.redis.Restart()) }},
		{"database restart", keepsCounts, func(*instanceSlot, func()) { s.db.crash(&s.failover) }},
		{"lost keys", losesKeys, func(_ *instanceSlot, wait func()) { s.tell(s.redis, "EVAL", deleteAllButTheBacklog, 0); wait() }},
		{"eviction", losesKeys, func(_ *instanceSlot, wait func()) { s.fillRedis("volatile-random", wait) }},
		{"full Redis", refusesScripts, func(_ *instanceSlot, wait func()) { s.fillRedis("noeviction", wait) }},
		{"silent Redis connection", refusesScripts, func(_ *instanceSlot, wait func()) { <-s.redisName.SilenceNext("\r\nmget\r\n"); wait() }},
		{"silent script connection", refusesScripts, func(_ *instanceSlot, wait func()) { <-s.redisName.SilenceNext("EVALSHA"); wait() }},
		{"silent database connection", keepsCounts, func(_ *instanceSlot, wait func()) { <-s.databaseName.SilenceNext(""); wait() }},
		{"stalled Redis", keepsCounts, func(p *instanceSlot, _ func()) { s.stallRedis(p) }},
		{"moved Redis", refusesScripts, func(*instanceSlot, func()) { s.moveRedis() }},
		{"moved database", keepsCounts, func(*instanceSlot, func()) { s.moveDatabase() }},
	}
}

const deleteAllButTheBacklog = `for _, key in ipairs(redis.call('KEYS', '*')) do
  if not key:find('^levee:behind:') then redis.call('DEL', key) end
end
return 1`

// tell runs a command past Levee.
func (s *site) tell(server *testserver.Redis, args ...any) string {
	s.t.Helper()
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: giveUp})
	defer client.Close()
	var reply any
	var err error
	s.await("Redis has loaded its data", func() bool {
		reply, err = client.Do(s.t.Context(), args...).Result()
		return !redis.HasErrorPrefix(err, "LOADING")
	})
	s.must(err)
	return fmt.Sprint(reply)
}

func (s *site) fillRedis(policy string, wait func()) {
	s.tell(s.redis, "CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", "1")
	wait()
	s.tell(s.redis, "CONFIG", "SET", "maxmemory", "0")
}

// stallRedis stalls it for longer than redis.timeout, which a subscriber must outlast.
func (s *site) stallRedis(p *instanceSlot) {
	var subscriber net.Conn
	answers := func(command, want string) bool {
		_ = subscriber.SetDeadline(time.Now().Add(giveUp))
		_, _ = subscriber.Write([]byte(command + "\r\n"))
		got := make([]byte, 1024)
		n, _ := subscriber.Read(got)
		return bytes.Contains(got[:n], []byte(want))
	}
	s.await("a client has subscribed", func() (subscribed bool) {
		var err error
		subscriber, err = net.Dial("tcp", p.clients[0].Load().Options().Addr)
		s.must(err)
		if !answers("SUBSCRIBE news", "news") {
			_ = subscriber.Close()
			return false
		}
		return true
	})
	defer subscriber.Close()
	s.tell(s.redis, "DEBUG", "SLEEP", "1.5")
	if !answers("PING", "pong") {
		s.t.Error("the stall has cost a subscriber its connection")
	}
}

// injectFaults runs each fault once, in a random order, with calm between them.
func (s *traffic) injectFaults(random *rand.Rand) (names []string) {
	faults := s.faults()
	for _, i := range random.Perm(len(faults)) {
		length := time.Duration(300+random.IntN(1000)) * time.Millisecond
		began := time.Now()
		faults[i].run(s.slots[random.IntN(instances)], func() { time.Sleep(length) })
		s.fills.noteFault(faults[i].effect, began)
		names = append(names, faults[i].name)
		time.Sleep(time.Duration(random.IntN(600)) * time.Millisecond)
	}
	return names
}
