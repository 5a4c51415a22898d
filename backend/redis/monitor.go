package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/redis/relay"
	"levee/wire"
	"levee/wire/command"
)

const (
	// pingInterval is the time between looks at Redis.
	pingInterval = 100 * time.Millisecond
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
	// HasFallback reports whether any read could be served without Redis. If not,
	// Levee has nothing better to offer than to wait as long as its clients would.
	HasFallback func() bool
	Log         *slog.Logger
}

// A Contact is what Redis said of itself when it last answered anew.
type Contact struct {
	Commands *command.Table
	// Greetings has the replies to HELLO, by the version of the protocol.
	Greetings map[string]wire.Frame
}

// A Monitor keeps in touch with Redis, and says what its silence means.
type Monitor struct {
	*relay.Health
	options MonitorOptions
	server  *Server

	contact  atomic.Pointer[Contact] // nil until Redis has answered once
	unfit    atomic.Bool
	refusals rate.Sometimes

	ctx      context.Context
	stop     context.CancelFunc
	watchers sync.WaitGroup
}

// Watch makes the first contact, and keeps it up until Close. It fails if Redis
// refuses, but not if Redis is away.
func (s *Server) Watch(options MonitorOptions) (*Monitor, error) {
	m := &Monitor{options: options, server: s, refusals: rate.Sometimes{Interval: time.Minute}}
	m.ctx, m.stop = context.WithCancel(context.Background())
	m.Health = relay.NewHealth(m.ctx, s.timeout)
	err := m.greet()
	if relay.IsSilence(err) {
		options.Log.Warn("Redis does not answer; commands fail until it does", "error", err)
	} else if err != nil {
		m.stop()
		return nil, err
	}
	m.watchers.Go(m.keepContact)
	m.watchers.Go(m.judgeSilence)
	return m, nil
}

// Close ends every wait on the Monitor's Health.
func (m *Monitor) Close() {
	m.stop()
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
			wasUnfit := m.unfit.Swap(false)
			if wasUnfit || !up {
				log.Info("Redis answers")
			}
			up = true
			err = m.pingUntilLost(link)
		}
		link.Close()
		switch {
		case m.ctx.Err() != nil:
		case !relay.IsSilence(err):
			// Clients go on if all that has changed is Levee's own login.
			m.Heard()
			m.unfit.Store(m.contact.Load() == nil || errors.Is(err, backend.ErrUnfit))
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

func (m *Monitor) pingUntilLost(link *relay.Link) error {
	for {
		m.Heard()
		m.rest()
		// A refusal is a sign of life too.
		if _, err := link.DoAll(m.ctx, wire.AppendCommand(nil, "PING")); err != nil {
			return err
		}
	}
}

// judgeSilence first frees the requests that can do without a Redis that hangs,
// and later drops every connection.
func (m *Monitor) judgeSilence() {
	for m.rest(); m.ctx.Err() == nil; m.rest() {
		if m.server.Upstream().IsSharded() {
			m.Heard()
		}
		if m.server.pause.IsOn() || !m.options.HasFallback() {
			continue
		}
		slow, wentDown := m.Tick(pingInterval)
		if slow {
			m.server.Home().Abandon()
		}
		if wentDown {
			m.options.Log.Warn("Redis is down; guarded reads go to the database, and other commands fail")
			m.server.Drop()
		}
	}
}

func (m *Monitor) rest() {
	select {
	case <-time.After(pingInterval):
	case <-m.ctx.Done():
	}
}
