package relay

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"levee/backend/panics"
	"levee/backend/pause"
	"levee/wire"
)

const (
	// pingInterval is the time between pings of a server, unless its timeout is short.
	pingInterval = 100 * time.Millisecond
	// keepAliveTime is how long a Link that no client owns stays idle. Redis's own
	// timeout can be as short as a second.
	keepAliveTime = 500 * time.Millisecond
)

// WatchOptions configure a Pool's watchdog.
type WatchOptions struct {
	// NearClientLimit reports whether Levee is running out of room for clients. Clients that have given up
	// on a stalled server still count until it answers.
	NearClientLimit func() bool
	// OnHangUp, unless it is nil, is called when the server has ended a connection on which
	// it has answered pings, as it does when it restarts.
	OnHangUp func()
	Log      *slog.Logger
}

// A watchdog tells a silent server from a silent connection. It pings the server, and measures a Link's silence by a
// clock that runs only while those pings are answered. So a stall costs no Link, and a Link that has died alone is soon
// replaced:
//
//	a third of the timeout:  new commands avoid it, and guarded reads stop waiting
//	all of it:               it is closed, unless Redis is holding back writes
type watchdog struct {
	WatchOptions
	pool     *Pool
	health   *Health
	interval time.Duration
	// answeredTime is the clock that runs only while pings are answered, as a time.Duration.
	answeredTime atomic.Int64
}

// Watch keeps the Pool's Health up to date, and finds its dead Links, until ctx ends.
func (p *Pool) Watch(ctx context.Context, options WatchOptions) {
	w := &watchdog{WatchOptions: options, pool: p, health: p.health, interval: min(pingInterval, p.health.timeout/10)}
	// A server that is no longer watched must not stay slow for good.
	defer w.health.noteAnswer()
	var loops panics.Group
	defer loops.Wait()
	loops.Keep(ctx, w.ping)
	loops.Keep(ctx, w.watchLinks)
	loops.Keep(ctx, w.watchServer)
}

// ping pings the server until ctx ends. Once a Link has worked it gets a short timeout, because that Link
// alone may have died.
func (w *watchdog) ping(ctx context.Context) {
	for ctx.Err() == nil {
		link := w.pool.Open(Login{Credentials: w.pool.Own(), forPings: true})
		if w.pingOnce(ctx, link, w.health.timeout) {
			w.keepPinging(ctx, link)
		}
		link.Close()
		pause.For(ctx, w.interval)
	}
}

func (w *watchdog) keepPinging(ctx context.Context, link *Link) {
	for pause.For(ctx, w.interval) && link.IsUsable() && w.pingOnce(ctx, link, w.health.timeout/(2*slowShare)) {
	}
	if w.OnHangUp != nil && link.Context().Err() != nil && ctx.Err() == nil {
		w.OnHangUp()
	}
}

func (w *watchdog) pingOnce(ctx context.Context, link *Link, timeout time.Duration) (answered bool) {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	replies, err := link.DoAll(ctx, wire.AppendCommand(nil, "PING"))
	_, turnedAway := errors.AsType[wire.Error](err)
	if IsSilence(err) && !turnedAway {
		// A timeout shows nothing: a stalled server may have too many connections waiting.
		timeout, is := errors.AsType[net.Error](err)
		w.health.unreachable.Store(ctx.Err() == nil && (!is || !timeout.Timeout()))
		return false
	}
	w.health.noteAnswer()
	pingErr := err
	if err == nil && replies[0].IsError() {
		pingErr = wire.Error(replies[0].Text())
	}
	w.health.lastPingErr.Store(&pingErr)
	w.pool.tunnel.notePing(time.Since(began))
	if err != nil || !replies[0].HasPrefix("-BUSY") {
		// The first answer after a stall comes together with everybody else's.
		w.answeredTime.Add(int64(min(w.interval+time.Since(began), w.health.timeout/(2*slowShare))))
	}
	return err == nil
}

func (w *watchdog) watchServer(ctx context.Context) {
	for reported := answering; pause.For(ctx, w.interval); {
		now := w.health.tick(w.interval, !w.NearClientLimit())
		if now != answering {
			for link := range w.pool.openLinks() {
				link.abandon()
			}
		}
		switch {
		case now == reported:
			continue
		case now == down:
			w.Log.Warn("Redis is down; guarded reads go to the database, and other commands fail")
		case now == slow && w.health.unreachable.Load():
			continue
		case now == slow:
			w.Log.Warn("Redis is silent; guarded reads go to the database, and other commands wait")
		default:
			w.Log.Info("Redis is no longer silent")
		}
		reported = now
	}
}

func (w *watchdog) watchLinks(ctx context.Context) {
	for pause.For(ctx, w.interval) {
		var suspects []*Link
		for link := range w.pool.openLinks() {
			overdue := link.overdue(time.Duration(w.answeredTime.Load()))
			if overdue > w.health.timeout/slowShare {
				link.avoid()
				link.abandon()
			}
			if overdue > w.health.timeout {
				suspects = append(suspects, link)
			}
			link.keepAlive()
		}
		if len(suspects) > 0 && w.takesWrites(ctx) && pause.For(ctx, w.interval) {
			w.closeIfStillSilent(suspects)
		}
	}
}

// takesWrites reports whether the server accepts writes. CLIENT PAUSE WRITE lets PING pass, but holds back writes and
// any script.
func (w *watchdog) takesWrites(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, w.health.timeout/slowShare)
	defer cancel()
	link := w.pool.Open(Login{Credentials: w.pool.Own()})
	defer link.Close()
	replies, err := link.DoAll(ctx, wire.AppendCommand(nil, "EVAL", "return 1", "0"))
	return !IsSilence(err) && (err != nil || !replies[0].HasPrefix("-BUSY"))
}

func (w *watchdog) closeIfStillSilent(suspects []*Link) {
	closed := 0
	for _, link := range suspects {
		if link.overdue(time.Duration(w.answeredTime.Load())) == 0 {
			continue
		}
		if redial := link.swapRedial(nil); redial != nil {
			redial()
		} else {
			link.Close()
		}
		closed++
	}
	if closed > 0 {
		w.Log.Warn("closed connections to Redis that stayed silent while it answered on others", "connections", closed)
	}
}
