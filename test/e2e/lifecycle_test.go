package e2e

import (
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
)

func TestBadConfigStopsStartUpAndNamesThePlace(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		rules    []string
		mentions []string
	}{
		"unknown table":      {[]string{`name: first, key: "s:{id}", table: shoppe, columns: [id]`}, []string{"first", "shoppe"}},
		"unknown column":     {[]string{`name: first, key: "s:{id}", table: shop, columns: [title]`}, []string{"first", "title"}},
		"unknown key column": {[]string{`name: first, key: "s:{uid}", table: shop, columns: [id]`}, []string{"first", "uid"}},
		"misspelt setting":   {[]string{shopRule + ", jiter: 5%"}, []string{"jiter"}},
		"bad duration":       {[]string{shopRule + ", ttl: soon"}, []string{"rules[0].ttl"}},
		"unset variable":     {[]string{shopRule + `, ttl: "${LEVEE_UNSET}"`}, []string{"LEVEE_UNSET"}},
		"overlapping rules": {[]string{
			`name: first, key: "s:{id}", table: shop, columns: [id]`,
			`name: second, key: "s:{name}", table: shop, columns: [id]`,
		}, []string{"rules[1].key", "first"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 1)
			s.redis.requirePassword("redis-s3cret")
			l := launch(t, s.config(tc.rules...))
			eventually(t, "Levee stops", l.Exited)
			if status := l.Wait(); status != 1 {
				t.Errorf("the exit status is %d, want 1", status)
			}
			for _, word := range tc.mentions {
				if !strings.Contains(l.Log(), word) {
					t.Errorf("the message does not mention %q", word)
				}
			}
			if strings.Contains(l.Log(), s.db.Password) || strings.Contains(l.Log(), s.redis.password) {
				t.Error("the message shows a password")
			}
		})
	}
}

func TestPasswordFromTheEnvironmentStaysText(t *testing.T) {
	t.Parallel()
	const password = `a"b #c: {d}, $e@f`
	s := newShops(t, 1)
	s.exec("ALTER USER "+s.db.Name+" IDENTIFIED BY ?", password)
	s.dsn = strings.Replace(s.dsn, s.db.Password, "${MYSQL_PASSWORD}", 1)
	launch(t, s.config(shopRule), "MYSQL_PASSWORD="+password).ready().dial().want(getShop(1), shop(1))
}

func TestCommandsAreServedBeforeTheIndexIsReady(t *testing.T) {
	t.Parallel()
	s := newStack(t, couponTable, insertScanMark, "INSERT INTO coupon VALUES ('ABC', 'the row')")
	scan := s.gate().Hold(scanMark)
	l := launch(t, s.config(couponRule)).listening()
	scan.Wait(t)
	if health, ready := l.status("/healthz"), l.status("/readyz"); health != http.StatusOK || ready != http.StatusServiceUnavailable {
		t.Errorf("during the scan /healthz is %d and /readyz %d, want 200 and 503", health, ready)
	}
	l.dial().want(cmd("GET coupon:ABC"), bulk("the row"))
	scan.Release()
	l.ready()
}

func TestMetricsCountEveryReadAndLoad(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	l := s.serve(shopRule)
	c := l.dial()
	s.exec("DELETE FROM shop WHERE id = 2")
	sql := s.meter()
	for _, id := range []int{1, 1, 1, 1, 2, 97, 98} {
		c.do(getShop(id))
	}
	c.do(cmd("GET unguarded"))

	for outcome, want := range map[string]int{"hit": 3, "loaded": 1, "absent": 1, "rejected": 2, "error": 0} {
		if got := l.reads(outcome); got != want {
			t.Errorf("%d reads are counted as %s, want %d", got, outcome, want)
		}
	}
	sql.wantLoads(l.statements("load") / 3)
	for _, purpose := range []string{"load", "check", "scan", "schema"} {
		if l.statements(purpose) == 0 {
			t.Errorf("no statement is counted as %s", purpose)
		}
	}
}

func TestSIGTERMAnswersCommandsInFlight(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	gate := s.gate()
	l := s.serve(shopRule)
	busy, idle := l.dial(), l.dial()
	idle.want(cmd("PING"), pong)

	hold := gate.Hold(shopName(1))
	busy.send(getShop(1))
	hold.Wait(t)
	l.Signal(syscall.SIGTERM)
	eventually(t, "new clients are refused", func() bool {
		conn, err := net.Dial("tcp", l.addr)
		if err == nil {
			_ = conn.Close()
		}
		return err != nil
	})
	hold.Release()

	busy.wantNext(shop(1))
	eventually(t, "Levee stops", l.Exited)
	if status := l.Wait(); status != 0 {
		t.Errorf("the exit status is %d, want 0", status)
	}
}
