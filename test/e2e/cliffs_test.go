package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"levee/test/testserver"
)

// count returns a number from INFO, which follows the given text.
func count(t *testing.T, redis *client, section, name string) int {
	t.Helper()
	match := regexp.MustCompile(name + `(\d+)`).FindStringSubmatch(redis.do(cmd("INFO %s", section)).body())
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(match[1])
	return n
}

func TestHugeChangeIsSweptInsteadOfDeletedKeyByKey(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t), shopTable, insertShops(1, 2000, 1), "CREATE TABLE blog (id SERIAL, author BIGINT, INDEX (author))")
	l := s.follow(shopRule, `name: blogs, key: "blogs:{author}:{n}", table: blog, columns: [author], many: true, limit: 10, page: n, ids: {n: {max: 1000}}`)
	c := l.dial()
	c.want(cmd("MGET blogs:2000:1 blogs:2000:2"), array(null, null))
	c.want(getShop(1), shop(1))
	s.exec("INSERT INTO blog (author) SELECT id FROM shop")
	s.rename(1, "new")
	c.wantEventually(getShop(1), shopNamed(1, "new"))
	c.want(cmd("GET blogs:2000:1"), bulk(`[{"author":2000}]`))
	if n := l.metric(`levee_invalidations_total{rule="blogs"}`); n > 200_000 {
		t.Errorf("%d keys were deleted one by one", n)
	}
}

func TestHugeDeleteVoidsItsKeysInPortions(t *testing.T) {
	t.Parallel()
	const keys = 100_000
	s := newShops(t, 1)
	l := s.serve(shopRule)
	c := l.dial()
	c.want(getShop(1), shop(1))
	before := l.metric("go_memstats_heap_sys_bytes")
	c.want(append(command{"DEL"}, forIDs(1, keys, shopKey)...), integer(1))
	if perKey := (l.metric("go_memstats_heap_sys_bytes") - before) / keys; perKey > 600 {
		t.Errorf("the heap has grown by %d bytes a key", perKey)
	}
}

func TestIdleRulesShareTheirHeartbeatAndTheirScan(t *testing.T) {
	t.Parallel()
	const rules, others = 200, 20_000
	s := newShops(t, 10)
	s.redis = &topology{t: t, server: testserver.NewRedis(t)}
	redis := dial(t, s.redis.server.Addr)
	redis.want(command{"EVAL", fmt.Sprintf("for i = 1, %d do redis.call('SET', 'other:' .. i, 1) end", others), "0"}, null)
	l := s.mayReplicate().serve(forIDs(1, rules, func(i int) string {
		return fmt.Sprintf(`name: shop%[1]d, key: "shop%[1]d:{id}", table: shop, columns: [id, name]`, i)
	})...)
	eventually(t, "all are swept", func() bool { return l.metric(fmt.Sprintf(`levee_sweeps_total{rule="shop%d"}`, rules)) > 0 })
	l.awaitTrust()
	if scans := count(t, redis, "commandstats", "cmdstat_scan:calls=") / (others / 1000); scans > rules/10 {
		t.Errorf("the keys were scanned %d times", scans)
	}

	before, began := count(t, redis, "stats", "total_commands_processed:"), time.Now()
	time.Sleep(5 * time.Second)
	if perSecond := float64(count(t, redis, "stats", "total_commands_processed:")-before) / time.Since(began).Seconds(); perSecond > 2*rules {
		t.Errorf("%.0f commands a second", perSecond)
	}
}

func TestIdleRulesThatWriteBehindOnlyCountTheirQueues(t *testing.T) {
	t.Parallel()
	const rules = 50
	s := newShops(t, 10)
	s.redis = &topology{t: t, server: testserver.NewRedis(t)}
	s.mayWrite("shop")
	s.serve(forIDs(1, rules, func(i int) string {
		return fmt.Sprintf(`name: shop%[1]d, key: "shop%[1]d:{id}", table: shop, columns: [id, name], write: behind`, i)
	})...)
	redis := dial(t, s.redis.server.Addr)
	eventually(t, "the rules send few commands", func() bool {
		before, began := count(t, redis, "stats", "total_commands_processed:"), time.Now()
		time.Sleep(3 * time.Second)
		return float64(count(t, redis, "stats", "total_commands_processed:")-before)/time.Since(began).Seconds() < 4*rules
	})
}

func TestRuleIsSweptOnceTheLastInstanceWithoutItHasGone(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE tag (shop INT, name INT, PRIMARY KEY (shop, name))", "INSERT INTO tag VALUES (1, 1), (1, 2)")
	with := s.follow(`name: shop, key: "tags:{shop}", table: tag, type: set, value: {column: name}`)
	without := s.serve()
	without.dial().want(cmd("SADD tags:1 2"), integer(1))
	eventually(t, "both are on record", func() bool {
		return len(regexp.MustCompile(`\w+=\d+`).FindAllString(s.redis.do(cmd("HGET levee:rules definitions")).body(), -1)) == 2
	})
	without.Kill()
	with.dial().wantEventually(cmd("SCARD tags:1"), integer(2))
}
