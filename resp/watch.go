package resp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"levee/backend/relay"
	"levee/resp/command"
	"levee/resp/wire"
)

const (
	// pingInterval is the time between looks at Redis.
	pingInterval = 100 * time.Millisecond
	// contactTimeout bounds reading the command table.
	contactTimeout = 5 * time.Second
)

// firstContact reads the command table, unless Redis is away.
func (s *Server) firstContact() error {
	link := s.Pool.Open(relay.Login{Credentials: s.Own})
	defer link.Close()
	err := s.readCommands(link)
	if errors.Is(err, relay.ErrUnreachable) || errors.Is(err, relay.ErrLost) {
		s.Log.Warn("Redis does not answer; commands fail until it does", "error", err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("redis.url: %w; give it a user and password that Redis accepts", err)
	}
	return nil
}

// watchRedis keeps a connection to Redis, and reads the command table again
// whenever that was lost: Redis may have come back as another version.
func (s *Server) watchRedis() {
	for up := s.commands.Load() != nil; ; {
		link := s.Pool.Open(relay.Login{Credentials: s.Own})
		err := s.readCommands(link)
		if err == nil && !up {
			s.Log.Info("Redis answers")
			up = true
		}
		for s.rest() && err == nil {
			_, err = ask(s.ctx, link, "PING")
		}
		link.Close()
		if s.ctx.Err() != nil {
			return
		}
		if up {
			s.Log.Warn("lost Redis", "error", err)
			up = false
		}
	}
}

func (s *Server) rest() bool {
	select {
	case <-time.After(pingInterval):
		return true
	case <-s.ctx.Done():
		return false
	}
}

func (s *Server) readCommands(link *relay.Link) error {
	ctx, cancel := context.WithTimeout(s.ctx, contactTimeout)
	defer cancel()
	reply, err := ask(ctx, link, "COMMAND")
	switch {
	case err != nil:
		return err
	case reply.HasPrefix("-BUSY"), reply.HasPrefix("-LOADING"):
		return fmt.Errorf("%w: %s", relay.ErrUnreachable, reply.Text())
	case reply.IsError():
		return fmt.Errorf("COMMAND: %s", reply.Text())
	}
	filters, err := ask(ctx, link, "COMMAND", "INFO", "BF.ADD")
	if err != nil {
		return err
	}
	entries := filters.Elements()
	table, err := command.ParseTable(reply, len(entries) == 1 && !entries[0].IsNull())
	if err == nil {
		s.commands.Store(table)
	}
	return err
}

// ask runs one command on link.
func ask(ctx context.Context, link *relay.Link, args ...string) (wire.Frame, error) {
	x := &relay.Exchange{Request: wire.AppendCommand(nil, args...), Count: 1}
	if err := link.Do(ctx, x); err != nil {
		return nil, err
	}
	return x.Reply(0), nil
}
