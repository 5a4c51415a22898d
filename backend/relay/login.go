package relay

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"

	"levee/internal/direct"
	"levee/resp/wire"
)

// Credentials are the arguments of an AUTH that Redis accepted. The zero
// value is a client that sent none.
type Credentials struct {
	User     string
	Password string
}

// Given reports whether c is more than the zero value.
func (c Credentials) Given() bool { return c.User != "" }

// Auth returns the AUTH request. For the zero value, it succeeds if Redis lets
// new connections in without a password.
func (c Credentials) Auth() []byte {
	return wire.AppendCommand(nil, "AUTH", cmp.Or(c.User, "default"), c.Password)
}

// A Login is the state that clients must agree on to share a Link.
type Login struct {
	Credentials
	DB    int
	RESP3 bool
}

// connect opens a connection and checks each step of the login, so that no
// client's command can run as another user or in another database.
func connect(ctx context.Context, dial Dialer, login Login) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err := login.replay(conn); err != nil {
		return nil, err
	}
	if !stop() {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, ctx.Err())
	}
	if _, plain := conn.(syscall.Conn); plain {
		return direct.Wrap(conn), nil
	}
	return conn, nil
}

func (l Login) replay(conn io.ReadWriter) error {
	var x Exchange
	if l.Given() {
		x.Add(l.Auth())
	}
	if l.DB != 0 {
		x.Add(wire.AppendCommand(nil, "SELECT", strconv.Itoa(l.DB)))
	}
	if l.RESP3 {
		x.Add(wire.AppendCommand(nil, "HELLO", "3"))
	}
	if x.Count == 0 {
		return nil
	}
	if _, err := conn.Write(x.Request); err != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	replies := bufio.NewScanner(conn)
	replies.Split(splitReplies)
	for range x.Count {
		if !replies.Scan() {
			return fmt.Errorf("%w: no answer to the login", ErrUnreachable)
		}
		switch reply := wire.Frame(replies.Bytes()); {
		case reply.HasPrefix("-BUSY"), reply.HasPrefix("-ERR max number of clients"):
			return fmt.Errorf("%w: %s", ErrUnreachable, reply.Text())
		case reply.IsError():
			return fmt.Errorf("%w: %s", ErrRefused, reply.Text())
		}
	}
	return nil
}

func splitReplies(data []byte, _ bool) (int, []byte, error) {
	var scanner wire.ReplyScanner
	n, done, err := scanner.Scan(data)
	if !done {
		return 0, nil, err
	}
	return n, data[:n], nil
}
