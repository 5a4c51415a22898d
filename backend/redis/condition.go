package redis

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"levee/backend"
	"levee/backend/redis/relay"
)

// Condition says how Redis stands. In a cluster, that is how its worst primary does.
func (m *Monitor) Condition() backend.Condition {
	primaries := m.server.Upstream().Primaries()
	var ill []backend.Condition
	for _, pool := range primaries {
		if c := conditionOf(pool.Health()); c.IsTrouble() {
			ill = append(ill, c)
		}
	}
	refusal := m.refusal.Load()
	switch {
	case len(ill) > 0 && len(ill) < len(primaries):
		c := ill[0]
		c.State, c.Why = "partly "+c.State, fmt.Sprintf("That is %d of %d primaries. %s", len(ill), len(primaries), c.Why)
		return c
	case len(ill) > 0:
		return ill[0]
	case refusal != nil:
		return backend.Condition{Level: backend.Failed, State: "unfit", Why: "It fails the tests of start-up. Run levee check.", Cause: *refusal}
	}
	return backend.Condition{Level: backend.Well, State: "up"}
}

func conditionOf(health *relay.Health) backend.Condition {
	c := backend.Condition{Level: backend.Failed, Cause: health.Excuse()}
	says := func(codes ...string) bool {
		return slices.ContainsFunc(codes, func(code string) bool { return strings.Contains(c.Cause.Error(), code) })
	}
	switch {
	case health.IsUnreachable():
		c.State, c.Why, c.Cause = "down", "Levee cannot connect. Guarded strings are read from the database, and other commands fail.", nil
	case health.IsSlow():
		c.State, c.Why, c.Cause = "silent", "It is frozen, overloaded or cut off. Guarded strings are read from the database, and other commands wait.", nil
	case c.Cause == nil:
		c.Level = backend.Well
	case errors.Is(c.Cause, relay.ErrRefused) || says("NOAUTH", "NOPERM"):
		c.State, c.Why = "refusing Levee", "Check the password in redis.url, and the user's rights."
	case says("BUSY"):
		c.State, c.Why = "busy", "A script keeps it from all other work. SCRIPT KILL ends that."
	case says("LOADING"):
		c.State, c.Why = "loading", "It is reading its data. Guarded strings are read from the database meanwhile."
	default:
		c.State, c.Why = "failing", "It answers even PING with an error."
	}
	return c
}
