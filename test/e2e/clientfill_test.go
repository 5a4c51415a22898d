package e2e

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	// The waits outlast a busy machine. With no lag, a change is recent for half a second.
	computedRule = `name: shop, key: "shop:{id}", table: shop, fill: client, fill_wait: 20s, max_lag: 0`
	pageRule     = `name: shop, key: "page:{id}:{locale}", table: shop, fill: client, fill_wait: 0, max_lag: 0, ids: {locale: {free: true}}`
)

// everyWayToStore runs a test with a client whose SET is reviewed in a script, with one that may
// run no script, and on a cluster.
func everyWayToStore(t *testing.T, test func(s *stack, connect func(*instance) *client)) {
	t.Parallel()
	t.Run("Levee's user", func(t *testing.T) {
		t.Parallel()
		test(newShops(t, 50), (*instance).dial)
	})
	t.Run("least privileges", func(t *testing.T) {
		t.Parallel()
		s := newShops(t, 50)
		s.redis.do(cmd("ACL SETUSER app on >pw ~shop:* ~page:* +@string +@keyspace +@transaction +@connection"))
		test(s, func(l *instance) *client {
			c := l.dial()
			c.want(cmd("AUTH app pw"), ok)
			return c
		})
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		test(newClusterStack(t), (*instance).dial)
	})
}

// changeShop returns once the change has deleted its keys.
func (s *stack) changeShop(l *instance, id int) {
	s.t.Helper()
	const series = `levee_invalidations_total{rule="shop"}`
	before := l.metric(series)
	s.exec("UPDATE shop SET name = CONCAT(name, '!') WHERE id = ?", id)
	eventually(s.t, "the key is invalidated", func() bool { return l.metric(series) > before })
}

func TestTwentyWorkersOnTwoInstancesComputeOnce(t *testing.T) {
	everyWayToStore(t, func(s *stack, connect func(*instance) *client) {
		instances := []*instance{s.follow(computedRule), s.follow(computedRule)}
		var computations atomic.Int32
		var workers sync.WaitGroup
		for i := range 20 {
			c := connect(instances[i%2])
			workers.Go(func() {
				if c.do(getShop(1)) == null {
					computations.Add(1)
					time.Sleep(100 * time.Millisecond)
					c.want(cmd("SET shop:1 computed EX 100"), ok)
				}
				c.want(getShop(1), bulk("computed"))
			})
		}
		workers.Wait()
		if n := computations.Load(); n != 1 {
			s.t.Errorf("%d computations", n)
		}
		s.exec("UPDATE shop SET name = 'new' WHERE id = 1")
		connect(instances[0]).wantEventually(cmd("EXISTS shop:1"), integer(0))
	})
}

func TestNoWayOfStoringKeepsAnOvertakenValue(t *testing.T) {
	everyWayToStore(t, func(s *stack, connect func(*instance) *client) {
		l := s.follow(computedRule)
		c := connect(l)
		for i, way := range []struct {
			commands string
			last     reply
		}{
			{"SET K old", ok}, {"SET K old EX 100 NX", ok}, {"SET K old GET", null}, {"SETEX K 100 old", ok}, {"PSETEX K 100000 old", ok},
			{"SETNX K old", integer(1)}, {"GETSET K old", null}, {"MSET K old shop:50 v", ok}, {"MSETNX K old", integer(1)},
			{"MULTI; MSET K old; PING; EXEC", array(ok, pong)},
		} {
			key := shopKey(1 + i)
			c.want(cmd("GETEX %s EX 100", key), null)
			s.changeShop(l, 1+i)
			var commands []command
			for text := range strings.SplitSeq(strings.ReplaceAll(way.commands, " K", " "+key), ";") {
				commands = append(commands, strings.Fields(text))
			}
			if replies := c.pipeline(commands...); replies[len(replies)-1] != way.last {
				s.t.Errorf("%s: got %q, want %q last", way.commands, replies, way.last)
			}
			c.want(cmd("EXISTS %s", key), integer(0))
		}
		c.want(getShop(50), bulk("v"))
	})
}

func TestValueFromALaggingReplicaGoesEvenIfItsExpiryIsMoved(t *testing.T) {
	everyWayToStore(t, func(s *stack, connect func(*instance) *client) {
		l := s.follow(strings.Replace(computedRule, "max_lag: 0", "max_lag: 4s", 1))
		c := connect(l)
		s.changeShop(l, 1)
		c.want(getShop(1), null)
		c.pipeline(cmd("MULTI"), cmd("MSET shop:1 lagging"), cmd("EXPIRE shop:1 1000"), cmd("EXEC"))
		c.want(getShop(1), bulk("lagging"))
		c.wantEventually(cmd("EXISTS shop:1"), integer(0))
		c.want(getShop(1), null)
		c.want(cmd("SET shop:1 new EX 1000"), ok)
		if ttl := c.number(cmd("TTL shop:1")); ttl < 900 || ttl > 1100 {
			s.t.Errorf("the TTL is %d, want 1000 and up to a tenth more", ttl)
		}
	})
}

func TestCountersLocksAndErrorsAreAsInRedis(t *testing.T) {
	everyWayToStore(t, func(s *stack, connect func(*instance) *client) {
		c := connect(s.follow(computedRule + ", jitter: 100%"))
		c.want(cmd("DEL shop:1"), integer(0))
		c.want(cmd("SET shop:1 token NX EX 1000"), ok)
		c.want(cmd("SET shop:1 other NX EX 1000"), null)
		if ttl := c.number(cmd("TTL shop:1")); ttl < 900 || ttl > 1000 {
			s.t.Errorf("the lock's TTL is %d", ttl)
		}
		c.want(cmd("INCR shop:2"), integer(1))
		c.want(cmd("SET shop:2 5 XX GET"), bulk("1"))
		c.want(cmd("TTL shop:3"), integer(-2))
		c.want(cmd("SET shop:5 v PXAT 4000000000000"), ok)
		c.want(cmd("PEXPIRETIME shop:5"), integer(4000000000000))
		if got := c.pipeline(cmd("MULTI"), getShop(6), cmd("INCR shop:6"), cmd("EXEC"))[3]; got != array(null, integer(1)) {
			s.t.Errorf("a read before a write of its transaction gave %q", got)
		}
		for _, text := range []string{"SET shop:3 v EX 0", "SET shop:3 v EX 9223372036854775807", "SET shop:3 v NX XX", "SET shop:3 v EX 1 PX 1", "SETEX shop:3 x v", "MSET shop:3", "SET shop:3 v XX"} {
			c.want(strings.Fields(text), s.redis.do(strings.Fields(strings.Replace(text, "shop:3", "{b}", 1))))
		}
		c.do(cmd("HELLO 3"))
		c.want(cmd("SET shop:1 other NX"), null3)
		c.want(getShop(4), null3)
	})
}

func TestBogusIDsGetTheAbsentReplyAndANewRowDoesNot(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.follow(computedRule + ", absent: {reply: none}").dial()
	for id := 100; id < 150; id++ {
		c.want(getShop(id), bulk("none"))
		s.exec(insertShops(id, id, 1))
		c.want(getShop(id), null)
	}
}

func TestOneReaderRefreshesWhileTheOthersKeepTheirHits(t *testing.T) {
	everyWayToStore(t, func(s *stack, connect func(*instance) *client) {
		rule := computedRule + ", refresh_ahead: 20m"
		a, b := connect(s.follow(rule)), connect(s.follow(rule))
		a.want(cmd("SET shop:1 first EX 600"), ok)
		a.wantEventually(getShop(1), null)
		for range 50 {
			b.want(getShop(1), bulk("first"))
			a.want(getShop(1), bulk("first"))
		}
		a.want(cmd("SET shop:1 second NX EX 6000"), ok)
		b.want(getShop(1), bulk("second"))
	})
}

func TestChangeReachesEveryValueOfAFreePlaceholder(t *testing.T) {
	everyWayToStore(t, func(s *stack, connect func(*instance) *client) {
		plain := connect(s.serve())
		plain.want(cmd("SET page:1:before v"), ok)
		l := s.follow(pageRule)
		c := connect(l)
		c.want(cmd("MSET page:1:en v page:1:zh:Hant v page:2:en v"), ok)
		c.want(cmd("SET page:1:added v NX"), ok)
		c.want(cmd("APPEND page:1:appended v"), integer(1))
		c.want(cmd("GET page:1:slow"), null)
		c.want(cmd("GET page:1:before"), bulk("v"))
		s.exec("UPDATE shop SET name = 'new' WHERE id = 1")
		c.wantEventually(cmd("EXISTS page:1:en page:1:zh:Hant page:1:before page:1:added page:1:appended"), integer(0))
		c.want(cmd("SET page:1:slow old"), ok)
		c.want(cmd("MGET page:1:slow page:2:en"), array(null, bulk("v")))
		l.wantNoSweep()
	})
}

func TestLostTagsCauseASweep(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	l := s.follow(pageRule)
	c := l.dial()
	c.want(cmd("SET page:1:en v"), ok)
	s.changeShop(l, 1)
	c.want(cmd("SET page:2:en v"), ok)
	for _, key := range s.redis.do(cmd("KEYS levee:tags:*")).elements() {
		s.redis.do(command{"DEL", key.body()})
	}
	s.exec("UPDATE shop SET name = 'new' WHERE id = 2")
	c.wantEventually(cmd("EXISTS page:2:en"), integer(0))
}

func TestKeysOfOtherShapesFollowTheirRows(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 3, 1), "CREATE TABLE review (id INT PRIMARY KEY, shop_id BIGINT, stars INT)",
		"CREATE TABLE member (name VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY, age INT)", "INSERT INTO member VALUES ('bob', 1)")
	l := s.follow(computedRule+", columns: [id], also_reads: [{table: review, key: {id: shop_id}}]",
		`name: search, key: "search:{hash}", table: shop, fill: client, ids: {hash: {free: true}}`,
		`name: member, key: "member:{name}", table: member, fill: client, ids: {name: {match: collation}}`)
	c := l.dial()
	c.want(cmd("MSET shop:1 v shop:2 v search:a v search:b v member:Bob v member:BOB v member:eve v"), ok)
	s.exec("UPDATE shop SET name = 'unread' WHERE id = 2")
	s.exec("INSERT INTO review VALUES (1, 1, 5)")
	s.exec("UPDATE member SET age = 2")
	c.wantEventually(cmd("EXISTS shop:1 search:a search:b member:Bob member:BOB"), integer(0))
	c.want(cmd("EXISTS shop:2 member:eve"), integer(2))
}

func TestShadowAndFirstStartLeaveTheApplicationsValues(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10).mayReplicate()
	const rule = computedRule + ", absent: {reply: none}"
	l := s.serve(rule + ", mode: shadow")
	c := l.dial()
	c.want(cmd("SET shop:1 v EX 1000"), ok)
	c.want(cmd("MGET shop:2 shop:99"), array(null, null))
	eventually(t, "the misses are counted", func() bool {
		return l.metric(`levee_shadow_misses_total{outcome="rejected",rule="shop"}`) == 1
	})

	l.reload(s.config(rule), "reloaded")
	// By then the record has seen that the shadow's settings are gone.
	time.Sleep(5 * time.Second)
	c.want(cmd("MGET shop:1 shop:2"), array(bulk("v"), null))
	facts := c.do(cmd("LEVEE.EXPLAIN shop:2"))
	if got := fmt.Sprint(facts.field("unanswered").body(), " ", facts.field("database").body()); got != "1 present" {
		t.Errorf("EXPLAIN says %q", facts)
	}

	l.reload(s.config(rule+", mode: bypass"), "reloaded")
	s.exec("UPDATE shop SET name = 'new' WHERE id = 1")
	l.reload(s.config(rule), "reloaded")
	c.wantEventually(cmd("EXISTS shop:1"), integer(0))
}

func TestAbsentReplyHidesNoRowFromAKeyInAnotherCase(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE member (name VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY)", "INSERT INTO member VALUES ('jose')")
	const rule = `name: member, key: "member:{name}", table: member, fill: client, absent: {reply: none}`
	refused := launch(t, s.config(rule))
	refused.Wait()
	if !strings.Contains(refused.Log(), "match: collation") {
		t.Errorf("the refusal does not name the fix:\n%s", refused.Log())
	}
	c := s.serve(rule + ", ids: {name: {match: collation}}").dial()
	c.want(cmd("MGET member:jose member:JOSE member:José member:eve"), array(null, null, null, bulk("none")))
}

func TestAbsentReplyIsOnlyForKeysThatSurelyHaveNoRow(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE post (slug VARCHAR(20) COLLATE utf8mb4_bin PRIMARY KEY)", "INSERT INTO post VALUES ('plain'), ('my_post')")
	const settings = `table: post, fill: client, absent: {reply: none}`
	c := s.serve(`name: post, key: "post:{slug}", ids: {slug: {pattern: "[^:]+"}}, `+settings,
		`name: page, key: "page_{slug}_{lang}", ids: {lang: {free: true}}, `+settings).dial()
	c.want(command{"MGET", "post:plain:comments", "post:plain ", "page_my_post_en", "post:bogus", "page_bogus_en"}, array(null, null, null, bulk("none"), bulk("none")))
}

func TestUserCannotTouchTheValuesOrMissesOfKeysThatRedisRefusesIt(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis.do(cmd("ACL SETUSER narrow on >pw ~shop:1 +@string +@connection"))
	l := s.follow(computedRule)
	worker, narrow := l.dial(), l.dial()
	narrow.want(cmd("AUTH narrow pw"), ok)
	worker.want(getShop(2), null)
	s.changeShop(l, 2)
	for _, text := range []string{"SET shop:%d v", "MSET shop:1 v shop:%d v"} {
		if replies := narrow.pipeline(cmd(text, 1), cmd(text, 2)); replies[0] != ok || !strings.HasPrefix(string(replies[1]), "-NOPERM") {
			t.Errorf("%s: got %q", text, replies)
		}
	}
	worker.want(cmd("SET shop:2 old"), ok)
	worker.want(cmd("EXISTS shop:2"), integer(0))
}

func TestEvictionOfShortLivedKeysFirstEarnsAWarning(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis.do(cmd("CONFIG SET maxmemory-policy volatile-ttl"))
	if log := s.serve(computedRule).Log(); !strings.Contains(log, "volatile-lru") {
		t.Errorf("the log does not give the fix:\n%s", log)
	}
}
