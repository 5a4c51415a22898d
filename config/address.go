package config

import (
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/redis/go-redis/v9"
)

func parseListen(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil || !isPort(port) || strings.ContainsAny(host, " /@*") {
		return "", errors.New(`must be host:port, such as 127.0.0.1:6380, or ":6380" for every interface`)
	}
	return text, nil
}

func parseListenOrSocket(text string) (string, error) {
	// Every system allows a socket's path to be this long.
	const maxPath = 103
	path, isSocket := strings.CutPrefix(text, UnixPrefix)
	switch {
	case strings.HasPrefix(text, "/"):
		return "", errors.New("is a path; write unix: before it")
	case !isSocket || isPort(path):
		return parseListen(text)
	case path == "" || len(path) > maxPath:
		return "", errors.New("needs a path of 1 to 103 bytes, as in unix:/run/levee/levee.sock")
	}
	return text, nil
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

// checkRedisURL drops the parsers' own errors, which quote the URL.
func checkRedisURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "redis" && u.Scheme != "rediss" || u.Hostname() == "" ||
		u.Port() != "" && !isPort(u.Port()) || strings.Contains(text, "#") || strings.Contains(u.Path+u.RawQuery, "@") {
		return errors.New("must look like redis://user:password@host:6379, or rediss:// for TLS; " +
			"percent-encode a password that holds # / ? or %, or pass it as ${VARIABLE}")
	}
	options, err := redis.ParseURL(text)
	switch {
	case err != nil:
		return errors.New("has a path or an option that is not understood; end it after the port")
	case options.DB != 0:
		return errors.New("must not choose a database, since each client selects its own; remove the number and set db in the rules")
	}
	return nil
}

// parseDSN drops the driver's own errors, which quote parts of the DSN.
func parseDSN(text string) (Secret, error) {
	const form = "user:password@tcp(host:3306)/database"
	if text == "" {
		return "", nil
	}
	if slices.ContainsFunc([]string{"mysql://", "mariadb://", "jdbc:"}, func(scheme string) bool { return strings.HasPrefix(text, scheme) }) {
		return "", errors.New("is a URL; write it as " + form)
	}
	// The driver panics on this one option.
	_, options, _ := strings.Cut(text[strings.LastIndex(text, "/")+1:], "?")
	if strings.Contains("&"+options, "&strict=") {
		return "", errors.New("has the option strict, which the driver no longer supports; remove it")
	}
	dsn, err := mysql.ParseDSN(text)
	if err != nil || !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, dsn.Net) {
		return "", errors.New("must look like " + form + ", with only valid driver options after a ?")
	}
	return Secret(text), nil
}
