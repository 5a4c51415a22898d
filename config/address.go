package config

import (
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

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
