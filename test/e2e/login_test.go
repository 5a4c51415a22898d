package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"levee/test/testserver"
)

// disabling returns the arguments of a Redis that lacks the commands.
func disabling(commands ...string) (args []string) {
	for _, name := range commands {
		args = append(args, "--rename-command", name, "")
	}
	return args
}

// lockedRedis starts a Redis with a password, and a user "reader" who may only read shops.
func lockedRedis(t *testing.T, args ...string) *topology {
	t.Helper()
	args = append(args, "--requirepass", "secret", "--user", "reader", "on", ">pw", "+@all", "%R~shop:*")
	return &topology{t: t, server: testserver.NewRedis(t, args...), password: "secret"}
}

// login returns a client that has logged in, with the password "pw".
func (l *instance) login(user string) *client {
	l.t.Helper()
	c := l.dial()
	c.want(command{"AUTH", user, "pw"}, ok)
	return c
}

func (l *instance) waitForTwoOutageLogins() {
	l.t.Helper()
	eventually(l.t, "Levee knows who may read", func() bool { return l.metric("levee_outage_logins") == 2 })
}

func (l *instance) waitForLog(pattern string) {
	l.t.Helper()
	_, err := l.WaitForLog(pattern)
	check(l.t, err)
}

func (c *client) wantNoRow(command command) {
	c.t.Helper()
	c.send(command)
	if got, _ := readReply(c.in); strings.Contains(string(got), "Shop no.") {
		c.t.Errorf("%s: got %q", command, got)
	}
}

func TestOnlyRedissYesLetsAnyoneInWhateverIsDisabled(t *testing.T) {
	t.Parallel()
	for _, disabled := range []string{"RESET", "HELLO", "ACL", "CLIENT", "CONFIG", "INFO", "RESET HELLO", "RESET INFO CLIENT CONFIG"} {
		t.Run(disabled, func(t *testing.T) {
			t.Parallel()
			s := newWritableShops(t)
			s.redis = lockedRedis(t, disabling(strings.Fields(disabled)...)...)
			rule := throughRule
			if disabled == "ACL" {
				rule = shopRule
			}
			levee := s.serve(rule + ", local: {max_bytes: 1MiB}")
			owner := levee.dial()
			owner.want(cmd("AUTH secret"), ok)
			owner.want(setShop(1, "one"), ok)
			for range 5 {
				owner.want(getShops(1, 2), array(shopNamed(1, "one"), shop(2)))
			}
			owner.want(cmd("SELECT 1"), ok)
			owner.want(getShop(1), null)

			for _, command := range []command{
				setShop(2, "stolen"), getShop(2), cmd("DEL shop:2"), cmd("SELECT 0"), cmd("LEVEE.EXPLAIN shop:2"), cmd("LEVEE.STATS"), cmd("FLUSHALL"),
			} {
				levee.login("reader").want(getShop(2), shop(2))
				levee.dial().wantPrefix(command, "-NOAUTH")
			}
			stranger := levee.dial()
			stranger.wantPrefix(cmd("CLIENT SETNAME auth"), "-")
			stranger.wantPrefix(cmd("HELLO 3"), "-")
			stranger.wantPrefix(cmd("AUTH wrong"), "-WRONGPASS")
			stranger.wantPrefix(setShop(2, "stolen"), "-NOAUTH")
			reader := levee.login("reader")
			reader.wantPrefix(setShop(2, "stolen"), "-NOPERM")
			if got := s.rows(2, 2); got != array(shop(2)) {
				t.Errorf("the row is %q", got)
			}

			if disabled != "ACL" {
				levee.waitForTwoOutageLogins()
			}
			s.redis.server.Kill()
			levee.waitForLog("lost Redis")
			stranger.wantNoRow(getShop(3))
			levee.dial().wantNoRow(getShop(3))
			if disabled == "ACL" {
				reader.wantNoRow(getShop(3))
				wantPhrases(t, levee.Log(), "guarded reads fail while Redis is away")
			} else {
				reader.want(getShop(3), shop(3))
			}
		})
	}
}

func TestOpenRedisWithoutRESETServesAnonymousClients(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	s.redis.server = testserver.NewRedis(t, append(disabling("RESET"), "--user", "reader", "on", ">pw", "+@all", "%R~shop:*")...)
	levee := s.serve(throughRule)
	levee.login("reader").wantPrefix(cmd("HELLO 3"), "%")
	c := levee.dial()
	c.want(cmd("CLIENT GETNAME"), null)
	c.want(cmd("ACL WHOAMI"), bulk("default"))
	c.want(setShop(1, "one"), ok)
	c.want(getShop(1), shopNamed(1, "one"))
	c.wantPrefix(cmd("RESET"), "-ERR unknown command")
}

func TestClusterIsRecognisedWithoutHELLO(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis.server = testserver.NewCluster(t, 0, disabling("HELLO")...)[0]
	c := s.serve(shopRule).dial()
	c.want(getShops(1, 10), array(forIDs(1, 10, shop)...))
	if info := c.do(cmd("INFO")).body(); !strings.Contains(info, "_mode:standalone") {
		t.Errorf("INFO shows a cluster:\n%s", info)
	}
}

func TestRevocationThroughLeveeEndsTheGrantAtOnce(t *testing.T) {
	t.Parallel()
	for name, revocation := range map[string][]command{
		"DELUSER":  {cmd("ACL DELUSER nobody reader")},
		"SETUSER":  {cmd("ACL SETUSER reader resetkeys")},
		"password": {cmd("ACL SETUSER reader resetpass >other")},
		"MULTI":    {cmd("MULTI"), cmd("ACL SETUSER reader off"), cmd("EXEC")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 10)
			s.redis = lockedRedis(t)
			levee := s.serve(shopRule)
			owner := levee.dial()
			owner.want(cmd("AUTH secret"), ok)
			levee.login("reader").want(getShop(1), shop(1))
			levee.waitForTwoOutageLogins()

			owner.pipeline(revocation...)
			s.redis.server.Kill()
			levee.waitForLog("lost Redis")
			c := levee.dial()
			c.wantPrefix(cmd("AUTH reader pw"), "-ERR levee: ")
			c.wantNoRow(getShop(2))
			owner.want(getShop(2), shop(2))
		})
	}
}

func TestRefusalThatLeveeHasSeenEndsTheGrantAtOnce(t *testing.T) {
	t.Parallel()
	for name, refused := range map[string]command{"the read": getShop(9), "another key": cmd("GET other"), "a script": cmd("EVAL redis.call('GET','shop:9') 0")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 10)
			s.redis = lockedRedis(t)
			levee := s.serve(shopRule + ", local: {max_bytes: 1MiB}")
			c := levee.login("reader")
			levee.waitForTwoOutageLogins()
			eventually(t, "the key is copied", func() bool { return c.do(getShop(1)) == shop(1) && levee.reads("local") > 0 })

			s.redis.configure(cmd("ACL SETUSER reader resetkeys"))
			c.wantPrefix(refused, "-")
			s.redis.server.Freeze()
			c.wantNoRow(getShop(1))
		})
	}
}

func TestRefusedPasswordEndsItsGrantButAGuessDoesNot(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis = lockedRedis(t)
	levee := s.serve(shopRule)
	levee.login("reader").want(getShop(1), shop(1))
	levee.waitForTwoOutageLogins()

	s.redis.configure(cmd("ACL SETUSER reader resetpass >other"))
	levee.dial().wantPrefix(cmd("AUTH reader pw"), "-WRONGPASS")
	levee.dial().wantPrefix(cmd("AUTH default guess"), "-WRONGPASS")
	s.redis.server.Kill()
	levee.waitForLog("lost Redis")
	levee.dial().wantPrefix(cmd("AUTH reader pw"), "-ERR levee: ")
	owner := levee.dial()
	owner.want(cmd("AUTH secret"), ok)
	owner.want(append(getShops(1, 10), "shop:1"), array(append(forIDs(1, 10, shop), shop(1))...))
}

func TestLoginDuringAStallIsJudgedWhenRedisIsBack(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis = lockedRedis(t)
	s.redis.own = `{url: "redis://:secret@` + s.redis.server.Addr + `", timeout: 6s}`
	levee := s.serve(shopRule)
	old := levee.login("reader")
	old.want(getShop(1), shop(1))
	levee.waitForTwoOutageLogins()

	s.redis.configure(cmd("ACL SETUSER reader resetpass >other"))
	s.redis.server.Freeze()
	c := levee.dial()
	admitted := c.do(cmd("AUTH reader pw")) == ok
	s.redis.server.Thaw()
	// The old client's connection to Redis is still logged in.
	old.wantEventually(cmd("ACL WHOAMI"), bulk("reader"))
	c.send(cmd("ACL WHOAMI"))
	if got, _ := readReply(c.in); got == bulk("reader") {
		t.Errorf("an old password still works (admitted during the stall: %t)", admitted)
	}
}

func TestSelectorsGiveWhatKeyPatternsGive(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	s.redis = lockedRedis(t)
	s.redis.configure(command{"ACL", "SETUSER", "app", "on", ">pw", "+ping", "(+@all ~shop:*)"})
	// Its GET of any key that starts shop:l passes, and it has a pattern for every shop.
	s.redis.configure(command{"ACL", "SETUSER", "split", "on", ">pw", "+set", "~shop:*", "(+get ~shop:l*)"})
	levee := s.serve(throughRule)
	app, split := levee.login("app"), levee.login("split")
	app.want(setShop(1, "one"), ok)
	app.want(getShop(1), shopNamed(1, "one"))
	app.wantPrefix(cmd("LEVEE.STATS"), "*")
	split.wantPrefix(cmd("LEVEE.STATS"), "-NOPERM")
	levee.waitForTwoOutageLogins()

	s.redis.server.Kill()
	levee.waitForLog("lost Redis")
	app.want(getShop(2), shop(2))
	split.wantNoRow(getShop(2))
}

// writeDuringLoad has write run while a load of shop 1 is under way, and wants the new row afterwards.
func (s *stack) writeDuringLoad(gate *testserver.Gate, reader *client, write func()) {
	s.t.Helper()
	hold := gate.Hold(shopName(1))
	reader.send(getShop(1))
	hold.Wait(s.t)
	s.exec(renameShop1)
	write()
	hold.Release()
	reader.receive()
	reader.want(getShop(1), shopNamed(1, "new"))
}

func TestWriteThatRedisRunsAfterSayingNoStillVoids(t *testing.T) {
	t.Parallel()
	for name, writes := range map[string][]command{"DEL": {cmd("DEL shop:1")}, "MULTI": {cmd("MULTI"), cmd("DEL shop:1"), cmd("EXEC")}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 10)
			s.redis.configure(cmd("ACL SETUSER late on >pw +@all"))
			toRedis := testserver.NewGate(t, s.redis.server.Addr)
			s.redis.own = `{url: "redis://` + toRedis.Addr + `", timeout: 30s}`
			gate := s.gate()
			levee := s.serve(shopRule)
			writer := levee.login("late")
			s.writeDuringLoad(gate, levee.dial(), func() {
				verdict := toRedis.Hold("no permissions")
				writer.send(writes...)
				verdict.Wait(t)
				s.redis.configure(cmd("ACL SETUSER late allkeys"))
				verdict.Release()
				for range writes {
					if got := writer.receive(); got.startsWith("-") {
						t.Fatalf("the write got %q", got)
					}
				}
			})
		})
	}
}

// documentedRights returns the ACL line of the manual, with more rights after it.
func documentedRights(t *testing.T, more ...string) command {
	t.Helper()
	manual, err := os.ReadFile("../../docs/operations.md")
	check(t, err)
	var line command
	for _, word := range regexp.MustCompile(`"[^"]*"|\S+`).FindAllString(regexp.MustCompile(`(?m)^ACL SETUSER levee .*`).FindString(string(manual)), -1) {
		line = append(line, strings.Trim(word, `"`))
	}
	return slices.Concat(line, more)
}

// restrict makes Levee work as the user of the manual.
func (r *topology) restrict(more ...string) {
	r.t.Helper()
	r.configure(documentedRights(r.t, more...))
	r.own = `{url: "redis://levee:PASSWORD@` + r.server.Addr + `"}`
}

func (r *topology) wantNothingRefused() {
	r.t.Helper()
	if log := r.fromAll(cmd("ACL LOG")); strings.Contains(log, "levee") {
		r.t.Errorf("Redis refused Levee's user:\n%q", log)
	}
}

func TestDocumentedRightsServeEveryFeatureAndNoMore(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	s.redis.server = testserver.NewRedis(t, "--rename-command", "SADD", "BF.ADD")
	s.redis.restrict("~shop-ids")
	rule := func(name, settings string) string {
		return "name: " + name + `, key: "cache:` + name + `:{id}", table: shop, columns: [id, name], ` + settings
	}
	levee := s.follow(rule("shop", `stale: forever, ttl: 300ms, warm: "SELECT 9", local: {max_bytes: 1MiB}`),
		rule("through", "write: through, db: 1"), rule("behind", "write: behind"), rule("seeded", "index: {filter: shop-ids, confirm: false}"))
	c := levee.dial()
	eventually(t, "the key is copied", func() bool { return c.do(cmd("GET cache:shop:1")) == shop(1) && levee.reads("local") > 0 })
	eventually(t, "it is refreshed", func() bool {
		return c.do(cmd("GET cache:shop:1")) == shop(1) && levee.statements("refresh") > 0
	})
	c.want(cmd("DEL cache:shop:2"), integer(0))
	c.want(cmd("MGET cache:shop:2 cache:shop:99 cache:seeded:99"), array(shop(2), null, null))
	c.want(cmd("BF.ADD visitors ann"), integer(1))
	c.want(cmd("BF.ADD shop-ids 50"), integer(1))
	c.wantPrefix(cmd("LEVEE.EXPLAIN cache:shop:1"), "*")
	c.wantPrefix(cmd("LEVEE.STATS"), "*")
	c.want(cmd(`SET cache:behind:3 {"name":"three"}`), ok)
	c.want(command{"SET", "cache:behind:4", shopNamed(4, shopName(5)).body()}, ok)
	c.wantEventually(cmd("GET cache:shop:3"), shopNamed(3, "three"))
	c.wantEventually(cmd("LEVEE.RETRY behind"), integer(1))
	c.want(cmd("WAIT 0 0"), integer(0))
	c.want(cmd("SELECT 1"), ok)
	c.want(cmd(`SET cache:through:6 {"name":"six"}`), ok)
	s.exec("TRUNCATE shop")
	eventually(t, "the rule is swept", func() bool { return levee.sweeps() > 0 })
	s.redis.wantNothingRefused()
	if strings.Contains(levee.Log(), "ACL SETUSER") {
		t.Errorf("Levee asked for more rights:\n%s", levee.Log())
	}

	own := s.redis.dial()
	own.want(cmd("AUTH levee PASSWORD"), ok)
	for _, needless := range []string{"SCRIPT FLUSH", "FLUSHALL", "GET visitors", "DEL visitors", "FUNCTION FLUSH", "PUBLISH a b", "ACL DELUSER a"} {
		own.wantPrefix(strings.Fields(needless), "-NOPERM")
	}
}

func TestDocumentedRightsFollowAScriptsRedirect(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis = clusterTopology(t, 0)
	s.redis.restrict()
	c := s.serve(`name: shop, key: "cache:{id}", table: shop, columns: [id, name]`).dial()
	c.want(cmd("MGET cache:1 cache:2 cache:3"), array(shop(1), shop(2), shop(3)))

	// The slot of b, 3300, starts to move from the first node to the second.
	from, to := dial(t, s.redis.servers[0].Addr), dial(t, s.redis.servers[1].Addr)
	to.want(cmd("CLUSTER SETSLOT 3300 IMPORTING %s", from.do(cmd("CLUSTER MYID")).body()), ok)
	from.want(cmd("CLUSTER SETSLOT 3300 MIGRATING %s", to.do(cmd("CLUSTER MYID")).body()), ok)
	c.want(command{"EVAL", "return redis.call('INCR', KEYS[1])", "1", "b"}, integer(1))
	s.redis.wantNothingRefused()
}
