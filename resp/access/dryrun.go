package access

import (
	"sync"
	"time"

	"levee/backend/redis/relay"
	"levee/wire"
	"levee/wire/command"
)

const (
	// permitTime is how long a user who was allowed a write of a rule's keys is
	// taken to be allowed more of them. It decides only whether leases are voided.
	permitTime = time.Second
	// maxDryRunArg is the longest argument, other than a key, that a dry run carries.
	maxDryRunArg = 256
)

// DryRun asks whether a login may run a command. Redis says OK, or why not in a
// bulk string. Valkey judges by the database of the connection that asks.
func (c *Checker) DryRun(login relay.Login, spec *command.Spec, given [][]byte) (wire.Frame, error) {
	args := make([]string, len(given))
	for i, arg := range given {
		if len(arg) <= maxDryRunArg {
			args[i] = string(arg)
		}
	}
	for i := range spec.Keys(given) {
		args[i] = string(given[i])
	}
	verdict, err := c.redis.Ask(c.health.UntilDown(), login.DB, append([]string{"ACL", "DRYRUN", login.Name()}, args...)...)
	if verdict != nil {
		return verdict, nil
	}
	return nil, err
}

// WouldRefuse reports whether Redis says that it would refuse a write of one of a
// rule's keys. Any other answer is cached for permitTime.
func (c *Checker) WouldRefuse(login relay.Login, rule string, spec *command.Spec, args [][]byte, now time.Time) bool {
	p := permit{login.Name(), spec.Name, rule}
	if c.permits.has(p, now) {
		return false
	}
	verdict, _ := c.DryRun(login, spec, args)
	if verdict.HasPrefix("$") {
		return true
	}
	c.permits.add(p)
	return false
}

type permit struct{ user, command, rule string }

// permits has the commands that ACL DRYRUN did not refuse. It is emptied every permitTime.
type permits struct {
	mu    sync.Mutex
	known map[permit]struct{}
	since time.Time
}

func (ps *permits) has(p permit, now time.Time) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if now.Sub(ps.since) > permitTime {
		ps.known, ps.since = map[permit]struct{}{}, now
	}
	_, ok := ps.known[p]
	return ok
}

func (ps *permits) add(p permit) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.known[p] = struct{}{}
}
