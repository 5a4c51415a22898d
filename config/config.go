// Package config reads Levee's configuration file. A Config that it returns
// has every default applied and passed every check that needs no server.
package config

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"time"
)

// Config is the whole file.
type Config struct {
	// Listen is host:port, or a path after UnixPrefix.
	Listen string
	Admin  string
	// ShutdownDelay is how long /readyz fails before the listener closes.
	ShutdownDelay time.Duration
	Log           Log
	// ProtectedMode keeps remote clients out while Redis needs no password.
	ProtectedMode bool
	MaxClients    int
	// TLS is nil if clients connect in plain text.
	TLS   *tls.Config
	Redis Redis
	// MainDatabase is the one that rules read unless they name another. Its DSN may be empty.
	MainDatabase Database
	// Databases has the named databases, in the file's order.
	Databases []Database
	Rules     []Rule
}

// UnixPrefix starts the address of a Unix socket.
const UnixPrefix = "unix:"

// Log says what is logged, and how.
type Log struct {
	IsJSON bool
	Level  slog.Level
}

// Redis names the server that Levee relays to.
type Redis struct {
	// URL's credentials serve Levee's own work, never a client's commands.
	URL      Secret
	Sentinel Sentinel
	// Timeout is how long one connection may be silent while Redis answers on others,
	// and how long Redis may be out of reach before it counts as down.
	Timeout time.Duration
	TLS     ClientTLS
}

// Sentinel names the sentinels that know the primary. There are none if Master is empty.
type Sentinel struct {
	Master   string
	Addrs    []string
	Username string
	Password Secret
	TLS      ClientTLS
}

// IsLocal reports whether the URL names this machine's loopback interface.
func (r Redis) IsLocal() bool {
	u, err := url.Parse(string(r.URL))
	return err == nil && r.Sentinel.Master == "" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback())
}

// Account identifies the servers and the users, without their passwords. A reload cannot change it.
func (r Redis) Account() string {
	address := string(r.URL)
	if u, err := url.Parse(address); err == nil {
		u.User = url.User(cmp.Or(u.User.Username(), "default"))
		address = u.String()
	}
	return fmt.Sprintln(address, r.Sentinel.Master, r.Sentinel.Addrs, r.Sentinel.Username)
}
