package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"levee/test/testserver"
)

// reload gives the instance another file, and waits for one more of the log line.
func (l *instance) reload(yaml, line string) {
	l.t.Helper()
	before := strings.Count(l.Log(), line)
	check(l.t, os.WriteFile(l.file, []byte(yaml), 0o600))
	l.Signal(syscall.SIGHUP)
	eventually(l.t, "Levee logs "+line, func() bool { return strings.Count(l.Log(), line) > before })
}

// field returns a value of a map, or of RESP2's array for one.
func (r reply) field(name string) reply {
	for elements := r.elements(); len(elements) > 1; elements = elements[2:] {
		if elements[0] == bulk(name) {
			return elements[1]
		}
	}
	return ""
}

func TestShadowChangesNothingAndCountsWhatItWouldDo(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10).mayReplicate()
	s.redis.configure(command{"MSET", "shop:1", `{"name": "Shop no. 1.", "id": 1.0}`, "shop:2", shopNamed(2, "old").body()})
	levee := s.serve(shopRule + `, mode: shadow, warm: "SELECT 5", absent: {reply: "*"}`)
	c := levee.dial()
	c.want(cmd("MGET shop:2 shop:3 shop:99"), array(shopNamed(2, "old"), null, null))
	c.do(getShop(1))
	for _, series := range []string{
		`levee_audits_total{result="same",rule="shop"}`, `levee_audits_total{result="differs",rule="shop"}`,
		`levee_shadow_misses_total{outcome="loaded",rule="shop"}`, `levee_shadow_misses_total{outcome="rejected",rule="shop"}`,
	} {
		eventually(t, series+" is 1", func() bool { return levee.metric(series) == 1 })
	}
	if keys := s.redis.keys(); len(keys) != 2 {
		t.Errorf("Redis has %q", keys)
	}
}

func TestAuditCountsValuesThatAreOutOfDate(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	levee := s.serve(shopRule)
	c := levee.dial()
	c.want(getShop(1), shop(1))
	s.rename(1, "new")
	eventually(t, "the audit notices", func() bool {
		c.pipeline(forIDs(1, 200, func(int) command { return getShop(1) })...)
		return levee.metric(`levee_audits_total{result="differs",rule="shop"}`) > 0
	})
}

func TestReloadChangesRulesAndDropsNoClient(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 10, 1), couponTable, "INSERT INTO coupon VALUES ('A', 'c')")
	levee := s.follow(shopRule)
	c, subscriber := levee.dial(), levee.dial()
	subscriber.do(cmd("SUBSCRIBE news"))

	levee.reload(s.config(shopRule, couponRule), "msg=reloaded")
	c.want(cmd("MGET shop:1 coupon:A"), array(shop(1), bulk("c")))
	s.exec("UPDATE shop SET name = 'new'; UPDATE coupon SET name = 'd'")
	c.wantEventually(cmd("MGET shop:1 coupon:A"), array(shopNamed(1, "new"), bulk("d")))

	for _, bad := range []string{"rules: [", s.config(strings.Replace(shopRule, "name]", "nmae]", 1))} {
		levee.reload(bad, "stays as it was")
		c.want(getShop(2), shopNamed(2, "new"))
	}
	levee.reload(s.config(shopRule+", mode: bypass"), "msg=reloaded")
	c.want(getShop(3), null)
	c.want(cmd("PUBLISH news still"), integer(1))
}

func TestTransactionThatSpansAReloadVoidsUnderTheNewRules(t *testing.T) {
	t.Parallel()
	const rule = shopRule + ", index: {enabled: false}"
	s := newShops(t, 10)
	levee := s.serve(rule + ", mode: bypass")
	writer, reader := levee.dial(), levee.dial()
	writer.pipeline(cmd("MULTI"), cmd("DEL shop:50"))
	levee.reload(s.config(rule), "msg=reloaded")
	reader.want(getShop(50), null)
	s.exec(insertShops(50, 50, 1))
	writer.want(cmd("EXEC"), array(integer(0)))
	reader.want(getShop(50), shop(50))
}

func TestReloadTakesNewCertificates(t *testing.T) {
	t.Parallel()
	s, old, renewed := newStack(t), testserver.NewCertificate(t), testserver.NewCertificate(t)
	config := func(c testserver.Certificate) string {
		return s.config() + fmt.Sprintf("tls: {cert: %q, key: %q}\n", c.CertFile, c.KeyFile)
	}
	levee := launch(t, config(old)).ready()
	c := dialTLS(t, levee.addr, old.Client)
	c.want(cmd("PING"), pong)
	levee.reload(config(renewed), "msg=reloaded")
	dialTLS(t, levee.addr, renewed.Client).want(cmd("PING"), pong)
	c.want(cmd("PING"), pong)
}

func TestExplainComparesAKeyWithItsRow(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule).dial()
	c.pipeline(getShop(1), getShop(2))
	s.rename(2, "new")
	for key, want := range map[string]string{
		"shop:1": "shop id=1 maybe cached same ", "shop:2": "shop id=2 maybe cached differs name",
		"shop:3": "shop id=3 maybe missing uncached ", "shop:99": "shop id=99 no missing absent ", "shop:01": "     ",
	} {
		got, fields := c.do(command{"LEVEE.EXPLAIN", key}), []string(nil)
		for _, name := range []string{"rule", "id", "index", "cache", "database", "differences"} {
			fields = append(fields, got.field(name).body())
		}
		if strings.Join(fields, " ") != want {
			t.Errorf("%s: got %q", key, got)
		}
	}
	s.redis.wantCached("shop:3", null)
	c.do(cmd("HELLO 3"))
	if got := c.do(cmd("LEVEE.EXPLAIN shop:1")); !got.startsWith("%") || !strings.HasPrefix(got.field("sql").body(), "SELECT") {
		t.Errorf("in RESP3: %q", got)
	}
}

func TestLeveesOwnCommandsObeyACLs(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis.configure(cmd("ACL SETUSER stranger on >pw +@all ~other:*"))
	s.redis.requirePassword("secret")
	levee := s.serve(shopRule)
	c, sql := levee.dial(), s.meter()
	commands := []command{cmd("LEVEE.EXPLAIN shop:1"), cmd("LEVEE.STATS"), cmd("LEVEE.REBUILD shop")}
	for _, refusal := range []string{"-NOAUTH", "-NOPERM"} {
		for _, command := range commands {
			c.wantPrefix(command, refusal)
		}
		c.want(cmd("AUTH stranger pw"), ok)
	}
	sql.wantNothing()

	c.pipeline(cmd("AUTH default secret"), getShop(1))
	c.wantPrefix(cmd("LEVEE.HELP"), "*")
	if got := c.do(cmd("LEVEE.STATS")).field("shop").field("reads_loaded"); got != bulk("1") {
		t.Errorf("reads_loaded is %q", got)
	}
	c.want(cmd("LEVEE.REBUILD shop"), ok)
	eventually(t, "the index is rebuilt", func() bool { return strings.Count(levee.Log(), "index built") == 2 })
}

func TestClientsThatSetAbsentKeysEarnAHint(t *testing.T) {
	t.Parallel()
	levee := newShops(t, 10).serve(shopRule)
	c := levee.dial()
	for id := 100; id < 140; id++ {
		c.pipeline(getShop(id), command{"SET", shopKey(id), ""})
	}
	_, err := levee.WaitForLog("absent.reply")
	check(t, err)
}
