package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/pause"
	"levee/backend/redis/relay"
	"levee/config"
	"levee/wire"
	"levee/wire/command"
)

const (
	// roundInterval is the pause between two rounds of the prober.
	roundInterval = 100 * time.Millisecond
	// nameInterval is the time between lookups of the name in redis.url.
	nameInterval = time.Second
	// checkInterval is the time between checks of the primaries.
	checkInterval = 2 * time.Second
	// handshakeTimeout bounds the preflight and the reading of the command table.
	handshakeTimeout = 5 * time.Second
)

var errDemoted = errors.New("it has become a replica")

// probe finds the faults that the watchdog cannot. The watchdog's pings use a connection that
// logged in long ago, and any server answers them. So the prober opens new connections, to ask:
//
//	every second:             does the name in redis.url lead to another server?
//	after a lost connection:  does Redis still pass the preflight, and which commands has it?
//	every two seconds:        does each primary accept Levee's login, and can it take writes?
//
// One goroutine asks all three. It stops waiting for a server that the watchdog finds slow,
// so that a dead server does not delay the move to its successor.
func (m *Monitor) probe(ctx context.Context) {
	lookups, checks := rate.Sometimes{Interval: nameInterval}, rate.Sometimes{Interval: checkInterval}
	checks.Do(func() {}) // Watch has made the first check
	defer m.closeLink()
	for ; ctx.Err() == nil; pause.For(ctx, roundInterval) {
		if name := m.server.name; name != nil {
			lookups.Do(func() { name.follow(ctx, m.server, m.options.Log) })
		}
		if m.link != nil && m.link.Context().Err() == nil && !m.link.IsUsable() {
			m.closeLink() // it may lead to the former server
		}
		if m.link == nil || m.link.Context().Err() != nil {
			m.reconnect(ctx)
		}
		checks.Do(func() { m.checkPrimaries(ctx) })
	}
}

func (m *Monitor) closeLink() {
	if m.link != nil {
		m.link.Close()
		m.link = nil
	}
}

// reconnect repeats the handshake, because Redis may have come back as another version.
func (m *Monitor) reconnect(ctx context.Context) {
	err := relay.ErrLost
	if m.link == nil {
		err = m.connect(ctx)
	}
	if err != nil {
		m.closeLink()
	}
	switch {
	case ctx.Err() != nil:
	case err == nil:
		refusal := m.refusal.Swap(nil)
		if !m.isLoggedUp || (refusal != nil && errors.Is(*refusal, backend.ErrUnfit)) {
			m.options.Log.Info("Redis answers")
		}
		m.isLoggedUp = true
	case !relay.IsSilence(err):
		m.refusal.Store(&err)
		m.refusalLogs.Do(func() { m.options.Log.Error("cannot use Redis", "error", err.Error()) })
	case m.isLoggedUp:
		m.options.Log.Warn("lost Redis", "error", err)
		m.isLoggedUp = false
	}
}

// connect opens link before the handshake, so that link ends with the server that was
// tested. Otherwise:
//
//	prober: finds Redis fit
//	Redis:  comes back as an older version
//	prober: opens link, and never tests that version
func (m *Monitor) connect(ctx context.Context) error {
	home := m.server.Home()
	probing, cancel := untilSlow(ctx, home, handshakeTimeout)
	defer cancel()
	m.link = home.Open(m.server.Login(0))
	// The preflight says more about a refusal.
	if _, err := m.link.DoAll(probing, wire.AppendCommand(nil, "PING")); relay.IsSilence(err) {
		return err
	}
	if err := m.shakeHands(ctx); err != nil {
		return err
	}
	// Redis may come back from a snapshot, so the era ends at once, and not in the next round.
	context.AfterFunc(m.link.Context(), func() {
		if ctx.Err() == nil {
			m.server.beginEra()
		}
	})
	return nil
}

// untilSlow returns a context that also ends after the timeout, or when the pool's server is slow.
func untilSlow(ctx context.Context, pool *relay.Pool, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	stop := context.AfterFunc(pool.Health().UntilSlow(), cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// shakeHands runs the preflight, and stores what Redis says of itself.
func (m *Monitor) shakeHands(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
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
		m.handshake.Store(&Handshake{table, map[string]wire.Frame{"3": replies[2], "2": replies[3]}})
	}
	return err
}

func (m *Monitor) checkPrimaries(ctx context.Context) {
	primaries := m.server.Upstream().Primaries()
	found := make([]backend.Condition, len(primaries))
	var checks panics.Group
	for i, pool := range primaries {
		checks.Go(func() { found[i] = m.check(ctx, pool) })
	}
	checks.Wait()

	faults, before := map[*relay.Pool]backend.Condition{}, *m.faults.Load()
	for i, fault := range found {
		faults[primaries[i]] = fault
		if fault.IsTrouble() && fault.State != before[primaries[i]].State {
			m.options.Log.Warn("Redis is "+fault.State, "error", fault.Cause)
		}
	}
	m.faults.Store(&faults)
}

// check tests one primary. A server that does not answer passes, since the watchdog reports that.
func (m *Monitor) check(ctx context.Context, pool *relay.Pool) backend.Condition {
	if !pool.Health().Answers() {
		return backend.Condition{}
	}
	ctx, cancel := untilSlow(ctx, pool, checkInterval)
	defer cancel()
	link := pool.Open(m.server.Login(0))
	defer link.Close()
	identity, err := identify(ctx, link)
	switch {
	case isRefusedLogin(err):
		return refusing(err)
	case err != nil:
	case m.server.Upstream().IsSharded():
		_, err = Ask(ctx, link, "EXISTS", config.ReservedPrefix+"checkup")
		if says(err, "CLUSTERDOWN") {
			return backend.Condition{Level: backend.Failed, State: "down", Why: "The cluster has slots that no node serves, and refuses commands.", Cause: err}
		}
	case identity.Primary:
		m.hadPrimary.Store(true)
	case m.hadPrimary.Load():
		return backend.Condition{Level: backend.Failed, State: "read-only", Why: "Writes fail until redis.url leads to a primary.", Cause: errDemoted}
	}
	return backend.Condition{}
}
