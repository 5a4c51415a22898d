package redis

import (
	"errors"
	"fmt"
	"strings"

	"levee/backend"
	"levee/backend/redis/relay"
)

// Condition returns the state of Redis. In a cluster, that is the state of the first primary in trouble.
func (m *Monitor) Condition() backend.Condition {
	primaries := m.server.Upstream().Primaries()
	var troubled []backend.Condition
	for _, pool := range primaries {
		c := conditionOf(pool.Health())
		if !c.IsTrouble() {
			c = (*m.faults.Load())[pool]
		}
		if c.IsTrouble() {
			troubled = append(troubled, c)
		}
	}
	refusal := m.refusal.Load()
	switch {
	case len(troubled) > 0 && len(troubled) < len(primaries):
		c := troubled[0]
		c.State, c.Why = "partly "+c.State, fmt.Sprintf("That is %d of %d primaries. %s", len(troubled), len(primaries), c.Why)
		return c
	case len(troubled) > 0:
		return troubled[0]
	case refusal != nil:
		return backend.Condition{Level: backend.Failed, State: "unfit", Why: "It fails the tests of start-up. Run levee check.", Cause: *refusal}
	}
	return backend.Condition{Level: backend.Well, State: "up"}
}

func conditionOf(health *relay.Health) backend.Condition {
	c := backend.Condition{Level: backend.Failed, Cause: health.PingError()}
	switch {
	case health.IsUnreachable():
		c.State, c.Why, c.Cause = "down", "Levee cannot connect. Guarded strings are read from the database, and other commands fail.", nil
	case health.IsSlow():
		c.State, c.Why, c.Cause = "silent", "It is frozen, overloaded or cut off. Guarded strings are read from the database, other guarded reads fail, and the rest waits.", nil
	case c.Cause == nil:
		c.Level = backend.Well
	case isRefusedLogin(c.Cause), says(c.Cause, "NOPERM"):
		return refusing(c.Cause)
	case says(c.Cause, "BUSY"):
		c.State, c.Why = "busy", "A script keeps it from all other work. SCRIPT KILL ends that."
	case says(c.Cause, "LOADING"):
		c.State, c.Why = "loading", "It is reading its data. Guarded strings are read from the database meanwhile."
	default:
		c.State, c.Why = "failing", "It answers even PING with an error."
	}
	return c
}

func refusing(cause error) backend.Condition {
	return backend.Condition{Level: backend.Failed, State: "refusing Levee", Why: "Check the password in redis.url, and the user's rights.", Cause: cause}
}

func isRefusedLogin(err error) bool { return errors.Is(err, relay.ErrRefused) || says(err, "NOAUTH") }

func says(err error, code string) bool { return err != nil && strings.Contains(err.Error(), code) }
