package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
)

// The forms of a DSN, as messages show them.
const (
	mysqlForm    = "user:password@tcp(host:3306)/database"
	postgresForm = "postgres://user:password@host:5432/database"
)

// readMainDatabase reads the one of mysql and postgres that has a DSN.
func readMainDatabase(s *section, needed bool) Database {
	my, pg := s.get("mysql").section(), s.get("postgres").section()
	isPostgres := pg.written != nil
	main, other := readDatabase(my, MySQL, needed && !isPostgres), readDatabase(pg, PostgreSQL, needed && isPostgres)
	if isPostgres && my.written != nil {
		pg.failf("cannot stand beside mysql; move one of the two under databases, and name it in its rules")
	}
	if isPostgres {
		return other
	}
	return main
}

func readDatabases(s setting) (databases []Database) {
	for _, entry := range s.entries() {
		if !isName(entry.name) {
			s.failf("a database's name must have only letters, digits, _, - and .")
			continue
		}
		settings := entry.section()
		kind := KindOf(settings.get("dsn").string())
		d := readDatabase(settings, kind, true)
		d.Name = entry.name
		databases = append(databases, d)
		refuseOtherKind(settings, kind)
	}
	return databases
}

// refuseOtherKind fails the settings that only the other kind of database has.
func refuseOtherKind(s *section, kind DatabaseKind) {
	others := []setting{s.get("wal"), s.get("wal_dsn"), s.get("publication")}
	if kind == PostgreSQL {
		others = []setting{s.get("binlog")}
	}
	for _, other := range others {
		if !other.empty() {
			other.failf("is no setting of %s, which dsn names; remove it", kind)
		}
	}
}

func readDatabase(s *section, kind DatabaseKind, needed bool) Database {
	d, form := Database{Kind: kind}, mysqlForm
	if kind == PostgreSQL {
		d.DSN, form = readPostgresURL(s.get("dsn")), postgresForm
	} else {
		d.DSN = read(s.get("dsn"), "", parseMySQLDSN)
	}
	d.TLS = readClientTLS(s.get("tls").section())
	d.Feed = oneOf(s.get(d.logSetting()), FeedAuto, FeedRequired, FeedNever)
	if kind == PostgreSQL {
		d.FeedDSN, d.Publication = readPostgresURL(s.get("wal_dsn")), read(s.get("publication"), "levee", parsePublication)
	}
	d.MaxConns, d.MaxQPS = s.get("max_conns").int(16, 2), s.get("max_qps").int(15_000, 10)
	d.Timeout = s.get("timeout").duration(time.Second)
	if needed && d.DSN == "" {
		s.get("dsn").failf("missing, and rules need a database; set it to %s", form)
	}
	return d
}

// parseMySQLDSN drops the driver's own errors, which quote parts of the DSN.
func parseMySQLDSN(text string) (Secret, error) {
	switch {
	case text == "":
		return "", nil
	case KindOf(text) == PostgreSQL:
		return "", errors.New("is PostgreSQL's; put it under postgres, in the place of mysql")
	case slices.ContainsFunc([]string{"mysql://", "mariadb://", "jdbc:"}, func(scheme string) bool { return strings.HasPrefix(text, scheme) }):
		return "", errors.New("is a URL; write it as " + mysqlForm)
	}
	// The driver panics on this one option.
	_, options, _ := strings.Cut(text[strings.LastIndex(text, "/")+1:], "?")
	if strings.Contains("&"+options, "&strict=") {
		return "", errors.New("has the option strict, which the driver no longer supports; remove it")
	}
	dsn, err := mysql.ParseDSN(text)
	if err != nil || !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, dsn.Net) {
		return "", errors.New("must look like " + mysqlForm + ", with only valid driver options after a ?")
	}
	return Secret(text), nil
}

// postgresURL has a group each for the scheme with the user, the password with its colon, the
// servers, the database and the parameters. The driver would take a stray @ for a part of any of them.
var postgresURL = regexp.MustCompile(`^(postgres(?:ql)?://[^:@/?#]*)(:[^@/?#]*)?(@[^@/?#]*)/([^@/?#]+)(\?[^@#]*)?$`)

// readPostgresURL drops the driver's own errors, which quote the URL.
func readPostgresURL(s setting) Secret {
	text, _ := s.expanded(escapeUserinfo)
	text = strings.TrimSpace(text)
	parts := postgresURL.FindStringSubmatch(text)
	switch {
	case text == "":
	case parts == nil:
		s.failf("must look like %s; percent-encode a password that holds @ # / ? or %%, or pass it as ${VARIABLE}", postgresForm)
	case strings.Contains(parts[5], "password="):
		s.failf("has a password among its parameters; write it as in %s", postgresForm)
	default:
		if _, err := pgconn.ParseConfig(text); err == nil {
			return Secret(text)
		}
		s.failf("has a port, a parameter or a %% that is not valid, or names a file that cannot be read")
	}
	return ""
}

var isPublication = regexp.MustCompile(`^\w{1,63}$`).MatchString

func parsePublication(text string) (string, error) {
	if !isPublication(text) {
		return "", errors.New("must have 1 to 63 letters, digits and _")
	}
	return text, nil
}
