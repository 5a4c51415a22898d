package redis

import (
	"context"
	"errors"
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

// ErrUnfit is what clients are told of a Redis that has failed the preflight.
var ErrUnfit = errors.New("this Redis cannot be used; see Levee's log")

// MonitorOptions configure a Monitor.
type MonitorOptions struct {
	// Preflight is called after each new connection to Redis. Monitor.Handshake fails while Preflight
	// returns backend.ErrUnfit.
	Preflight func(context.Context) error
	Log       *slog.Logger
}

// A Handshake is what Levee learnt from Redis when it last connected: its commands and its replies to HELLO.
type Handshake struct {
	Commands *command.Table
	// Greetings has the replies to HELLO, by the version of the protocol.
	Greetings map[string]wire.Frame
}

// A Monitor runs the prober. For a standalone Redis it also runs the watchdog, and shares that server's Health. In a
// cluster each node has its own watchdog and Health, and the Monitor's Health is never slow.
type Monitor struct {
	*relay.Health
	server  *Server
	options MonitorOptions
	stop    context.CancelFunc
	workers panics.Group

	// The prober writes the rest, and others read only the atomic fields.

	// link is opened before each handshake and kept, so that its end shows a restart. It is nil
	// until the handshake has succeeded.
	link *relay.Link
	// isLoggedUp is set if the last log line about Redis said that it answers.
	isLoggedUp  bool
	refusalLogs rate.Sometimes

	handshake atomic.Pointer[Handshake] // nil until Redis has answered once
	// refusal is why Redis refused the last handshake, or nil.
	refusal atomic.Pointer[error]
	// hadPrimary is false as long as Levee has only ever relayed to a replica, which is no fault.
	hadPrimary atomic.Bool
	// faults has the result of each primary's last check. The map is replaced, and never changed.
	faults atomic.Pointer[map[*relay.Pool]backend.Condition]
}

// Watch makes the first handshake, and watches Redis until Close. It fails if Redis
// refuses, but not if Redis is unreachable.
func (s *Server) Watch(options MonitorOptions) (*Monitor, error) {
	ctx, stop := context.WithCancel(context.Background())
	m := &Monitor{Health: s.seed.pool.Health(), server: s, options: options, stop: stop, refusalLogs: rate.Sometimes{Interval: time.Minute}}
	m.faults.Store(&map[*relay.Pool]backend.Condition{})
	err := m.shakeHands(ctx)
	switch {
	case err == nil:
		m.isLoggedUp = true
		m.checkPrimaries(ctx)
	case relay.IsSilence(err):
		options.Log.Warn("Redis does not answer; commands fail until it does", "error", err)
	default:
		stop()
		return nil, err
	}
	m.workers.Keep(ctx, m.probe)
	m.workers.Go(func() {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(s.whileStandalone, stop)()
		s.seed.pool.Watch(ctx, s.watchOptions(options.Log))
	})
	return m, nil
}

// Close ends every wait on the Monitor's Health.
func (m *Monitor) Close() {
	m.stop()
	m.Stop()
	m.workers.Wait()
}

// Handshake returns the result of the last handshake. It fails if no command can be relayed.
func (m *Monitor) Handshake() (*Handshake, error) {
	handshake, refusal := m.handshake.Load(), m.refusal.Load()
	switch {
	case refusal != nil && (handshake == nil || errors.Is(*refusal, backend.ErrUnfit)):
		// Clients go on if all that has changed is Levee's own login.
		return nil, ErrUnfit
	case handshake == nil:
		return nil, relay.ErrUnreachable
	}
	return handshake, nil
}
