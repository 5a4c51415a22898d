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
	DSN      string   `group:"To print a new file" placeholder:"DSN" help:"The database, as user:password@tcp(host:3306)/database."`
	Redis    string   `group:"To print a new file" placeholder:"URL" help:"The application's Redis (redis://127.0.0.1:6379)."`
	Listen   string   `group:"To print a new file" placeholder:"ADDR" help:"Where Redis clients will connect (127.0.0.1:6380)."`
	Admin    string   `group:"To print a new file" placeholder:"ADDR" help:"Where the admin port will listen (127.0.0.1:9380)."`
	Sentinel Sentinel `group:"Sentinel" embed:"" prefix:"sentinel-"`

	RedisTLS    TLSFiles `group:"TLS" embed:"" prefix:"redis-"`
	SentinelTLS TLSFiles `group:"TLS" embed:"" prefix:"sentinel-"`
	MySQLTLS    TLSFiles `group:"TLS" embed:"" prefix:"mysql-"`
}

// Sentinel has the flags of redis.sentinel.
type Sentinel struct {
	Master   string `placeholder:"NAME" help:"The primary's name."`
	Addrs    string `placeholder:"ADDR,..." help:"The sentinels."`
	Username string `placeholder:"USER" help:"The sentinels' own user."`
	Password string `placeholder:"PASSWORD" help:"The sentinels' own password."`
}

// TLSFiles has the flags of a tls section.
type TLSFiles struct {
	CA   string `placeholder:"FILE" help:"The authorities that verify this server."`
	Cert string `placeholder:"FILE" help:"Levee's certificate for it."`
	Key  string `placeholder:"FILE" help:"That certificate's key."`
}

func (s Servers) logins() (redis, sentinel, mysql splitDSN) {
	return cutURL(cmp.Or(s.Redis, "redis://127.0.0.1:6379")), bareLogin(s.Sentinel.Password, "SENTINEL_PASSWORD"), cutDSN(s.DSN)
}

// preamble returns the comments that start a file.
func (s Servers) preamble() []string {
	lines := []string{"# Test this file with: levee check --config FILE"}
	redis, sentinel, mysql := s.logins()
	for _, l := range []splitDSN{redis, sentinel, mysql} {
		if l.variable != "" && !strings.HasPrefix(l.variable, "file:") {
			lines = append(lines, "# Set "+l.variable+" in the environment, to the password as it is.")
		}
	}
	return lines
}

// lines returns the settings, with each login as spell gives it.
func (s Servers) lines(spell func(splitDSN) string) []string {
	redis, sentinel, mysql := s.logins()
	quoted := func(name string, l splitDSN) []string {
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
