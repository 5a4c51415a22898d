package relay

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"levee/wire"
)

// maxAuthConns bounds the Links on which logins are tried.
const maxAuthConns = 4

// authConns are the Links on which Redis checks logins and other changes of state. Each carries one
// Exchange at a time, because Redis closes a connection that is not logged in and has many replies
// waiting.
type authConns struct {
	// Group is not among the Pool's groups, so its spares are kept however long they are idle.
	*Group
	turns chan struct{}
	// cannotReset is set if Redis lacks RESET, so that each try needs a new Link.
	cannotReset atomic.Bool
}

// Try runs commands as a new connection would after login, and returns their
// replies. They must change nothing but the connection's state, since they may
// be sent twice.
func (p *Pool) Try(ctx context.Context, login Login, commands ...[]byte) ([]wire.Frame, error) {
	if ctx.Err() != nil {
		return nil, ErrUnreachable
	}
	select {
	case p.authConns.turns <- struct{}{}:
		defer func() { <-p.authConns.turns }()
	case <-ctx.Done():
		return nil, ErrUnreachable
	}
	// Redis closes an idle Link when the user of its last login is deleted, so a loss is retried once.
	replies, err := p.tryOnce(ctx, login, commands)
	if errors.Is(err, ErrLost) && ctx.Err() == nil {
		replies, err = p.tryOnce(ctx, login, commands)
	}
	if errors.Is(err, ErrLost) {
		return nil, ErrUnreachable
	}
	return replies, err
}

// tryOnce believes a used Link only if Redis has confirmed its RESET:
//
//	A: logs in on the Link
//	B: has no login; RESET is unknown to this Redis, and B's PING passes as A's
func (p *Pool) tryOnce(ctx context.Context, login Login, commands [][]byte) ([]wire.Frame, error) {
	if p.authConns.cannotReset.Load() {
		link := p.Open(login)
		defer link.Close()
		return link.DoAll(ctx, commands...)
	}
	link, steps := p.authConns.Borrow(nil), login.steps()
	replies, err := link.DoAll(ctx, slices.Concat([][]byte{wire.AppendCommand(nil, "RESET")}, steps, commands)...)
	if err != nil {
		link.Close()
		return nil, err
	}
	if !replies[0].HasPrefix("+RESET") {
		link.Close()
		p.authConns.cannotReset.Store(true)
		return p.tryOnce(ctx, login, commands)
	}
	p.authConns.Return(link)
	for _, reply := range replies[1 : 1+len(steps)] {
		if err := loginError(reply); err != nil {
			return nil, err
		}
	}
	return replies[1+len(steps):], nil
}

// DoAll runs commands and returns their replies. One that may log in waits for
// the replies before it: Redis 7.2 and later leave a wrong password unanswered
// while other replies are pending.
func (l *Link) DoAll(ctx context.Context, commands ...[]byte) ([]wire.Frame, error) {
	var replies []wire.Frame
	for len(commands) > 0 {
		x := &Exchange{}
		for ; len(commands) > 0 && (x.Count == 0 || !mayLogIn(commands[0])); commands = commands[1:] {
			x.Add(commands[0])
		}
		if err := l.Do(ctx, x); err != nil {
			return nil, err
		}
		for i := range x.Count {
			replies = append(replies, x.Reply(i))
		}
	}
	return replies, nil
}

func mayLogIn(command []byte) bool {
	return len(command) < 64<<10 && bytes.Contains(bytes.ToUpper(command), []byte("\r\nAUTH\r\n"))
}
