//go:build java

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"levee/test/testserver"
)

const shopHashRule = `name: fields, key: "fields:{id}", type: hash, table: shop, columns: [id, name]`

// A javaScene is a real client of an instance that guards ten shops, in a Redis with a password.
type javaScene struct {
	*stack

	levee *instance
	java  *program
}

func newJavaScene(t *testing.T, client string) *javaScene {
	t.Helper()
	s := &javaScene{stack: newShopsWithPassword(t, 10)}
	addr := "127.0.0.1:" + testserver.FreePort(t)
	s.launchAt(addr)
	s.java = startJavaProgram(t, "clients", client, "redis://:"+redisPassword+"@"+addr)
	return s
}

func (s *javaScene) launchAt(addr string) {
	s.t.Helper()
	yaml := strings.Replace(s.config(shopRule, shopHashRule), "listen: 127.0.0.1:0", "listen: "+addr, 1)
	// Shared connections grow with the cores, so their count must not depend on the machine.
	s.levee = launch(s.t, yaml, "GOMAXPROCS=2").ready()
}

func (s *javaScene) restartLevee(by os.Signal) {
	s.t.Helper()
	s.levee.Signal(by)
	s.levee.Wait()
	s.launchAt(s.levee.addr)
}

func (s *javaScene) awaitSubscriber(channel string) {
	s.t.Helper()
	eventually(s.t, channel+" has one subscriber", func() bool {
		return s.redis.do(command{"PUBSUB", "NUMSUB", channel}) == array(bulk(channel), integer(1))
	})
}

func forJavaClients(t *testing.T, test func(s *javaScene, client string)) {
	t.Helper()
	for _, client := range []string{"Lettuce", "Jedis", "Redisson"} {
		t.Run(client, func(t *testing.T) {
			t.Parallel()
			test(newJavaScene(t, client), client)
		})
	}
}

func TestJavaClientsWorkAsOnRedis(t *testing.T) {
	t.Parallel()
	forJavaClients(t, func(s *javaScene, _ string) {
		s.wantGuardedReads()
		s.java.want("pipeline shop:3 count", fmt.Sprintf("[%s, 1]", shop(3).body()))
		s.java.want("transaction shop:4 count", fmt.Sprintf("[%s, 2]", shop(4).body()))
		s.java.want("subscribe news", "done")
		s.wantNews("hello")
		s.java.want("create-group orders packers", "done")
		s.wantConsumed("tea")
		s.wantSharedConnections()
	})
}

func (s *javaScene) wantGuardedReads() {
	s.t.Helper()
	sql := s.meter()
	s.java.want("get shop:1", shop(1).body())
	s.java.want("get shop:1", shop(1).body())
	s.java.want("get shop:999", "null")
	sql.wantLoads(1)
	s.redis.wantCached("shop:1", shop(1))

	s.redis.configure(cmd("SET shop:2 outdated"))
	s.java.want("get shop:2", "outdated")
	s.java.want("delete shop:2", "true")
	s.java.want("get shop:2", shop(2).body())

	s.java.want("hash fields:1", fmt.Sprintf("{id=1, name=%s}", shopName(1)))
	s.java.want("hash fields:999", "{}")
}

func (s *javaScene) wantNews(message string) {
	s.t.Helper()
	s.java.want("publish news "+message, "1")
	s.java.want("next-message", message)
}

// wantConsumed adds an entry to the stream while the client is blocked on it.
func (s *javaScene) wantConsumed(item string) {
	s.t.Helper()
	s.java.send("consume orders packers")
	eventually(s.t, "the consumer is blocked", func() bool {
		return strings.Contains(s.redis.do(cmd("INFO clients")).body(), "\nblocked_clients:1\r")
	})
	s.redis.do(cmd("XADD orders * item %s", item))
	s.java.wantAnswer("{item=" + item + "}")
	if pending := s.redis.do(cmd("XPENDING orders packers - + 10")); pending != array() {
		s.t.Errorf("the group has not acknowledged %q", pending)
	}
}

func (s *javaScene) wantSharedConnections() {
	s.t.Helper()
	const crowd, subscribers = 100, 1
	s.java.want(fmt.Sprintf("open-connections %d shop:5", crowd), "done")
	clients, upstream := s.levee.metric("levee_clients"), s.redis.connections()
	s.t.Logf("%d clients, %d connections to Redis", clients, upstream)
	if clients < crowd || upstream > handful+subscribers {
		s.t.Errorf("want at least %d clients, on at most %d connections", crowd, handful+subscribers)
	}
}

func TestJavaClientsRecoverAfterLeveeRestarts(t *testing.T) {
	t.Parallel()
	forJavaClients(t, func(s *javaScene, client string) {
		s.java.want("create-group orders packers", "done")
		s.java.want("subscribe news", "done")
		for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			s.restartLevee(signal)
			if client == "Jedis" {
				s.recoverJedis()
			}
			s.java.want("get "+shopKey(i+1), shop(i+1).body())
			s.awaitSubscriber("news")
			s.wantNews(fmt.Sprint("restart-", i))
			s.wantConsumed(fmt.Sprint("restart-", i))
		}
	})
}

// recoverJedis does what Jedis leaves to the application, also after a restart of Redis. Its pool
// learns of a closed connection only by using it, and its subscriptions end with theirs.
func (s *javaScene) recoverJedis() {
	s.t.Helper()
	const poolSize = 8
	for range poolSize {
		answer := s.java.do("get shop:10")
		if answer == shop(10).body() {
			break
		}
		wantPhrases(s.t, answer, "threw", "JedisConnectionException")
	}
	s.java.want("subscribe news", "done")
}

// The watchdog renews a lock of 30 seconds after ten, so this test waits that long.
func TestJavaRedissonKeepsItsLockThroughARestart(t *testing.T) {
	t.Parallel()
	const unlocks = "redisson_lock__channel:{stock}"
	s := newJavaScene(t, "Redisson")
	s.java.want("lock stock", "done")
	s.restartLevee(syscall.SIGKILL)
	// Not before the restart: Redisson fails a script that was under way, and so the rival's wait.
	s.java.want("queue-rival stock", "done")

	redis := s.redis.dial()
	owner, expiry := redis.do(cmd("HKEYS stock")), redis.number(cmd("PEXPIRETIME stock"))
	eventually(t, "the watchdog renews the lock", func() bool { return redis.number(cmd("PEXPIRETIME stock")) > expiry })
	redis.want(cmd("HKEYS stock"), owner)
	s.java.want("rival-has-lock", "false")

	s.awaitSubscriber(unlocks)
	s.java.want("unlock stock", "done")
	s.java.want("await-rival", "done")
	if next := redis.do(cmd("HKEYS stock")); len(next.elements()) != 1 || next == owner {
		t.Errorf("the lock's owner was %q, and is %q", owner, next)
	}
}
