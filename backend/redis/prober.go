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

// A prober finds the faults that the watchdog cannot. The watchdog's pings use a connection that
// logged in long ago, and any server answers them. So the prober opens new connections, to ask:
//
//	every second:             does the name in redis.url lead to another server?
//	after a lost connection:  does Redis still pass the preflight, and which commands has it?
//	every two seconds:        does each primary accept Levee's login, and can it take writes?
//
// One goroutine asks all three. It stops waiting for a server that the watchdog finds slow,
// so that a dead server does not delay the move to its successor.
type prober struct {
	server    *Server
	preflight func(context.Context) error
	log       *slog.Logger

	// link is opened before each handshake and kept, so that its end shows a restart. It is nil
	// until the handshake has succeeded.
	link *relay.Link
	// isLoggedUp is set if the last log line about Redis said that it answers.
	isLoggedUp  bool
	refusalLogs rate.Sometimes

	handshake atomic.Pointer[Handshake] // nil until Redis has answered once
	unfit     atomic.Bool
	// refusal is why Redis refused the last handshake, or nil.
	refusal atomic.Pointer[error]
	// hadPrimary is false as long as Levee has only ever relayed to a replica, which is no fault.
	hadPrimary atomic.Bool
	// faults has the result of each primary's last check. The map is replaced, and never changed.
	faults atomic.Pointer[map[*relay.Pool]backend.Condition]
}

func (p *prober) run(ctx context.Context) {
	lookups, checks := rate.Sometimes{Interval: nameInterval}, rate.Sometimes{Interval: checkInterval}
	checks.Do(func() {}) // Watch has made the first check
	defer p.closeLink()
	for ; ctx.Err() == nil; pause.For(ctx, roundInterval) {
		if name := p.server.name; name != nil {
			lookups.Do(func() { name.follow(ctx, p.server, p.log) })
		}
		if p.link == nil || p.link.Context().Err() != nil {
			p.reconnect(ctx)
		}
		checks.Do(func() { p.checkPrimaries(ctx) })
	}
}

func (p *prober) closeLink() {
	if p.link != nil {
		p.link.Close()
		p.link = nil
	}
}

// reconnect repeats the handshake, because Redis may have come back as another version.
func (p *prober) reconnect(ctx context.Context) {
	err := relay.ErrLost
	if p.link == nil {
		err = p.connect(ctx)
	}
	if err != nil {
		p.closeLink()
	}
	switch {
	case ctx.Err() != nil:
	case err == nil:
		p.refusal.Store(nil)
		wasUnfit := p.unfit.Swap(false)
		if wasUnfit || !p.isLoggedUp {
			p.log.Info("Redis answers")
		}
		p.isLoggedUp = true
	case !relay.IsSilence(err):
		// Clients go on if all that has changed is Levee's own login.
		p.unfit.Store(p.handshake.Load() == nil || errors.Is(err, backend.ErrUnfit))
		p.refusal.Store(&err)
		p.refusalLogs.Do(func() { p.log.Error("cannot use Redis", "error", err.Error()) })
	case p.isLoggedUp:
		p.log.Warn("lost Redis", "error", err)
		p.isLoggedUp = false
	}
}

// connect opens link before the handshake, so that link ends with the server that was
// tested. Otherwise:
//
//	prober: finds Redis fit
//	Redis:  comes back as an older version
//	prober: opens link, and never tests that version
func (p *prober) connect(ctx context.Context) error {
	home := p.server.Home()
	probing, cancel := untilSlow(ctx, home, handshakeTimeout)
	defer cancel()
	p.link = home.Open(p.server.Login(0))
	// The preflight says more about a refusal.
	if _, err := p.link.DoAll(probing, wire.AppendCommand(nil, "PING")); relay.IsSilence(err) {
		return err
	}
	if err := p.shakeHands(ctx); err != nil {
		return err
	}
	// Redis may come back from a snapshot, so the era ends at once, and not in the next round.
	context.AfterFunc(p.link.Context(), func() {
		if ctx.Err() == nil {
			p.server.beginEra()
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
func (p *prober) shakeHands(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := p.preflight(ctx); err != nil {
		return err
	}
	link := p.server.Home().Open(p.server.Login(0))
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
		p.handshake.Store(&Handshake{table, map[string]wire.Frame{"3": replies[2], "2": replies[3]}})
	}
	return err
}

// faultOf returns the result of a primary's last check. If that passed, the Condition is no trouble.
func (p *prober) faultOf(pool *relay.Pool) backend.Condition {
	if faults := p.faults.Load(); faults != nil {
		return (*faults)[pool]
	}
	return backend.Condition{}
}

func (p *prober) checkPrimaries(ctx context.Context) {
	primaries := p.server.Upstream().Primaries()
	found := make([]backend.Condition, len(primaries))
	var checks panics.Group
	for i, pool := range primaries {
		checks.Go(func() { found[i] = p.check(ctx, pool) })
	}
	checks.Wait()

	faults := map[*relay.Pool]backend.Condition{}
	for i, fault := range found {
		faults[primaries[i]] = fault
		if fault.IsTrouble() && fault.State != p.faultOf(primaries[i]).State {
			p.log.Warn("Redis is "+fault.State, "error", fault.Cause)
		}
	}
	p.faults.Store(&faults)
}

// check tests one primary. A server that does not answer passes, since the watchdog reports that.
func (p *prober) check(ctx context.Context, pool *relay.Pool) backend.Condition {
	if !pool.Health().Answers() {
		return backend.Condition{}
	}
	ctx, cancel := untilSlow(ctx, pool, checkInterval)
	defer cancel()
	link := pool.Open(p.server.Login(0))
	defer link.Close()
	identity, err := identify(ctx, link)
	switch {
	case isRefusedLogin(err):
		return refusing(err)
	case err != nil:
	case p.server.Upstream().IsSharded():
		_, err = Ask(ctx, link, "EXISTS", config.ReservedPrefix+"checkup")
		if says(err, "CLUSTERDOWN") {
			return backend.Condition{Level: backend.Failed, State: "down", Why: "The cluster has slots that no node serves, and refuses commands.", Cause: err}
		}
	case identity.Primary:
		p.hadPrimary.Store(true)
	case p.hadPrimary.Load():
		return backend.Condition{Level: backend.Failed, State: "read-only", Why: "Writes fail until redis.url leads to a primary.", Cause: errDemoted}
	}
	return backend.Condition{}
}
