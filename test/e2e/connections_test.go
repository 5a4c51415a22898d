package e2e

import (
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"levee/test/testserver"
)

func TestInstancesLeaveTheApplicationItsConnections(t *testing.T) {
	t.Parallel()
	const instances, allowed = 6, 40
	s := newStackOn(t, testserver.NewMySQL(t, fmt.Sprint("--max-connections=", allowed)), shopTable, insertShops(1, 1000, 1))
	rules := forIDs(1, 4, func(i int) string {
		return fmt.Sprintf(`name: shop%[1]d, key: "shop%[1]d:{id}", table: shop, columns: [id, name]`, i)
	})
	(&adopter{stack: s}).check(s.mayReplicate().config(rules...), 0, "so it has room for 15 more instances that are idle")
	all := forIDs(1, instances, func(int) *instance { return s.serve(rules...) })
	eventually(t, "each idle instance holds two connections", func() bool { return s.db.Connections(t) <= 2*instances })

	// An ALTER that waits for a transaction holds up every load.
	tx := s.uncommitted("SELECT * FROM shop WHERE id = 1")
	var work sync.WaitGroup
	work.Go(func() { s.exec("ALTER TABLE shop ADD note TEXT") })
	for n := range instances * 32 {
		c := all[n%instances].dial()
		work.Go(func() {
			time.Sleep(time.Duration(n) * 3 * time.Millisecond)
			c.do(cmd("GET shop%d:%d", 1+n/instances%4, n+1))
		})
	}
	time.Sleep(500 * time.Millisecond)
	for range 10 {
		application, err := sql.Open("mysql", s.dsn)
		check(t, err)
		if err := application.Ping(); err != nil {
			t.Errorf("the application cannot connect: %v", err)
		}
		check(t, application.Close())
		time.Sleep(50 * time.Millisecond)
	}
	check(t, tx.Rollback())
	work.Wait()
	all[0].dial().wantEventually(cmd("GET shop1:1000"), shop(1000))
}

func TestOpenConnectionsGoOnAfterThePasswordHasChanged(t *testing.T) {
	t.Parallel()
	s := newShops(t, 200)
	l := s.follow(shopRule)
	s.exec(fmt.Sprintf("ALTER USER %s IDENTIFIED BY 'another'", s.db.Name))
	l.awaitTroubles("MySQL is short of connections")

	var readers sync.WaitGroup
	for id := 1; id <= 50; id++ {
		c := l.dial()
		readers.Go(func() { c.want(getShop(id), shop(id)) })
	}
	readers.Wait()
	s.rename(1, "new")
	l.dial().wantEventually(getShop(1), shopNamed(1, "new"))

	s.dsn = s.dsnFor(s.db.Name + ":another")
	l.reload(s.config(shopRule), "reloaded")
	l.awaitTroubles()
}

func TestReloadTakesNewCertificatesForRedisAndMySQL(t *testing.T) {
	t.Parallel()
	old, next := testserver.NewCertificate(t), testserver.NewCertificate(t)
	mysqlArgs := func(c testserver.Certificate) []string {
		return []string{"--ssl-cert=" + c.CertFile, "--ssl-key=" + c.KeyFile}
	}
	port := testserver.FreePort(t)
	redisArgs := func(c testserver.Certificate) []string {
		return []string{"--tls-port", port, "--tls-cert-file", c.CertFile, "--tls-key-file", c.KeyFile, "--tls-ca-cert-file", c.CertFile}
	}
	mysql, redis := testserver.NewMySQL(t, mysqlArgs(old)...), testserver.NewRedis(t, redisArgs(old)...)
	s := newStackOn(t, mysql, shopTable, insertShops(1, 10, 1)).mayReplicate()
	config := func(ofRedis, ofMySQL testserver.Certificate) string {
		return fmt.Sprintf(`{listen: "127.0.0.1:0", admin: "127.0.0.1:0", redis: {url: "rediss://127.0.0.1:%s", tls: {ca: %[2]q, cert: %[2]q, key: %[3]q}},
mysql: {dsn: %q, timeout: 20s, tls: {ca: %q}}, rules: [{%s}]}`, port, ofRedis.CertFile, ofRedis.KeyFile, s.dsn, ofMySQL.CertFile, shopRule)
	}
	l := launch(t, config(old, old)).ready()
	l.reload(config(next, old), "redis.tls: the server works with the old certificates")
	l.reload(config(old, next), "mysql.tls: MySQL works with the old certificates")
	l.dial().want(getShop(1), shop(1))

	redis.Kill()
	mysql.Kill()
	check(t, redis.RestartWith(redisArgs(next)...))
	check(t, mysql.RestartWith(mysqlArgs(next)...))
	l.reload(config(next, next), "reloaded")
	eventually(t, "a miss is served", func() bool { return l.try(getShop(2)) == shop(2) && l.metric("levee_binlog_following") == 1 })
	if strings.Contains(l.Log(), "need a restart") {
		t.Error("the log asks for a restart")
	}
}

func TestStrongHitsDoNotGoByTheDatabasesClock(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t), shopTable, insertShops(1, 2, 1))
	l, c := s.followStrongly(strongRule)
	c.want(getShop(1), shop(1))
	for i := range 30 {
		s.inSession("SET timestamp = UNIX_TIMESTAMP() - 30", fmt.Sprintf("UPDATE shop SET name = '%d' WHERE id = 2", i), "SET timestamp = DEFAULT")
		time.Sleep(5 * time.Millisecond)
		c.want(getShop(1), shop(1))
	}
	if hits, lag := l.reads("hit"), l.metric("levee_binlog_lag_seconds"); hits < 25 || lag > 0 {
		t.Errorf("%d hits in 30 reads, and a lag of %d s", hits, lag)
	}
}

func TestLockedTableHoldsUpNoOtherRuleOnACrowdedServer(t *testing.T) {
	t.Parallel()
	s := newStackOn(t, testserver.NewMySQL(t, "--max-connections=50"), shopTable, insertShops(1, 100, 1), "CREATE TABLE other LIKE shop; INSERT INTO other SELECT * FROM shop")
	var held []*sql.Conn
	for range 39 {
		conn, err := s.db.Admin.Conn(t.Context())
		check(t, err)
		held = append(held, conn)
	}
	s.budgets = "timeout: 900ms"
	l := s.serve(shopRule, `name: other, key: "other:{id}", table: other, columns: [id]`)
	l.awaitTroubles("MySQL is short of connections")
	_, err := held[0].ExecContext(t.Context(), "LOCK TABLES other WRITE")
	check(t, err)
	for id := 1; id <= 4; id++ {
		l.dial().send(cmd("GET other:%d", id))
		time.Sleep(20 * time.Millisecond)
	}
	l.dial().want(getShop(1), shop(1))
	for _, conn := range held {
		check(t, conn.Close())
	}
}
