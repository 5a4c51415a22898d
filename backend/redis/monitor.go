package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/redis/relay"
	"levee/wire"
	"levee/wire/command"
)

const (
	// greetingPause is the time between two tries to greet Redis.
	greetingPause = 100 * time.Millisecond
	// contactTimeout bounds the preflight and the reading of the command table.
	contactTimeout = 5 * time.Second
)

// ErrUnfit is what clients are told of a Redis that has failed the preflight.
var ErrUnfit = errors.New("this Redis cannot be used; see Levee's log")

// MonitorOptions are what a Monitor asks of the rest of Levee.
type MonitorOptions struct {
	// Preflight is called whenever Redis answers anew. There is no Contact while it
	// fails with backend.ErrUnfit.
	Preflight func(context.Context) error
	Log       *slog.Logger
}

// A Contact is what Redis said of itself when it last answered anew.
type Contact struct {
	Commands *command.Table
	// Greetings has the replies to HELLO, by the version of the protocol.
	Greetings map[string]wire.Frame
}

// A Monitor keeps in touch with Redis, wherever that moves. Its Health is that of a lone
// Redis. A cluster judges each node by itself, and is never slow as a whole.
type Monitor struct {
	*relay.Health
	options MonitorOptions
	server  *Server
	checkup checkup

	contact  atomic.Pointer[Contact] // nil until Redis has answered once
	unfit    atomic.Bool
	refusals rate.Sometimes
	// refusal is nil unless Redis has answered the last greeting, and refused it.
	refusal atomic.Pointer[error]

	ctx      context.Context
	stop     context.CancelFunc
	watchers panics.Group
}

// Watch makes the first contact, and keeps it up until Close. It fails if Redis
// refuses, but not if Redis is away.
func (s *Server) Watch(options MonitorOptions) (*Monitor, error) {
	m := &Monitor{options: options, server: s, refusals: rate.Sometimes{Interval: time.Minute}}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.checkup.server, m.checkup.log = s, options.Log
	m.Health = s.seed.pool.Health()
	err := m.greet()
	switch {
	case err == nil:
		m.checkup.examineAll(m.ctx)
	case relay.IsSilence(err):
		options.Log.Warn("Redis does not answer; commands fail until it does", "error", err)
	default:
		m.stop()
		return nil, err
	}
	m.watchers.Keep(m.ctx, func(context.Context) { m.keepContact() })
	m.watchers.Go(m.watchLoneServer)
	m.watchers.Keep(m.ctx, m.checkup.run)
	return m, nil
}

// Close ends every wait on the Monitor's Health.
func (m *Monitor) Close() {
	m.stop()
	m.Stop()
	m.watchers.Wait()
}

// Contact fails if no command can be relayed.
func (m *Monitor) Contact() (*Contact, error) {
	contact := m.contact.Load()
	switch {
	case m.unfit.Load():
		return nil, ErrUnfit
	case contact == nil:
		return nil, relay.ErrUnreachable
	}
	return contact, nil
}

// keepContact greets Redis again whenever the connection was lost: it may have come
// back as another version.
func (m *Monitor) keepContact() {
	log := m.options.Log
	for up := m.contact.Load() != nil; m.ctx.Err() == nil; m.rest() {
		link := m.server.Home().Open(m.server.Login(0))
		err := m.greetAfter(link)
		if err == nil {
			m.refusal.Store(nil)
			wasUnfit := m.unfit.Swap(false)
			if wasUnfit || !up {
				log.Info("Redis answers")
			}
			up = true
			err = m.waitUntilLost(link)
		}
		link.Close()
		switch {
		case m.ctx.Err() != nil:
		case !relay.IsSilence(err):
			// Clients go on if all that has changed is Levee's own login.
			m.unfit.Store(m.contact.Load() == nil || errors.Is(err, backend.ErrUnfit))
			m.refusal.Store(&err)
			m.refusals.Do(func() { log.Error("cannot use Redis", "error", err.Error()) })
		case up:
			log.Warn("lost Redis", "error", err)
			up = false
		}
	}
}

// greetAfter greets Redis once link has reached it, so that link is lost with the
// server that was greeted. Otherwise:
//
//	Monitor: finds Redis fit
//	Redis:   comes back as an older version
//	Monitor: connects link, and pings that version for good
func (m *Monitor) greetAfter(link *relay.Link) error {
	ctx, cancel := context.WithTimeout(m.ctx, contactTimeout)
	defer cancel()
	// The preflight says more about a refusal.
	if _, err := link.DoAll(ctx, wire.AppendCommand(nil, "PING")); relay.IsSilence(err) {
		return err
	}
	return m.greet()
}

func (m *Monitor) greet() error {
	ctx, cancel := context.WithTimeout(m.ctx, contactTimeout)
	defer cancel()
	if err := m.options.Preflight(ctx); err != nil {
		return err
	}
	link := m.server.Home().Open(m.server.Login(0))
	defer link.Close()
	replies, err := link.DoAll(ctx, wire.AppendCommand(nil, "COMMAND"), wire.AppendCommand(nil, "COMMAND", "INFO", "BF.ADD"),
		wire.AppendCommand(nil, "HELLO", "3"), wire.AppendCommand(nil, "HELLO", "2"))
	if err != nil {
		return err
	}
	if err := cmp.Or(ReplyError(replies[0]), ReplyError(replies[1])); err != nil {
		return fmt.Errorf("COMMAND: %w", err)
	}
	filters := replies[1].Elements()
	table, err := command.ParseTable(replies[0], len(filters) == 1 && !filters[0].IsNull())
	if err == nil {
		m.contact.Store(&Contact{table, map[string]wire.Frame{"3": replies[2], "2": replies[3]}})
	}
	return err
}

// waitUntilLost begins a new era, since Redis may come back from a snapshot.
func (m *Monitor) waitUntilLost(link *relay.Link) error {
	select {
	case <-link.Ended():
		m.server.beginEra()
	case <-m.ctx.Done():
	}
	return relay.ErrLost
}

// watchLoneServer returns if Redis turns out to be a cluster.
func (m *Monitor) watchLoneServer() {
	s := m.server
	ctx, stop := context.WithCancel(s.whileLone)
	defer stop()
	defer context.AfterFunc(m.ctx, stop)()
	if s.name != nil {
		follower := &nameFollower{name: s.name, server: s, log: m.options.Log}
		m.watchers.Keep(ctx, follower.run)
	}
	s.seed.pool.Watch(ctx, s.watchOptions(m.options.Log))
}

func (m *Monitor) rest() {
	select {
	case <-time.After(greetingPause):
	case <-m.ctx.Done():
	}
}
