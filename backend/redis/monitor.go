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

// MonitorOptions are what a Monitor asks of the rest of Levee.
type MonitorOptions struct {
	// Preflight is called after each new connection to Redis. Monitor.Contact fails while Preflight
	// returns backend.ErrUnfit.
	Preflight func(context.Context) error
	Log       *slog.Logger
}

// A Contact is what Redis said of itself in the last handshake.
type Contact struct {
	Commands *command.Table
	// Greetings has the replies to HELLO, by the version of the protocol.
	Greetings map[string]wire.Frame
}

// A Monitor runs the prober, and the watchdog of a standalone Redis, whose Health it has. In a
// cluster each node has a watchdog and a Health of its own, and the Monitor's is never slow.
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

// Contact fails if no command can be relayed.
func (m *Monitor) Contact() (*Contact, error) {
	contact := m.prober.contact.Load()
	switch {
	case m.prober.unfit.Load():
		return nil, ErrUnfit
	case contact == nil:
		return nil, relay.ErrUnreachable
	}
	return contact, nil
}
