package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"levee/test/testserver"
)

func dialTLS(t *testing.T, addr string, config *tls.Config) *client {
	t.Helper()
	c := dial(t, addr)
	config = config.Clone()
	config.ServerName = "127.0.0.1"
	c.conn = tls.Client(c.conn, config)
	c.in = bufio.NewReader(c.conn)
	return c
}

func TestTLSOnEverySide(t *testing.T) {
	t.Parallel()
	cert, stranger := testserver.NewCertificate(t), testserver.NewCertificate(t)
	mysql := testserver.NewMySQL(t, "--ssl-cert="+cert.CertFile, "--ssl-key="+cert.KeyFile)
	s := newStackOn(t, mysql, shopTable, insertShops(1, 10, 1))
	s.exec(fmt.Sprintf("ALTER USER '%s' REQUIRE SSL", s.db.Name))
	port := testserver.FreePort(t)
	testserver.NewRedis(t, "--tls-port", port, "--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile, "--tls-ca-cert-file", cert.CertFile)
	config := func(redisCA string) string {
		return fmt.Sprintf(`{listen: "127.0.0.1:0", admin: "127.0.0.1:0", tls: {cert: %[1]q, key: %[2]q, client_ca: %[1]q},
redis: {url: "rediss://127.0.0.1:%[3]s", tls: {ca: %[4]q, cert: %[1]q, key: %[2]q}},
mysql: {dsn: %[5]q, timeout: 20s, tls: {ca: %[1]q}}, rules: [{%[6]s}]}`, cert.CertFile, cert.KeyFile, port, redisCA, s.dsn, shopRule)
	}
	levee := launch(t, config(cert.CertFile)).ready()

	yaml, errs, _ := (&adopter{stack: s}).run("init", "--redis", s.redis.server.URL(), "--dsn", s.dsn, "--mysql-ca", cert.CertFile)
	wantPhrases(t, yaml+errs, "    ca: ", "rules: []", "has no keys")

	c := dialTLS(t, levee.addr, cert.Client)
	c.want(getShop(1), shop(1))
	large := strings.Repeat("x", 8<<20)
	c.want(command{"ECHO", large}, bulk(large))
	if got := c.pipeline(cmd("BLPOP jobs 0.2"), cmd("PING")); got[1] != pong {
		t.Errorf("behind a blocking command: got %q", got)
	}

	for name, certificates := range map[string][]tls.Certificate{"no certificate": nil, "another's": stranger.Client.Certificates} {
		c := dialTLS(t, levee.addr, &tls.Config{RootCAs: cert.Client.RootCAs, Certificates: certificates})
		_, _ = c.conn.Write([]byte("PING\r\n"))
		if got, err := readReply(c.in); err == nil {
			t.Errorf("a client with %s got %q", name, got)
		}
	}

	_, err := launch(t, config(stranger.CertFile)).WaitForLog("certificate signed by unknown authority")
	check(t, err)
}
