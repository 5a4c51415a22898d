package redis

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/panics"
	"levee/backend/redis/relay"
	"levee/config"
)

const checkupInterval = 2 * time.Second

// A checkup finds the faults that the watchdog's pings pass. Those go over a connection
// that logged in long ago, and a replica or a cluster that is down answers them too.
type checkup struct {
	server *Server
	log    *slog.Logger
	// hadPrimary is false as long as Levee has only ever relayed to a replica, which is no fault.
	hadPrimary atomic.Bool
	// faults has the primaries that failed the last round. It is replaced, and never changed.
	faults atomic.Pointer[map[*relay.Pool]backend.Condition]
}

// faultOf returns a Condition that is no trouble if the server has passed.
func (c *checkup) faultOf(pool *relay.Pool) backend.Condition {
	if faults := c.faults.Load(); faults != nil {
		return (*faults)[pool]
	}
	return backend.Condition{}
}

func (c *checkup) run(ctx context.Context) {
	for {
		select {
		case <-time.After(checkupInterval):
			c.examineAll(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (c *checkup) examineAll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, checkupInterval)
	defer cancel()
	primaries := c.server.Upstream().Primaries()
	found := make([]backend.Condition, len(primaries))
	var exams panics.Group
	for i, pool := range primaries {
		exams.Go(func() { found[i] = c.examine(ctx, pool) })
	}
	exams.Wait()

	faults := map[*relay.Pool]backend.Condition{}
	for i, fault := range found {
		if !fault.IsTrouble() {
			continue
		}
		faults[primaries[i]] = fault
		if fault.State != c.faultOf(primaries[i]).State {
			c.log.Warn("Redis is "+fault.State, "error", fault.Cause)
		}
	}
	c.faults.Store(&faults)
}

// examine leaves a server that does not answer to the watchdog.
func (c *checkup) examine(ctx context.Context, pool *relay.Pool) backend.Condition {
	if !pool.Health().Answers() {
		return backend.Condition{}
	}
	link := pool.Open(c.server.Login(0))
	defer link.Close()
	identity, err := identify(ctx, link)
	switch {
	case isRefusedLogin(err):
		return refusing(err)
	case err != nil:
	case c.server.Upstream().IsSharded():
		_, err = Ask(ctx, link, "EXISTS", config.ReservedPrefix+"checkup")
		if says(err, "CLUSTERDOWN") {
			return backend.Condition{Level: backend.Failed, State: "down", Why: "The cluster has slots that no node serves, and refuses commands.", Cause: err}
		}
	case identity.Primary:
		c.hadPrimary.Store(true)
	case c.hadPrimary.Load():
		return backend.Condition{Level: backend.Failed, State: "read-only", Why: "Writes fail until redis.url leads to a primary.", Cause: errDemoted}
	}
	return backend.Condition{}
}

var errDemoted = errors.New("it has become a replica")
