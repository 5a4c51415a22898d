package relay

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"slices"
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
func (p *Pool) connect(ctx context.Context, login Login) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := p.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	refusal, err := replay(conn, login.steps())
	if refusal.HasPrefix("-NOPERM") {
		// The client chose its database as another user, who was allowed to.
		refusal, err = replay(conn, [][]byte{p.own.Auth(), login.selection(), login.Auth()})
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	case refusal.HasPrefix("-BUSY"), refusal.HasPrefix("-ERR max number of clients"):
		return nil, fmt.Errorf("%w: %s", ErrUnreachable, refusal.Text())
	case refusal != nil:
		return nil, fmt.Errorf("%w: %s", ErrRefused, refusal.Text())
	}
	if !stop() {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, ctx.Err())
	}
	if _, plain := conn.(syscall.Conn); plain {
		return direct.Wrap(conn), nil
	}
	return conn, nil
}

func (l Login) steps() [][]byte {
	var steps [][]byte
	if l.Given() {
		steps = append(steps, l.Auth())
	}
	if l.RESP3 {
		steps = append(steps, wire.AppendCommand(nil, "HELLO", "3"))
	}
	if l.DB != 0 {
		steps = append(steps, l.selection())
	}
	return steps
}

func (l Login) selection() []byte { return wire.AppendCommand(nil, "SELECT", strconv.Itoa(l.DB)) }

// replay runs the steps, and returns the first error reply.
func replay(conn io.ReadWriter, steps [][]byte) (wire.Frame, error) {
	if _, err := conn.Write(slices.Concat(steps...)); err != nil {
		return nil, err
	}
	replies := bufio.NewScanner(conn)
	replies.Split(splitReplies)
	for range steps {
		if !replies.Scan() {
			return nil, cmp.Or(replies.Err(), io.ErrUnexpectedEOF)
		}
		if reply := wire.Frame(replies.Bytes()); reply.IsError() {
			return reply, nil
		}
	}
	return nil, nil
}

func splitReplies(data []byte, _ bool) (int, []byte, error) {
	var scanner wire.ReplyScanner
	n, done, err := scanner.Scan(data)
	if !done {
		return 0, nil, err
	}
	return n, data[:n], nil
}
