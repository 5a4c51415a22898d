package resp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"levee/backend"
	"levee/backend/relay"
	"levee/backend/store"
	"levee/guard"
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
	err := s.readCommands()
	if _, misfit := errors.AsType[*backend.RuleError](err); misfit {
		return err
	}
	if _, refused := errors.AsType[store.Refusal](err); refused {
		return err
	}
	if isSilence(err) {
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
		err := s.readCommands()
		link := s.Store.Pool().Open(relay.Login{Credentials: s.Store.Credentials()})
		if err == nil && !up {
			s.Log.Info("Redis answers")
			up = true
		}
		// A refusal is a sign of life too.
		for ; !isSilence(err); _, err = ask(s.ctx, link, "PING") {
			if s.health.Heard(); err != nil || !s.rest() {
				break
			}
		}
		s.rest()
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

// watchSilence gives up on a Redis that hangs. A plain proxy has nothing better
// to offer, so it waits as long as its clients would. A cluster's nodes are
// given up on one by one.
func (s *Server) watchSilence() {
	for s.rest() {
		if s.Store.Cluster() != nil {
			s.health.Heard()
		}
		if s.paused() || !slices.ContainsFunc(s.Guard.Rules(), func(r *guard.Rule) bool { return !r.Shadows() }) {
			continue
		}
		slow, wentDown := s.health.Tick(pingInterval)
		if slow {
			s.Store.Pool().Abandon()
		}
		if wentDown {
			s.Log.Warn("Redis is down; guarded reads go to the database, and other commands fail")
			s.Store.Drop()
		}
	}
}

func isSilence(err error) bool {
	return errors.Is(err, relay.ErrUnreachable) || errors.Is(err, relay.ErrLost)
}

func (s *Server) rest() bool {
	select {
	case <-time.After(pingInterval):
		return true
	case <-s.ctx.Done():
		return false
	}
}

func (s *Server) readCommands() error {
	ctx, cancel := context.WithTimeout(s.ctx, contactTimeout)
	defer cancel()
	if err := s.Store.Recognise(ctx); err != nil {
		return err
	}
	if s.Store.Cluster() != nil {
		if err := s.Guard.FitsCluster(); err != nil {
			return err
		}
	}
	link := s.Store.Pool().Open(relay.Login{Credentials: s.Store.Credentials()})
	defer link.Close()
	reply, err := ask(ctx, link, "COMMAND")
	switch {
	case err != nil:
		return err
	case reply.HasPrefix("-BUSY"), reply.HasPrefix("-LOADING"):
		return fmt.Errorf("%w: %s", relay.ErrUnreachable, reply.Text())
	case reply.IsError():
		return fmt.Errorf("COMMAND: %s", reply.Text())
	}
	more, err := link.DoAll(ctx,
		wire.AppendCommand(nil, "COMMAND", "INFO", "BF.ADD"), wire.AppendCommand(nil, "HELLO", "3"), wire.AppendCommand(nil, "HELLO", "2"))
	if err != nil {
		return err
	}
	filters := more[0].Elements()
	table, err := command.ParseTable(reply, len(filters) == 1 && !filters[0].IsNull())
	if err == nil {
		_, _ = s.isOpen(ctx)
		s.greetings.Store(&map[string]wire.Frame{"3": asStandalone(more[1]), "2": asStandalone(more[2])})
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
