package resp

import (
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
func (s *session) noteWrites(b *batch, c *call) {
	s.strayWrites = s.strayWrites || !s.pinned
	s.voidBefore(b, c, s.guardedWrites(c.spec, c.Args))
}

// voidBefore has b void the writes before it sends c. A write that Redis is going
// to refuse voids nothing: it would let a user cause loads of keys that are not
// theirs.
func (s *session) voidBefore(b *batch, c *call, writes []guard.Write) {
	switch {
	case writes == nil:
	case b.locked && b.err == nil:
		b.refuse(c, errNoAuth)
	case b.err != nil || s.mayWrite(c, writes[0].Rule):
		b.voids, c.writes = true, append(c.writes, writes...)
	default:
		b.intricate, c.unvoided = true, append(c.unvoided, writes...)
	}
}

// voidLate deals with a write that Redis has taken although it had said that it
// would not, as when the user gains the right in between.
func (s *session) voidLate(c *call) {
	if s.tx != nil {
		// It is only queued, and EXEC voids it.
		c.writes = append(c.writes, c.unvoided...)
		return
	}
	if err := s.server.Guard.VoidLate(s.server.health.UntilDown(), c.unvoided); err != nil {
		s.server.Log.Warn("cannot void a write that has run; closing the client", "error", err)
		c.reply = wire.Frame{}
		s.stop()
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
	p := permit{s.login.Name(), c.spec.Name, rule.Name()}
	if s.server.permits.has(p) {
		return true
	}
	spec, args := s.asRun(c)
	if verdict, _ := s.server.dryRun(s.login, spec, args); verdict.HasPrefix("$") {
		return false
	}
	s.server.permits.add(p)
	return true
}

// dryRun asks whether a login may run a command. Redis says OK, or why not in a
// bulk string. Valkey judges by the database of the connection that asks.
func (s *Server) dryRun(login relay.Login, spec *command.Spec, given [][]byte) (wire.Frame, error) {
	args := make([]string, len(given))
	for i, arg := range given {
		if len(arg) <= maxDryRunArg {
			args[i] = string(arg)
		}
	}
	for i := range spec.Keys(given) {
		args[i] = string(given[i])
	}
	link := s.Store.Pool().Shared(relay.Login{Credentials: s.Store.Credentials(), DB: login.DB}, 0)
	return ask(s.health.UntilDown(), link, append([]string{"ACL", "DRYRUN", login.Name()}, args...)...)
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
