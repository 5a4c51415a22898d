package guard

import (
	"context"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/guard/coherence"
	"levee/guard/sweep"
)

// heartbeatOf returns the Heartbeat of a Redis database, and starts it if it is new.
func (g *Guard) heartbeatOf(db int) *sweep.Heartbeat {
	if g.heartbeats[db] == nil {
		g.heartbeats[db] = sweep.NewHeartbeat(db, g.cache, g.timeout/2)
		g.workers.Keep(g.ctx, g.heartbeats[db].Run)
	}
	return g.heartbeats[db]
}

// announceRules takes the settings of all rules, bypassed ones too. It gives them to the heartbeats, and
// then starts any new followers, whose claims travel in the heartbeats. It comes before the new rules run.
func (g *Guard) announceRules(configs []config.Rule) {
	g.configured.Store(&configs)
	members := map[int][]sweep.Member{0: nil}
	for _, cfg := range configs {
		members[cfg.DB] = append(members[cfg.DB], memberOf(cfg.Name, g.rules.Load().named(cfg.Name)))
	}
	for db := range members {
		g.heartbeatOf(db)
	}
	for db, h := range g.heartbeats {
		h.SetMembers(members[db])
	}
	var starting panics.Group
	defer starting.Wait()
	for _, d := range g.databases {
		if follower := d.follower.Load(); follower != nil {
			starting.Go(follower.Start)
		}
	}
}

// memberOf returns a rule's part in the heartbeats. r is nil for a rule in bypass.
func memberOf(name string, r *Rule) (m sweep.Member) {
	definition := backend.Off
	if r != nil && r.Feed != nil {
		m.Sweeper = r.Feed.sweeper
		// A sweep waits only for leases as long as its own instance's, so instances with longer leases sweep too.
		definition = config.Digest(r.env.Identity.Definition, r.env.Timeout.String())
	}
	m.State = func(ctx context.Context) coherence.Member {
		state := coherence.Member{Name: name, Definition: definition}
		if m.Sweeper != nil {
			state.Servers, state.HasFeed = r.Feed.servers(ctx), r.database.hasFeed()
		}
		if r != nil {
			state.Proof = r.binder.currentProof()
		}
		return state
	}
	return m
}
