package resp

import (
	"cmp"
	"sync"
	"time"

	"levee/backend/relay"
	"levee/guard"
	"levee/resp/command"
	"levee/resp/wire"
)

const (
	// permitTime is how long a user who was allowed a write of a rule's keys is
	// taken to be allowed more of them. It decides only whether leases are voided.
	permitTime = time.Second
	// maxDryRunArg is the longest argument, other than a key, that a dry run carries.
	maxDryRunArg = 256
)

// noteWrites adds the guarded keys that c may change to those that b voids.
// A write that Redis is going to refuse voids nothing: it would let a user
// cause loads of keys that are not theirs.
func (s *session) noteWrites(b *batch, c *call) {
	if b.locked {
		return
	}
	s.strayWrites = s.strayWrites || !s.pinned
	if writes := s.guardedWrites(c.spec, c.Args); writes != nil && s.mayWrite(c, writes[0].Rule) {
		b.voids, c.writes = true, writes
	}
}

// guardedWrites returns the guarded keys that a command may change.
func (s *session) guardedWrites(spec *command.Spec, args [][]byte) (writes []guard.Write) {
	g := s.server.Guard
	if len(g.Rules()) == 0 {
		return nil
	}
	spec.Changes(args, s.login.DB, func(change command.Change) {
		for _, r := range g.Rules() {
			if s.mayBeIn(r.DB(), change.DB) && r.Matches(change.Key) {
				w := guard.Write{Rule: r, Key: string(change.Key), Stores: change.Stores, Deletes: change.Deletes, Command: spec.Name, Edits: change.Edits}
				if change.Script {
					w.Script = args[1:]
				}
				writes = append(writes, w)
			}
		}
	})
	return writes
}

// mayBeIn reports whether a key that seems to be in database seeming may be in
// db. Whether a SELECT in a transaction works shows only once it has run.
func (s *session) mayBeIn(db, seeming int) bool {
	return db == seeming || s.pushes.opaque.Load() || (s.tx != nil && s.tx.selects)
}

// void ends the leases on the keys that b writes. If that fails, so do the writes.
func (s *session) void(b *batch) {
	var writes []guard.Write
	for i := range b.calls {
		writes = append(writes, b.calls[i].writes...)
	}
	err := s.server.Guard.Void(s.server.health.UntilDown(), writes)
	if err == nil {
		return
	}
	for i := range b.calls {
		if c := &b.calls[i]; c.writes != nil {
			b.refuse(c, err)
		}
	}
}

// mayWrite reports false only if Redis says that it would refuse c.
func (s *session) mayWrite(c *call, rule *guard.Rule) bool {
	p := permit{cmp.Or(s.login.User, "default"), c.spec.Name, rule.Name()}
	if s.server.permits.has(p) {
		return true
	}
	spec, args := s.asRun(c)
	if verdict, _ := s.server.dryRun(p.user, spec, args); verdict.HasPrefix("$") {
		return false
	}
	s.server.permits.add(p)
	return true
}

// dryRun asks whether user may run a command. Redis says OK, or why not in a bulk string.
func (s *Server) dryRun(user string, spec *command.Spec, given [][]byte) (wire.Frame, error) {
	args := make([]string, len(given))
	for i, arg := range given {
		if len(arg) <= maxDryRunArg {
			args[i] = string(arg)
		}
	}
	for i := range spec.Keys(given) {
		args[i] = string(given[i])
	}
	return ask(s.health.UntilDown(), s.Store.Pool().Shared(relay.Login{Credentials: s.Store.Credentials()}, 0), append([]string{"ACL", "DRYRUN", user}, args...)...)
}

type permit struct{ user, command, rule string }

// permits are all forgotten together, once every permitTime.
type permits struct {
	mu    sync.Mutex
	known map[permit]struct{}
	since time.Time
}

func (ps *permits) has(p permit) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if time.Since(ps.since) > permitTime {
		ps.known, ps.since = map[permit]struct{}{}, time.Now()
	}
	_, ok := ps.known[p]
	return ok
}

func (ps *permits) add(p permit) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.known[p] = struct{}{}
}
