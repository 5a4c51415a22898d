package redis

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"levee/backend/redis/relay"
	"levee/wire"
)

// A ServerInfo is a Redis server's make, version, mode and role, as the server reports them.
type ServerInfo struct {
	// Make is Redis or Valkey.
	Make, Version string
	// Mode is standalone, cluster or sentinel.
	Mode    string
	Primary bool
}

// Identify asks the server that takes the commands without a key, by HELLO or, where
// that is disabled, by INFO.
func (s *Server) Identify(ctx context.Context) (ServerInfo, error) {
	return identify(ctx, s.Home().Shared(s.Login(0), 0))
}

func identify(ctx context.Context, link *relay.Link) (ServerInfo, error) {
	hello, helloErr := Ask(ctx, link, "HELLO", "2")
	field := func(name string) string { return string(hello.Field(name).Text()) }
	if field("mode") != "" {
		return ServerInfo{makeOf(field("server")), field("version"), field("mode"), field("role") == "master"}, nil
	}
	if helloErr != nil && !IsRefusal(helloErr) {
		return ServerInfo{}, helloErr
	}
	info, err := Ask(ctx, link, "INFO")
	if err != nil && !IsRefusal(err) {
		return ServerInfo{}, err
	}
	line := func(name string) string { return infoField(info, name) }
	id := ServerInfo{
		makeOf(line("server_name")), cmp.Or(line("valkey_version"), line("redis_version")),
		cmp.Or(line("server_mode"), line("redis_mode")), line("role") == "master",
	}
	if id.Mode == "" {
		return id, fmt.Errorf("neither HELLO nor INFO says what the server is: %w", cmp.Or[error](err, helloErr, Refusal("no mode is given")))
	}
	return id, nil
}

// runID returns the server's run_id, which differs between servers and changes at each restart. It is
// empty if INFO is refused.
func runID(ctx context.Context, link *relay.Link) (string, error) {
	info, err := Ask(ctx, link, "INFO", "server")
	if IsRefusal(err) {
		return "", nil
	}
	return infoField(info, "run_id"), err
}

func infoField(info wire.Frame, name string) string {
	_, rest, _ := strings.Cut(string(info.Text()), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func makeOf(server string) string {
	if server == "valkey" {
		return "Valkey"
	}
	return "Redis"
}
