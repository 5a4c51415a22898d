package redis

import (
	"context"

	"levee/backend/redis/relay"
	"levee/wire"
)

// This file has Levee's own commands that name no key, which any server can answer.

// Ask runs one command as Levee. An error reply is its ReplyError.
func (s *Server) Ask(ctx context.Context, db int, args ...string) (reply wire.Frame, err error) {
	s.atHome(ctx, func(ctx context.Context, home *relay.Pool) {
		reply, err = Ask(ctx, home.Shared(s.Login(db), 0), args...)
	})
	return reply, err
}

// Try runs commands as a new connection would after login, as relay.Pool.Try does.
func (s *Server) Try(ctx context.Context, login relay.Login, commands ...[]byte) (replies []wire.Frame, err error) {
	s.atHome(ctx, func(ctx context.Context, home *relay.Pool) { replies, err = home.Try(ctx, login, commands...) })
	return replies, err
}

// atHome calls ask with the Home pool. If a cluster's home node turns slow meanwhile, it calls ask again
// with the new home, so that one slow node does not hold up the clients of the others.
func (s *Server) atHome(ctx context.Context, ask func(context.Context, *relay.Pool)) {
	for moved := true; moved; {
		home := s.Home()
		attempt, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(home.Health().UntilSlow(), func() {
			if s.Home() != home {
				cancel()
			}
		})
		ask(attempt, home)
		stop()
		moved = attempt.Err() != nil && ctx.Err() == nil
		cancel()
	}
}
