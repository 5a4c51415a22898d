package e2e

import (
	"strings"
	"testing"

	"levee/test/testserver"
)

func TestNewRuleDoesNotServeOverValuesInAForeignForm(t *testing.T) {
	t.Parallel()
	for form, value := range map[string]string{
		"in Java's serialisation": "\xac\xed\x00\x05sr\x00\x10com.example.Shop",
		"in a binary form":        "\x82\xa2id\x01\xa4name\xa1a",
	} {
		t.Run(form, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 10)
			for id := 1; id <= 5; id++ {
				s.redis.do(command{"SET", shopKey(id), value, "EX", "600"})
			}
			s.mayReplicate().wantRefusal([]string{shopRule}, form, "cache JSON first")
			l := s.serve(shopRule + ", mode: shadow")
			l.reload(s.config(shopRule), form)
			l.dial().want(getShop(1), bulk(value))
			l.dial().want(getShop(6), null)
		})
	}
}

func TestForeignValuesThatAreNoRowsDoNotStopARule(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE file (name VARCHAR(20) PRIMARY KEY, body BLOB)", "INSERT INTO file VALUES ('a', X'1f8b08')")
	s.redis.do(command{"SET", "file:a", "\x1f\x8b\x08", "EX", "600"})
	s.redis.do(command{"SET", "file:session:1", "\xac\xed\x00\x05sr", "EX", "600"})
	s.serve(`name: file, key: "file:{name}", table: file, value: {column: body}`).dial().want(cmd("GET file:b"), null)
}

func TestKeyWithATextIDAndNoTTLIsNeverSwept(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE follow (uid VARCHAR(20), other INT, PRIMARY KEY (uid, other))", "INSERT INTO follow VALUES ('u1', 1), ('u22', 2)")
	const open = `name: shop, key: "follows:{uid}", table: follow, type: set, value: {column: other}`
	const rule = open + `, ids: {uid: {pattern: "[^:]+"}}`
	s.redis.do(cmd("SADD follows:pending 7"))
	s.redis.do(cmd("SADD follows:u3 7"))
	s.redis.do(cmd("EXPIRE follows:u3 600"))
	s.wantRefusal([]string{open}, `pattern: "u[0-9]+"`)
	(&adopter{stack: s}).check(s.config(rule), 1, `"follows:pending"`, `pattern: "u[0-9]+"`)

	c := s.follow(rule).dial()
	c.want(cmd("EXISTS follows:u3"), integer(0))
	c.want(cmd("SMEMBERS follows:pending"), array(bulk("7")))
}

func TestWriteOfAFieldThatAHashRuleLacksIsRefused(t *testing.T) {
	t.Parallel()
	s := newShops(t, 2)
	c := s.serve(`name: shop, key: "shop:{id}", table: shop, type: hash, columns: "*"`).dial()
	for _, write := range []string{"HINCRBY shop:2 views 1", "HINCRBYFLOAT shop:2 views 1", "HSET shop:2 name a views 1", "HMSET shop:2 views 1", "HSETNX shop:2 views 1"} {
		if got := c.do(strings.Fields(write)); !got.isLeveeError() || !strings.Contains(string(got), `no field "views"`) {
			t.Errorf("%s: got %q", write, got)
		}
	}
	c.want(cmd("HSET shop:2 name views"), integer(1))
	c.want(cmd("HDEL shop:2 views"), integer(0))
	c.want(cmd("HINCRBY shop:stats views 1"), integer(1))
	s.exec("ALTER TABLE shop ADD views INT")
	c.wantEventually(cmd("HINCRBY shop:2 views 1"), integer(1))
}

func TestPlaceOffTheMapIsLeftOutAndLogged(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE place (id INT PRIMARY KEY, kind INT, x DOUBLE, y DOUBLE, INDEX (kind))", "INSERT INTO place VALUES (1, 1, 120, 30), (77, 1, 30, 120)")
	l := s.serve(`name: near, key: "near:{kind}", table: place, type: geo, value: {column: id, lon: x, lat: y}`)
	l.dial().want(cmd("ZRANGE near:1 0 -1"), array(bulk("1")))
	l.waitForLog("left out.*member=77")
}

func TestValuesAreCheckedOnceARedisThatWasAwayAnswers(t *testing.T) {
	t.Parallel()
	const java = "\xac\xed\x00\x05sr"
	s := newShops(t, 10).mayReplicate()
	s.redis.do(command{"SET", shopKey(1), java})
	redis := testserver.NewProxy(t, s.redis.server.Addr)
	redis.Cut()
	l := launch(t, strings.Replace(s.config(shopRule), s.redis.server.Addr, redis.Addr, 1)).ready()
	check(t, redis.Restore())
	l.awaitTroubles("Rule shop is broken")
	eventually(t, "a miss names the cause", func() bool { return strings.Contains(string(l.try(getShop(2))), "Java's serialisation") })
	if got, status := s.redis.do(getShop(1)), l.status("/readyz"); got != bulk(java) || status != 503 {
		t.Errorf("the value is %q, and the status %d", got, status)
	}
}

func TestStrongRuleServesNoRowThatWasMadePermanent(t *testing.T) {
	t.Parallel()
	s := newStack(t, couponTable, "INSERT INTO coupon VALUES ('a', 'old')")
	c := s.follow(`name: shop, key: "coupon:{code}", table: coupon, columns: [code, name], consistency: strong, ids: {code: {pattern: "[a-z]+"}}`).dial()
	eventually(t, "the row is cached for good", func() bool { return c.pipeline(cmd("GET coupon:a"), cmd("PERSIST coupon:a"))[1] == integer(1) })
	s.exec("TRUNCATE coupon")
	c.want(cmd("GET coupon:a"), null)
}
