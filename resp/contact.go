package resp

import (
	"cmp"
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
	if isSilence(err) {
		s.Log.Warn("Redis does not answer; commands fail until it does", "error", err)
		return nil
	}
	return err
}

// watchRedis keeps a connection to Redis, and reads the command table again
// whenever that was lost: Redis may have come back as another version.
func (s *Server) watchRedis() {
	for up := s.commands.Load() != nil; s.ctx.Err() == nil; s.rest(pingInterval) {
		err := s.readCommands()
		if err == nil {
			if s.unfit.Swap(false) || !up {
				s.Log.Info("Redis answers")
			}
			up = true
			err = s.pingUntilLost()
		}
		switch {
		case s.ctx.Err() != nil:
		case !isSilence(err):
			s.refusedBy(err)
		case up:
			s.Log.Warn("lost Redis", "error", err)
			up = false
		}
	}
}

func (s *Server) pingUntilLost() error {
	link := s.Store.Pool().Open(relay.Login{Credentials: s.Store.Credentials()})
	defer link.Close()
	for {
		s.health.Heard()
		s.rest(pingInterval)
		if _, err := ask(s.ctx, link, "PING"); err != nil {
			return err
		}
	}
}

// refusedBy deals with a Redis that answers, but not as Levee needs. Clients go
// on if all that has changed is Levee's own login.
func (s *Server) refusedBy(err error) {
	s.health.Heard()
	s.unfit.Store(s.commands.Load() == nil || errors.Is(err, backend.ErrUnfit))
	s.refusals.Do(func() { s.Log.Error("cannot use Redis", "error", err.Error()) })
}

// watchSilence gives up on a Redis that hangs. A plain proxy has nothing better
// to offer, so it waits as long as its clients would. A cluster's nodes are
// given up on one by one.
func (s *Server) watchSilence() {
	for s.rest(pingInterval) {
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

// rest waits, and reports false if the server stops first.
func (s *Server) rest(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}

func (s *Server) readCommands() error {
	ctx, cancel := context.WithTimeout(s.ctx, contactTimeout)
	defer cancel()
	if err := s.Preflight(ctx); err != nil {
		return err
	}
	link := s.Store.Pool().Open(relay.Login{Credentials: s.Store.Credentials()})
	defer link.Close()
	replies, err := link.DoAll(ctx, wire.AppendCommand(nil, "COMMAND"), wire.AppendCommand(nil, "COMMAND", "INFO", "BF.ADD"),
		wire.AppendCommand(nil, "HELLO", "3"), wire.AppendCommand(nil, "HELLO", "2"))
	if err != nil {
		return err
	}
	if err := cmp.Or(store.ReplyError(replies[0]), store.ReplyError(replies[1])); err != nil {
		return fmt.Errorf("COMMAND: %w", err)
	}
	filters := replies[1].Elements()
	table, err := command.ParseTable(replies[0], len(filters) == 1 && !filters[0].IsNull())
	if err == nil {
		_, _ = s.isOpen(ctx)
		s.greetings.Store(&map[string]wire.Frame{"3": asStandalone(replies[2]), "2": asStandalone(replies[3])})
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
