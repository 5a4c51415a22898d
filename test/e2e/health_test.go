package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"levee/test/testserver"
)

// awaitTroubles waits until the status page has just these.
func (l *instance) awaitTroubles(want ...string) {
	l.t.Helper()
	var got []string
	defer func() {
		if !slices.Equal(got, want) {
			l.t.Logf("the troubles are %q", got)
		}
	}()
	eventually(l.t, fmt.Sprintf("the troubles are %q", want), func() bool {
		var status struct {
			Conditions []struct{ Level, Sentence string }
		}
		_, page := l.get("/status.json")
		check(l.t, json.Unmarshal([]byte(page), &status))
		got = nil
		for _, c := range status.Conditions {
			if c.Level == "degraded" || c.Level == "failed" {
				got = append(got, c.Sentence)
			}
		}
		return slices.Equal(got, want)
	})
}

func TestBrokenRuleIsToldFromAnOutage(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	proxy := s.proxy()
	levee := s.serve(shopRule)
	c := levee.dial()
	s.exec("ALTER TABLE shop RENAME COLUMN name TO title")
	for range 8 { // more than open a breaker
		c.wantPrefix(getShop(1), "-ERR levee: the database refuses this rule's SQL")
	}
	levee.awaitTroubles("Rule shop is broken")
	const up = `levee_database_up{database=""}`
	if levee.metric(up) != 1 || levee.metric("levee_redis_up") != 1 {
		t.Error("a server counts as down")
	}
	s.exec("ALTER TABLE shop RENAME COLUMN title TO name")
	levee.awaitTroubles()

	proxy.Cut()
	c.wantPrefix(getShop(1), "-ERR levee: the database did not answer")
	levee.awaitTroubles("MySQL is down")
	s.redis.server.Kill()
	levee.awaitTroubles("Redis is down", "MySQL is down")
	if levee.metric(up) != 0 || levee.metric("levee_redis_up") != 0 {
		t.Error("a server counts as up")
	}
}

func TestOneSilentNodeOfAClusterIsTrouble(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis = clusterTopology(t, 0)
	levee := s.serve()
	s.redis.servers[1].Freeze()
	levee.awaitTroubles("Redis is partly silent")
	s.redis.servers[1].Thaw()
	levee.awaitTroubles()
}

func TestRedisThatAnswersPingsCanStillBeTrouble(t *testing.T) {
	t.Parallel()
	for trouble, c := range map[string]struct {
		isCluster   bool
		fault, cure string
	}{
		"Redis is refusing Levee":        {false, "ACL SETUSER levee resetpass >other", "ACL SETUSER levee >pw"},
		"Redis is partly refusing Levee": {true, "ACL SETUSER levee resetpass >other", "ACL SETUSER levee >pw"},
		"Redis is read-only":             {false, "REPLICAOF 127.0.0.1 " + testserver.FreePort(t), "REPLICAOF NO ONE"},
		"Redis is partly down":           {true, "CLUSTER DELSLOTS 0", "CLUSTER ADDSLOTS 0"},
	} {
		t.Run(trouble, func(t *testing.T) {
			t.Parallel()
			s := newStack(t)
			if c.isCluster {
				s.redis = clusterTopology(t, 0)
			}
			s.redis.configure(cmd("ACL SETUSER levee on >pw ~* &* +@all"))
			s.redis.own = `{url: "redis://levee:pw@` + s.redis.server.Addr + `"}`
			levee, first := s.serve(), dial(t, s.redis.server.Addr)
			first.want(cmd("%s", c.fault), ok)
			levee.awaitTroubles(trouble)
			if levee.metric("levee_redis_up") != 0 {
				t.Error("Redis counts as up")
			}
			first.want(cmd("%s", c.cure), ok)
			levee.awaitTroubles()
		})
	}
}

func TestLostRightIsTrouble(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		for right, use := range map[string]command{"-del": cmd("DEL shop:1"), "-@scripting": getShop(2)} {
			s := newShops(t, 10)
			s.redis.configure(cmd("ACL SETUSER levee on >pw ~* &* +@all"))
			s.redis.own = `{url: "redis://levee:pw@` + s.redis.server.Addr + `"}`
			levee := s.serve(shopRule)
			s.redis.configure(cmd("ACL SETUSER levee %s", right))
			levee.dial().do(use)
			levee.awaitTroubles("Rule shop has failures")
		}
	})
}

func TestOneBadRowBreaksNoRule(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	levee := s.serve(`name: shop, key: "shop:{id}", table: shop, query: "SELECT id, (SELECT name FROM shop o WHERE o.id <= s.id) AS name FROM shop s WHERE id = :id"`)
	c := levee.dial()
	c.want(getShop(1), shop(1))
	c.wantPrefix(getShop(2), "-ERR levee: the rule's SQL fails for this key")
	levee.awaitTroubles("Rule shop has failures")
}

func TestKeysAndCausesAreShownOnlyToThisMachine(t *testing.T) {
	t.Parallel()
	levee := newShops(t, 10).serve(shopRule)
	c := levee.dial()
	c.pipeline(slices.Repeat([]command{getShop(7)}, 3000)...)
	c.pipeline(forIDsAsCommands(100, 3000)...)
	for _, header := range [][2]string{{"Accept", "*/*"}, {"X-Forwarded-For", "192.0.2.1"}, {"Host", "status.example"}} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+levee.admin+"/status.json", nil)
		check(t, err)
		request.Header.Set(header[0], header[1])
		request.Host = request.Header.Get("Host")
		response, err := (&http.Client{Timeout: patience}).Do(request)
		check(t, err)
		page, err := io.ReadAll(response.Body)
		check(t, errors.Join(err, response.Body.Close()))
		want := 0
		if header[0] == "Accept" {
			want = 1
		}
		for _, private := range []string{"LEVEE.EXPLAIN shop:7", "LEVEE.EXPLAIN", `"cause"`} {
			if got := strings.Count(string(page), private); got != want {
				t.Errorf("with %s, the page has %s %d times, want %d", header[0], private, got, want)
			}
		}
	}
}

func forIDsAsCommands(first, last int) (reads []command) {
	for id := first; id <= last; id++ {
		reads = append(reads, getShop(id))
	}
	return reads
}

func TestReloadTakesOverPasswordsFromFiles(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s, dir := newShops(t, 10).mayReplicate(), t.TempDir()
		save := func(name, password string) {
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(password+"\r\n"), 0o600))
		}
		save("mysql", s.db.Password)
		save("redis", "old")
		s.redis.configure(cmd("ACL SETUSER levee on >old ~* &* +@all"))
		s.redis.own = fmt.Sprintf(`{url: "redis://levee:${file:%s/redis}@%s"}`, dir, s.redis.server.Addr)
		s.dsn = strings.Replace(s.dsn, ":"+s.db.Password+"@", ":${file:"+dir+"/mysql}@", 1)
		proxy := testserver.NewProxy(t, s.db.Server.Addr)
		s.dsn = strings.Replace(s.dsn, s.db.Server.Addr, proxy.Addr, 1)
		const shopRule = shopRule + ", local: {max_bytes: 1MiB}"
		levee := s.serve(shopRule)

		const password = "n@w/#:1"
		save("mysql", password)
		save("redis", password)
		if len(s.redis.servers) > 1 { // a change that has reached only one node
			dial(t, s.redis.server.Addr).want(command{"ACL", "SETUSER", "levee", ">" + password}, ok)
		}
		levee.reload(s.config(shopRule), "MySQL refuses the new password")
		levee.awaitTroubles("The last reload has failed")
		if levee.metric("levee_reload_failures_total") != 1 || !strings.Contains(levee.Log(), "Redis refuses the new password") {
			t.Error("the failure was not counted, or Redis took a wrong password")
		}

		s.exec(fmt.Sprintf("ALTER USER '%s' IDENTIFIED BY '%s'", s.db.Name, password))
		s.redis.configure(command{"ACL", "SETUSER", "levee", "resetpass", ">" + password})
		levee.reload(s.config(shopRule), "msg=reloaded")
		proxy.Cut()
		check(t, proxy.Restore())
		s.redis.fromAll(cmd("CLIENT KILL USER levee"))
		c := levee.dial()
		eventually(t, "a row is cached over new connections", func() bool {
			return c.do(getShop(1)) == shop(1) && s.redis.do(getShop(1)) == shop(1)
		})
		eventually(t, "the local cache works", func() bool { return c.do(getShop(1)) == shop(1) && levee.reads("local") > 0 })
		s.rename(1, "renamed")
		eventually(t, "the binlog is followed again", func() bool { return c.do(getShop(1)) == shopNamed(1, "renamed") })
		if log := levee.Log(); strings.Contains(log, password) || strings.Contains(log, "need a restart") {
			t.Error("the log has the password, or asks for a restart")
		}
	})
}

func TestSocketDelayedShutdownAndJSONLog(t *testing.T) {
	t.Parallel()
	dir, removeDir, err := testserver.TempDir() // whose path is short enough
	check(t, err)
	defer removeDir()
	path := filepath.Join(dir, "levee.sock")
	yaml := strings.Replace(newShops(t, 10).config(shopRule), "listen: 127.0.0.1:0", "listen: unix:"+path+"\nshutdown_delay: 1h\nlog: {format: json}", 1)
	start := func() *instance {
		l := launch(t, yaml)
		match, err := l.WaitForLog(`"msg":"listening","listen":"\S+","admin":"(\S+?)"`)
		check(t, err)
		l.admin = match[1]
		return l
	}
	connect := func() *client {
		conn, err := net.Dial("unix", path)
		check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return &client{t: t, conn: conn, in: bufio.NewReader(conn)}
	}
	start().Kill()
	levee := start()
	_, err = launch(t, yaml).WaitForLog("listen: .*address already in use")
	check(t, err)
	wantPhrases(t, connect().do(cmd("CLIENT LIST")).body(), "addr="+path+":0")

	eventually(t, "Levee is ready", func() bool { return levee.status("/readyz") == http.StatusOK })
	levee.Signal(syscall.SIGTERM)
	eventually(t, "/readyz fails", func() bool { return levee.status("/readyz") == http.StatusServiceUnavailable })
	connect().want(getShop(1), shop(1))
	if n := levee.metric("levee_relayed_commands_total"); n != 2 || levee.metric("levee_relay_duration_seconds_count") == 0 {
		t.Errorf("Levee counts %d relayed commands, or has timed none", n)
	}
	for line := range strings.Lines(levee.Log()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("the log has %s", line)
		}
	}
}

func TestLogLevelChangesWithAReload(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	levee := s.serve()
	levee.reload(s.config()+"log: {level: warn}\nmax_clients: 5\n", "need a restart")
	levee.reload("{", "the configuration stays as it was")
	if strings.Contains(levee.Log(), "msg=reloaded") {
		t.Error("a line below the level was logged")
	}
	levee.reload(s.config(), "msg=reloaded")
}
