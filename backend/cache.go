package backend

import (
	"context"
	"errors"
	"strings"

	"levee/config"
)

// A Cache is one instance's own access to the store that all instances share with
// their clients. It is safe for concurrent use. Code that needs a few of its methods
// declares just those.
//
// db is the number of a Redis database. A call that fails without a Refusal may have
// had its effect.
type Cache interface {
	Leaser
	MissTracker
	Retractor
	Invalidator
	Inspector
	Elector
	FilterTester

	// Holding returns a view of this Cache that reads and stores values of the given type. The default type is string.
	Holding(kind config.Type) Cache
	Rereader

	// Backlog returns a rule's writes that wait for the database.
	Backlog(id BacklogID, identity config.Identity) Backlog

	// Tags returns the tags of one rule's keys. name tells them from other rules' tags.
	Tags(db int, name string) TagStore

	// Flush runs FLUSHALL or FLUSHDB, with an option or none, for a client of database
	// db. If any of the backlogs has writes, it only returns their number.
	Flush(ctx context.Context, db int, command, option string, backlogs []BacklogID) (pending int, err error)

	// Track returns a Tracker for the keys of one database.
	Track(db int, mirror Mirror) Tracker

	// NotifyTracking invalidates those of the keys that are missing, in the clients
	// that track them.
	NotifyTracking(ctx context.Context, db int, keys []string) error

	// EvictionPolicy returns Redis's maxmemory-policy, which is never empty.
	EvictionPolicy(ctx context.Context) (string, error)

	// Era changes whenever Redis may have lost recent writes. It does not block.
	Era() int64
	// Incarnation is a string that changes whenever a Redis server restarts or is replaced. It is the same for all
	// instances if the servers show their run IDs. It is empty while a server is unreachable.
	Incarnation(ctx context.Context) string
	// Drop ends every wait for Redis. The leases that were taken so far can no longer fill.
	Drop()
}

// A Refusal is an error reply from Redis, such as "READONLY You can't write
// against a read only replica."
type Refusal string

func (r Refusal) Error() string { return string(r) }

// ErrPolicyHidden means that Redis answers, but will not name its eviction policy.
var ErrPolicyHidden = errors.New("neither INFO memory nor CONFIG GET gives Redis's maxmemory-policy")

// KeepsBacklogs reports whether an eviction policy is known to spare keys that have no expiry.
func KeepsBacklogs(policy string) bool {
	return policy == "noeviction" || strings.HasPrefix(policy, "volatile-")
}
