package adopt

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"levee/config"
)

// Servers has the flags that stand for the settings before the rules. Any may be empty.
type Servers struct {
	DSN      string   `group:"To print a new file" placeholder:"DSN" help:"The database, as user:password@tcp(host:3306)/database for MySQL, or postgres://user:password@host/database."`
	Redis    string   `group:"To print a new file" placeholder:"URL" help:"The application's Redis (redis://127.0.0.1:6379)."`
	Listen   string   `group:"To print a new file" placeholder:"ADDR" help:"Where Redis clients will connect (127.0.0.1:6380)."`
	Admin    string   `group:"To print a new file" placeholder:"ADDR" help:"Where the admin port will listen (127.0.0.1:9380)."`
	Sentinel Sentinel `group:"Sentinel" embed:"" prefix:"sentinel-"`

	RedisTLS    TLSFiles `group:"TLS" embed:"" prefix:"redis-"`
	SentinelTLS TLSFiles `group:"TLS" embed:"" prefix:"sentinel-"`
	MySQLTLS    TLSFiles `group:"TLS" embed:"" prefix:"mysql-"`
	PostgresTLS TLSFiles `group:"TLS" embed:"" prefix:"postgres-"`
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

// lines returns a file up to its rules. It moves each password into the environment
// variable that the file names, so that init connects by the very lines that it prints.
func (s Servers) lines() []string {
	redis, redisNote := hidePassword(cmp.Or(s.Redis, "redis://127.0.0.1:6379"), inURL, "REDIS_PASSWORD")
	sentinel, sentinelNote := hidePassword(s.Sentinel.Password, alone, "SENTINEL_PASSWORD")
	database, databaseNote := s.databaseLines()
	return slices.Concat(
		[]string{"# Test this file with: levee check --config FILE"}, redisNote, sentinelNote, databaseNote,
		setting("listen", cmp.Or(s.Listen, "127.0.0.1:6380")),
		setting("admin", cmp.Or(s.Admin, "127.0.0.1:9380")),
		section("redis", rawSetting("url", redis), s.RedisTLS.lines(),
			section("sentinel", setting("master", s.Sentinel.Master), s.Sentinel.addrLines(),
				setting("username", s.Sentinel.Username), rawSetting("password", sentinel), s.SentinelTLS.lines())),
		database,
	)
}

// databaseLines keeps TLS flags that were given for the other kind of database, so that the config reader
// reports the mistake.
func (s Servers) databaseLines() (lines, note []string) {
	var mysql, postgres string
	if config.KindOf(s.DSN) == config.PostgreSQL {
		postgres, note = hidePassword(s.DSN, inURL, "PGPASSWORD")
	} else {
		mysql, note = hidePassword(s.DSN, inDSN, "MYSQL_PASSWORD")
	}
	return append(section("mysql", rawSetting("dsn", mysql), s.MySQLTLS.lines()), section("postgres", rawSetting("dsn", postgres), s.PostgresTLS.lines())...), note
}

var (
	// Each of these matches a password, with the text before and after it.
	inURL = regexp.MustCompile(`(?s)^([^:]*://[^:]*:)(.*)(@[^@]*)$`)
	inDSN = regexp.MustCompile(`(?s)^([^:]*:)(.*)(@[^@]*/[^/]*)$`)
	alone = regexp.MustCompile(`(?s)^()(.*)()$`)

	variableReference = regexp.MustCompile(`^\$\{(\w+|file:[^}]+)\}$`)
)

// hidePassword puts a variable in the place of the password, unless that is one already.
// In a URL, a password is percent-encoded or, failing that, taken as it is.
func hidePassword(text string, place *regexp.Regexp, variable string) (hidden string, note []string) {
	match := place.FindStringSubmatch(text)
	if match == nil || match[2] == "" {
		return plain(text), nil
	}
	before, password, after := match[1], match[2], match[3]
	if given := variableReference.FindStringSubmatch(password); given != nil {
		variable = given[1]
	} else {
		if decoded, err := url.PathUnescape(password); err == nil && place == inURL {
			password = decoded
		}
		_ = os.Setenv(variable, password) // or the parser says that it is not set
	}
	if !strings.HasPrefix(variable, "file:") {
		note = []string{"# Set " + variable + " in the environment, to the password as it is."}
	}
	return plain(before) + "${" + variable + "}" + plain(after), note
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
