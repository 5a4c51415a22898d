package redis

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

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
	prober  *prober
	stop    context.CancelFunc
	workers panics.Group
}

// Watch makes the first handshake, and watches Redis until Close. It fails if Redis
// refuses, but not if Redis is unreachable.
func (s *Server) Watch(options MonitorOptions) (*Monitor, error) {
	ctx, stop := context.WithCancel(context.Background())
	p := &prober{server: s, preflight: options.Preflight, log: options.Log, refusalLogs: rate.Sometimes{Interval: time.Minute}}
	err := p.shakeHands(ctx)
	switch {
	case err == nil:
		p.isLoggedUp = true
		p.checkPrimaries(ctx)
	case relay.IsSilence(err):
		options.Log.Warn("Redis does not answer; commands fail until it does", "error", err)
	default:
		stop()
		return nil, err
	}
	m := &Monitor{Health: s.seed.pool.Health(), prober: p, stop: stop}
	m.workers.Keep(ctx, p.run)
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
	handshake := m.prober.handshake.Load()
	switch {
	case m.prober.unfit.Load():
		return nil, ErrUnfit
	case handshake == nil:
		return nil, relay.ErrUnreachable
	}
	return handshake, nil
}
