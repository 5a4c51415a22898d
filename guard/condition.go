package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/follow"
	"levee/guard/write"
)

// This file reports the health of the databases and the rules.

const (
	// overdueProbe is longer than a probe of a database and the pause before it.
	overdueProbe = 5 * time.Second
	// A worker's failure counts as trouble for failureMemory, and a queued write does once it is older than oldBacklog.
	failureMemory, oldBacklog = 10 * time.Second, time.Minute
)

// A probe is the result of asking a database whether it is up and writable.
type probe struct {
	ended time.Time
	err   error
}

// DatabaseConditions are the health of one database server.
type DatabaseConditions struct {
	// Name is empty for the main database.
	Name        string
	Server, Log backend.Condition
}

// Databases returns the health of each database.
func (g *Guard) Databases() (all []DatabaseConditions) {
	for _, d := range g.databases {
		server := d.condition()
		if len(g.rules.Load().rulesOf(d)) == 0 {
			server = backend.Condition{Level: backend.Unused, State: "not in use", Why: "No rule reads it."}
		}
		all = append(all, DatabaseConditions{d.settings.Name, server, d.logCondition()})
	}
	return all
}

func (d *database) condition() backend.Condition {
	const loss = " Misses and strong reads fail. Other hits are served."
	failed := func(state, why string, cause error) backend.Condition {
		return backend.Condition{Level: backend.Failed, State: state, Why: why + loss, Cause: cause}
	}
	switch last := d.lastProbe.Load(); {
	case last == nil:
	case errors.Is(last.err, backend.ErrReadOnly):
		return failed("read-only", "It may be a replica, so Levee waits for the address to lead to a primary.", nil)
	case errors.Is(last.err, backend.ErrNoRoom):
		const why = "It is crowded or refuses new logins, so misses share the connections that are open. Check the password and max_connections."
		return backend.Condition{Level: backend.Degraded, State: "short of connections", Why: why, Cause: last.err}
	case errors.Is(last.err, backend.ErrTurnedAway):
		return failed("refusing Levee", "Check the password, the grants and its limits on connections.", last.err)
	case errors.Is(last.err, context.DeadlineExceeded), time.Since(last.ended) > overdueProbe:
		return failed("silent", "It is frozen, overloaded or cut off.", last.err)
	case last.err != nil:
		return failed("down", "Levee cannot connect.", last.err)
	}
	return backend.Condition{Level: backend.Well, State: "up"}
}

func (d *database) logCondition() backend.Condition {
	if follower := d.follower.Load(); follower != nil {
		return follower.Condition()
	}
	why := "No rule serves."
	if d.log == nil {
		why = "It is switched off, so the application deletes the keys of changed rows."
	}
	return backend.Condition{Level: backend.Unused, State: "not followed", Why: why}
}

// Configured returns the rules' settings as the file has them, also of those that are bypassed.
func (g *Guard) Configured() []config.Rule { return *g.configured.Load() }

// Troubles returns what is wrong with the rule itself. Each State follows the rule's name in a sentence.
func (r *Rule) Troubles() (all []backend.Condition) {
	add := func(level backend.Level, state, why string, cause error) {
		all = append(all, backend.Condition{Level: level, State: state, Why: why, Cause: cause})
	}
	switch refusal, last := r.binder.refusal(), r.lastFailure.Load(); {
	case refusal != nil && r.config.FilledByClient():
		add(backend.Failed, "is broken", "The database refuses its SQL, so changes may go unnoticed. Run levee check.", refusal)
	case refusal != nil:
		add(backend.Failed, "is broken", "The database refuses its SQL, so misses fail. Run levee check.", refusal)
	case r.database.condition().Level == backend.Failed:
	case r.env.Table.IsFailing():
		add(backend.Failed, "cannot load", "The last loads have all failed, so misses fail at once until one succeeds.", nil)
	case last != nil && time.Since(last.At) < failureMemory:
		add(backend.Degraded, "has failures", fmt.Sprintf("The log says %q.", last.What), last.Err)
	}
	backlog := r.backlogSize()
	if backlog.Dead > 0 {
		add(backend.Degraded, "has dead letters", fmt.Sprintf("The database has rejected %d queued writes. LEVEE.DEAD lists them.", backlog.Dead), nil)
	}
	if backlog.Age > oldBacklog {
		add(backend.Degraded, "has waiting writes", "The oldest is over a minute old. Until they drain, only Redis has them.", nil)
	}
	if r.ClientFill != nil && r.ClientFill.HasStoppedWaiting() {
		add(backend.Degraded, "has stopped waiting", "Waits for another client's SET kept ending in vain, so every reader of a missing key computes it.", nil)
	}
	if r.observer.HasSeenEdit() {
		add(backend.Degraded, "guards keys that are no cache", "Clients change them in place, and a load would undo that.", nil)
	}
	if lost := r.Feed.lostLog(); lost != nil {
		add(backend.Failed, "has lost its binlog", "Each of its strong reads goes to the database. levee check gives the fix.", lost)
	} else if follower := r.database.follower.Load(); follower != nil {
		if missed := follower.MissedChanges(&r.config); missed != nil {
			why := fmt.Sprintf("The binlog does not show them all, so the rule is swept every %v. levee check gives the fix.", follow.SweepInterval(&r.config))
			add(backend.Degraded, "may miss changes", why, missed)
		}
	}
	return all
}

func (r *Rule) backlogSize() write.Size {
	if !r.writesBehind() {
		return write.Size{}
	}
	return r.Loader.Backlog.Size()
}

func (r *Rule) whyBroken() error { return cmp.Or(r.binder.refusal(), r.Feed.lostLog()) }

func (r *Rule) logIfBroken() {
	cause := r.whyBroken()
	if cause != nil && !r.isLoggedBroken {
		r.env.Log.Error("the rule is broken", "error", cause)
	} else if cause == nil && r.isLoggedBroken {
		r.env.Log.Info("the rule works again")
	}
	r.isLoggedBroken = cause != nil
}
