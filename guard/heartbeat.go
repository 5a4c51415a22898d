package guard

import (
	"levee/backend"
	"levee/backend/panics"
	"levee/config"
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
		m := sweep.Member{Rule: cfg.Name, Definition: backend.Off}
		if r := g.rules.Load().named(cfg.Name); r != nil {
			m.Proof = r.binder.currentProof
			if r.Feed != nil {
				m.Sweeper = r.Feed.sweeper
				// A sweep waits only for leases as long as its own instance's, so instances with longer leases sweep too.
				m.Definition = config.Digest(r.identity.Definition, r.database.timeout.String())
			}
		}
		members[cfg.DB] = append(members[cfg.DB], m)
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
