package adopt

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Servers has the flags that stand for the settings before the rules. Any may be empty.
type Servers struct {
	Listen, Admin, Redis, DSN       string
	Sentinel                        Sentinel
	RedisTLS, SentinelTLS, MySQLTLS TLSFiles
}

// Sentinel has the flags of redis.sentinel. Commas separate the Addrs.
type Sentinel struct{ Master, Addrs, Username, Password string }

// TLSFiles has the flags of a tls section.
type TLSFiles struct{ CA, Cert, Key string }

func (s Servers) logins() (redis, sentinel, mysql login) {
	return cutURL(cmp.Or(s.Redis, "redis://127.0.0.1:6379")), bareLogin(s.Sentinel.Password, "SENTINEL_PASSWORD"), cutDSN(s.DSN)
}

// preamble returns the comments that start a file.
func (s Servers) preamble() []string {
	lines := []string{"# Test this file with: levee check --config FILE"}
	redis, sentinel, mysql := s.logins()
	for _, l := range []login{redis, sentinel, mysql} {
		if l.variable != "" && !strings.HasPrefix(l.variable, "file:") {
			lines = append(lines, "# Set "+l.variable+" in the environment, to the password as it is.")
		}
	}
	return lines
}

// lines returns the settings, with each login as spell gives it.
func (s Servers) lines(spell func(login) string) []string {
	redis, sentinel, mysql := s.logins()
	quoted := func(name string, l login) []string {
		if spell(l) == "" {
			return nil
		}
		return []string{name + ": " + strconv.Quote(spell(l))}
	}
	return slices.Concat(
		setting("listen", cmp.Or(s.Listen, "127.0.0.1:6380")),
		setting("admin", cmp.Or(s.Admin, "127.0.0.1:9380")),
		section("redis", quoted("url", redis), s.RedisTLS.lines(),
			section("sentinel", setting("master", s.Sentinel.Master), s.Sentinel.addrLines(),
				setting("username", s.Sentinel.Username), quoted("password", sentinel), s.SentinelTLS.lines())),
		section("mysql", quoted("dsn", mysql), s.MySQLTLS.lines()),
	)
}

func (s Sentinel) addrLines() []string {
	var addrs []string
	for addr := range strings.FieldsSeq(strings.ReplaceAll(s.Addrs, ",", " ")) {
		addrs = append(addrs, scalar(addr))
	}
	if addrs == nil {
		return nil
	}
	return []string{fmt.Sprintf("addrs: [%s]", strings.Join(addrs, ", "))}
}

func (f TLSFiles) lines() []string {
	return section("tls", setting("ca", f.CA), setting("cert", f.Cert), setting("key", f.Key))
}
