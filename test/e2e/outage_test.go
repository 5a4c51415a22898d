package e2e

import (
	"net/http"
	"strings"
	"testing"
)

func wantLeveeError(t *testing.T, got reply) {
	t.Helper()
	if !got.isLeveeError() {
		t.Errorf("got %q, want an error from Levee", got)
	}
}

func TestMySQLOutageFailsOnlyMissesAndEndsByItself(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	proxy := s.proxy()
	s.budgets = "timeout: 2s"
	l := s.serve(shopRule)
	c := l.dial()
	c.want(getShop(1), shop(1))

	proxy.Cut()
	s.exec(insertShops(11, 11, 1))
	wantLeveeError(t, c.do(getShop(2)))
	wantLeveeError(t, c.do(getShop(11))) // the index's "no" cannot be confirmed
	s.redis.wantCached("shop:2", null)
	s.redis.wantCached("shop:11", null)
	c.want(getShop(1), shop(1))
	c.want(cmd("INCR visits"), integer(1))
	c.want(cmd("DEL shop:3"), integer(0))
	if status := l.status("/readyz"); status != http.StatusOK {
		t.Errorf("/readyz is %d during the outage", status)
	}
	if n := l.reads("error"); n != 2 {
		t.Errorf("%d reads are counted as errors, want 2", n)
	}

	check(t, proxy.Restore())
	for _, id := range []int{2, 11} {
		wantRecovery(t, c, id)
	}
	if strings.Contains(l.Log(), s.db.Password) {
		t.Error("the log shows the password")
	}
}

// wantRecovery reads a shop until the errors end, and then wants its row.
func wantRecovery(t *testing.T, c *client, id int) {
	t.Helper()
	var got reply
	eventually(t, "loads work", func() bool {
		got = c.do(getShop(id))
		return !got.isLeveeError()
	})
	if got != shop(id) {
		t.Errorf("got %q, want %q", got, shop(id))
	}
}

func TestSilentMySQLFailsAMissAtTheTimeout(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	gate := s.gate()
	s.budgets = "timeout: 1s"
	l := s.serve(shopRule)
	c := l.dial()

	hold := gate.Hold("")
	c.send(getShop(1))
	hold.Wait(t)
	l.dial().want(cmd("PING"), pong)
	wantLeveeError(t, c.receive())
	hold.Release()
	wantRecovery(t, c, 1)
}

func TestOnErrorMissAnswersNullAndCachesNothing(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	proxy := s.proxy()
	s.budgets = "timeout: 2s"
	c := s.serve(shopRule + `, on_error: miss, absent: {reply: ""}`).dial()
	c.want(getShop(1), shop(1))

	proxy.Cut()
	c.want(getShop(2), null)
	c.want(cmd("MGET shop:1 shop:2"), array(shop(1), null))
	check(t, proxy.Restore())
	eventually(t, "the row is served", func() bool { return c.do(getShop(2)) == shop(2) })
}

func TestLeveeStartsWithoutMySQL(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	proxy := s.proxy()
	proxy.Cut()
	s.budgets = "timeout: 2s"
	l := s.serve(shopRule)
	c := l.dial()
	c.want(cmd("SET shop:1 mine"), ok)
	c.want(getShop(1), bulk("mine"))
	wantLeveeError(t, c.do(getShop(2)))

	check(t, proxy.Restore())
	wantRecovery(t, c, 2)
	eventually(t, "the index is built", func() bool { return l.statements("scan") > 0 })
}
