package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"levee/backend/relay"
	"levee/resp/wire"
)

// An Identity is what a server says of itself.
type Identity struct {
	// Make is Redis or Valkey.
	Make, Version string
	// Mode is standalone, cluster or sentinel.
	Mode    string
	Primary bool
}

// Identify asks the server that takes the commands without a key.
func (s *Store) Identify(ctx context.Context) (Identity, error) {
	return identify(ctx, s.Pool().Shared(relay.Login{Credentials: s.Credentials()}, 0))
}

// identify asks by HELLO or, where that is disabled, by INFO.
func identify(ctx context.Context, link *relay.Link) (Identity, error) {
	hello, helloErr := Ask(ctx, link, "HELLO", "2")
	field := func(name string) string { return string(hello.Field(name).Text()) }
	if field("mode") != "" {
		return Identity{makeOf(field("server")), field("version"), field("mode"), field("role") == "master"}, nil
	}
	if helloErr != nil && !isRefusal(helloErr) {
		return Identity{}, helloErr
	}
	info, err := Ask(ctx, link, "INFO")
	if err != nil && !isRefusal(err) {
		return Identity{}, err
	}
	line := func(name string) string {
		_, rest, _ := strings.Cut(string(info.Text()), "\n"+name+":")
		value, _, _ := strings.Cut(rest, "\r")
		return value
	}
	id := Identity{
		makeOf(line("server_name")), cmp.Or(line("valkey_version"), line("redis_version")),
		cmp.Or(line("server_mode"), line("redis_mode")), line("role") == "master",
	}
	if id.Mode == "" {
		return id, fmt.Errorf("neither HELLO nor INFO says what the server is: %w", cmp.Or[error](err, helloErr, Refusal("no mode is given")))
	}
	return id, nil
}

func makeOf(server string) string {
	if server == "valkey" {
		return "Valkey"
	}
	return "Redis"
}

// Ask runs one command. An error reply is its ReplyError.
func Ask(ctx context.Context, link *relay.Link, args ...string) (wire.Frame, error) {
	replies, err := link.DoAll(ctx, wire.AppendCommand(nil, args...))
	if err != nil {
		return nil, err
	}
	return replies[0], ReplyError(replies[0])
}

// ReplyError returns an error reply as a Refusal, unless Redis is only unable to
// answer just now.
func ReplyError(reply wire.Frame) error {
	switch {
	case reply.HasPrefix("-BUSY "), reply.HasPrefix("-LOADING "):
		return fmt.Errorf("%w: %s", relay.ErrUnreachable, reply.Text())
	case reply.IsError():
		return Refusal(reply.Text())
	}
	return nil
}

func isRefusal(err error) bool {
	_, is := errors.AsType[Refusal](err)
	return is
}
