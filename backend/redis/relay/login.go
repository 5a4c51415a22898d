package relay

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"syscall"

	"levee/wire"
	"levee/wire/direct"
)

// Credentials are the arguments of an AUTH that Redis accepted. The zero
// value is a client that sent none, and so is the default user.
type Credentials struct {
	User     string
	Password string
	// AsConnected sends no AUTH, and keeps whichever user a new connection has. That may be the user of
	// Levee's TLS certificate, so a client's Credentials never set it.
	AsConnected bool
}

// Given reports whether c has a user and a password.
func (c Credentials) Given() bool { return c.User != "" }

// Name returns the user's name.
func (c Credentials) Name() string { return cmp.Or(c.User, "default") }

// Auth returns the AUTH request. For the zero value, it succeeds if Redis lets
// new connections in without a password.
func (c Credentials) Auth() []byte { return wire.AppendCommand(nil, "AUTH", c.Name(), c.Password) }

// A Login is the state that clients must agree on to share a Link.
type Login struct {
	Credentials
	DB    int
	RESP3 bool
	// ForScripts keeps Levee's own scripts off the Links of clients.
	ForScripts bool
	// forPings is set for the watchdog's Link, which does not queue behind other Links to connect.
	forPings bool
}

// maxConnects is how often a Link tries to connect to a server that answers others.
const maxConnects = 3

// connect tries again whenever the watchdog cancels a try. That is safe, since no client's command has
// been sent yet. It is needed because a try that found the tcp-backlog full stays silent for seconds after
// there is room again.
func (l *Link) connect(ctx context.Context, p *Pool, login Login) (net.Conn, string, error) {
	for range maxConnects - 1 {
		try, giveUp := context.WithCancel(ctx)
		l.swapRedial(giveUp)
		conn, id, err := p.connect(try, login, &l.progress)
		if l.swapRedial(nil) != nil {
			return conn, id, err
		}
		l.progress.steps.Add(1)
	}
	return p.connect(ctx, login, &l.progress)
}

func (l *Link) swapRedial(next context.CancelFunc) (previous context.CancelFunc) {
	l.mu.Lock()
	defer l.mu.Unlock()
	previous, l.redial = l.redial, next
	return previous
}

// connect opens a connection that lasts until ctx ends, and returns Redis's ID for it. It checks each step of the login,
// so that no client's command can run as another user or in another database. A stalled Redis may take any time to
// answer those steps.
func (p *Pool) connect(ctx context.Context, login Login, progress *progress) (conn net.Conn, id string, err error) {
	if !login.forPings {
		select {
		case p.connecting <- struct{}{}:
			defer func() { <-p.connecting }()
		case <-ctx.Done():
			return nil, "", ErrUnreachable
		}
	}
	dialled, err := p.dialWhileSlow(ctx)
	if err != nil {
		return nil, "", fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	context.AfterFunc(ctx, func() { _ = dialled.Close() })
	if err := p.logIn(dialled, login); err != nil {
		return nil, "", err
	}
	id, err = askForID(dialled)
	progress.steps.Add(1)
	if _, plain := dialled.(syscall.Conn); plain {
		return direct.Wrap(dialled), id, err
	}
	return dialled, id, err
}

// dialWhileSlow repeats a dial that times out while the server is slow. A stalled server's kernel ignores
// new connections once too many are waiting, which looks just like a host that is gone.
func (p *Pool) dialWhileSlow(ctx context.Context) (net.Conn, error) {
	for {
		dialling, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, err := p.dial(dialling)
		cancel()
		timeout, is := errors.AsType[net.Error](err)
		if !is || !timeout.Timeout() || ctx.Err() != nil || !p.health.IsSlow() || p.health.UntilDown().Err() != nil {
			return conn, err
		}
	}
}

// askForID asks Redis for the connection's ID. It fails only if Redis refuses the connection.
func askForID(conn io.ReadWriter) (string, error) {
	reply, err := replay(conn, wire.AppendCommand(nil, "HELLO"))
	if reply.HasPrefix("-DENIED") || reply.HasPrefix("-ERR max number of clients") {
		return "", loginError(reply)
	}
	return string(reply.Field("id").Text()), err
}

func (p *Pool) logIn(conn io.ReadWriter, login Login) error {
	if login.Credentials == (Credentials{}) {
		if err := becomeAnonymous(conn); err != nil {
			return err
		}
	}
	reply, err := replay(conn, login.steps()...)
	if reply.HasPrefix("-NOPERM") {
		// The client chose its database as another user, who was allowed to.
		reply, err = replay(conn, p.Own().Auth(), login.selection(), login.Auth())
	}
	return cmp.Or(err, loginError(reply))
}

// becomeAnonymous logs a new connection out of any user that Levee's certificate has given it. It fails
// unless Redis confirms that.
func becomeAnonymous(conn io.ReadWriter) error {
	reply, err := replay(conn, wire.AppendCommand(nil, "RESET"))
	if err != nil || reply.HasPrefix("+RESET") {
		return err
	}
	reply, err = replay(conn, wire.AppendCommand(nil, "PING"))
	if err != nil || reply.HasPrefix("-NOAUTH") {
		return err
	}
	reply, err = replay(conn, Credentials{}.Auth())
	if reply.HasPrefix("-WRONGPASS") {
		return ErrNeedsAuth
	}
	return cmp.Or(err, loginError(reply))
}

// loginError returns nil if Redis has accepted a step of a login.
func loginError(reply wire.Frame) error {
	switch {
	case !reply.IsError():
		return nil
	case reply.HasPrefix("-BUSY"), reply.HasPrefix("-ERR max number of clients"):
		return fmt.Errorf("%w: %w", ErrUnreachable, wire.Error(reply.Text()))
	case reply.HasPrefix("-NOAUTH"):
		return ErrNeedsAuth
	}
	return fmt.Errorf("%w: %s", ErrRefused, reply.Text())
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

// replay runs the steps. It returns the first error reply, or else the last reply.
func replay(conn io.ReadWriter, steps ...[]byte) (wire.Frame, error) {
	if _, err := conn.Write(slices.Concat(steps...)); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	replies := bufio.NewScanner(conn)
	replies.Split(splitReplies)
	for range steps {
		if !replies.Scan() {
			return nil, fmt.Errorf("%w: %w", ErrUnreachable, cmp.Or(replies.Err(), io.ErrUnexpectedEOF))
		}
		if wire.Frame(replies.Bytes()).IsError() {
			break
		}
	}
	return replies.Bytes(), nil
}

func splitReplies(data []byte, _ bool) (int, []byte, error) {
	var scanner wire.ReplyScanner
	n, done, err := scanner.Scan(data)
	if !done {
		return 0, nil, err
	}
	return n, data[:n], nil
}
