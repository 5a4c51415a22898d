//go:build builds

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"levee/test/testserver"
)

func TestOldRedisStopsStartUpEvenWithoutRules(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.server = testserver.Redis62.NewRedis(t)
	s.wantRefusal(nil, "Redis 6.2.6 is too old", "upgrade to Redis 7.0")
}

func TestRedisThatComesBackTooOldIsNotUsed(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	levee := s.serve()
	s.redis.server.Kill()
	testserver.Redis62.NewRedis(t, "--port", s.redis.server.Port())
	levee.waitForLog("too old")
	levee.dial().wantPrefix(cmd("BLPOP jobs 0"), "-ERR levee: this Redis cannot be used")
	if status := levee.status("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("/readyz is %d", status)
	}
}

func TestEarlyMySQLIsToldTheVersionThatItNeeds(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.EarlyMySQL.NewMySQL(t), shopTable)
	s.wantRefusal([]string{shopRule}, "MySQL 8.0.19 is too old", "upgrade to MySQL 8.0.33")
	_, errs, _ := (&adopter{stack: s}).run("init", "--redis", s.redis.server.URL(), "--dsn", s.dsn, "--table", "shop", "--key", "shop:{id}")
	wantPhrases(t, errs, "upgrade to MySQL 8.0.33")
}

func TestNoClientIsTheUserOfLeveesCertificate(t *testing.T) {
	t.Parallel()
	open, locked := []string{"--user", "default", "on", "nopass", "+@all", "-flushall", "~other:*"}, []string{"--requirepass", "secret"}
	for _, build := range []testserver.Build{testserver.Redis88, testserver.Valkey91} {
		for name, args := range map[string][]string{
			"open": open, "open without RESET": slices.Concat(disabling("RESET"), open),
			"locked": locked, "locked without RESET": slices.Concat(disabling("RESET"), locked),
		} {
			t.Run(string(build)+" "+name, func(t *testing.T) {
				t.Parallel()
				cert, port := testserver.NewCertificate(t), testserver.FreePort(t)
				s := newWritableShops(t)
				s.redis.server = build.NewRedis(t, append(args, "--tls-port", port, "--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile,
					"--tls-ca-cert-file", cert.CertFile, "--tls-auth-clients-user", "CN",
					"--user", cert.Name, "on", "+@all", "~*", "--user", "app", "on", ">pw", "+@all", "~shop:*")...)
				s.redis.own = fmt.Sprintf(`{url: "rediss://127.0.0.1:%s", tls: {ca: %[2]q, cert: %[2]q, key: %[3]q}}`, port, cert.CertFile, cert.KeyFile)
				levee := s.serve(throughRule)
				app := levee.login("app")
				app.want(setShop(2, "two"), ok)
				app.want(getShops(1, 2), array(shop(1), shopNamed(2, "two")))
				app.want(cmd("WAIT 0 0"), integer(0))
				app.want(cmd("ACL WHOAMI"), bulk("app"))

				for _, command := range []command{
					cmd("ACL WHOAMI"), cmd("FLUSHALL"), getShop(1), setShop(1, "stolen"), cmd("BLPOP shop:9 0.01"), cmd("CLIENT SETNAME auth"), cmd("SELECT 0"),
				} {
					direct, c := s.redis.dialAnonymously(), levee.dial()
					for range 2 {
						if got, want := c.do(command), direct.do(command); got[:min(len(got), 7)] != want[:min(len(want), 7)] {
							t.Errorf("%s: got %q, where the default user gets %q", command, got, want)
						}
						command = cmd("FLUSHALL")
					}
				}
				s.redis.server.Kill()
				levee.waitForLog("lost Redis")
				levee.dial().wantNoRow(getShop(3))
			})
		}
	}
}

func TestUserOfOneValkeyDatabaseVoidsAndWritesThereOnly(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	s.redis.server = testserver.Valkey91.NewRedis(t)
	s.redis.configure(cmd("ACL SETUSER one on >pw +@all ~* db=1"))
	s.redis.configure(cmd("ACL SETUSER zero on >pw +@all ~* db=0"))
	gate := s.gate()
	levee := s.serve(throughRule + ", db: 1")
	reader, writer := levee.login("one"), levee.login("one")
	reader.want(cmd("SELECT 1"), ok)
	writer.want(cmd("SELECT 1"), ok)
	s.writeDuringLoad(gate, reader, func() { writer.want(cmd("DEL shop:1"), integer(0)) })
	writer.want(setShop(2, "two"), ok)

	writer.want(cmd("AUTH zero pw"), ok)
	writer.wantPrefix(setShop(2, "stolen"), "-NOPERM")
	if got := s.rows(2, 2); got != array(shopNamed(2, "two")) {
		t.Errorf("the row is %q", got)
	}
}

func TestNodeOfAClusterWithSeveralPrimariesHasNoCompleteLog(t *testing.T) {
	t.Parallel()
	for kind, start := range map[string]func(testing.TB) *testserver.MySQL{
		"Galera": testserver.NewGalera,
		"multi-primary Group Replication": func(t testing.TB) *testserver.MySQL {
			return testserver.MySQL80.NewMySQL(t, "--plugin-load-add=group_replication.so", "--group-replication-start-on-boot=OFF",
				"--group-replication-group-name=aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa", "--group-replication-single-primary-mode=OFF")
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newStackOn(t, start(t), shopTable, insertShops(1, 3, 1)).mayReplicate()
			s.wantIncomplete(shopRule, "a node of a "+kind+" cluster")
		})
	}
}
