package resp

import (
	"fmt"
	"slices"

	"levee/backend/relay"
	"levee/bloomidx/bf"
	"levee/guard"
	"levee/resp/command"
	"levee/resp/wire"
)

// prepareFilter reads a BF.* command. What Redis is sent is settled at flush.
func (s *session) prepareFilter(b *batch, c *call) {
	request, ok := bf.Parse(c.spec.Name, c.Args)
	if !ok {
		if !c.spec.Native {
			b.refuse(c, errArity(c.spec.Name))
		}
		return
	}
	c.filter, b.filters = request, true
	if !c.spec.Writes || b.locked {
		return
	}
	// Announcing a row also ends its cached absence.
	for _, r := range s.server.Guard.Rules() {
		if s.mayBeIn(r.DB(), s.login.DB) && r.SeededBy(c.Args[1]) && s.mayWrite(c, r) {
			for _, item := range request.Items {
				b.voids, c.writes = true, append(c.writes, guard.Write{Rule: r, Key: r.KeyOf(item), Stores: true})
			}
		}
	}
}

// scriptFilters turns the batch's BF.* commands into scripts.
//
// A script is called by its hash, and sent again if Redis has forgotten it.
// That must not reorder commands, and cannot be done in a transaction. So only
// the calls of one script that end the batch go without its source.
func (s *session) scriptFilters(b *batch) {
	s.leaveNativeFilters(b)
	last, withSource := b.calls[len(b.calls)-1].filter, false
	for i := range slices.Backward(b.calls) {
		c := &b.calls[i]
		withSource = withSource || c.filter == nil || c.queued || c.filter.Script() != last.Script()
		if c.filter != nil {
			b.size -= len(c.Raw)
			c.Raw = c.filter.Command(withSource)
			b.size += len(c.Raw)
		}
	}
}

// leaveNativeFilters relays the commands that Redis has itself, except on the
// filters that Levee made before it had them, and on a rule's. Only the key's
// type tells: the native BF.EXISTS answers false for a string.
func (s *session) leaveNativeFilters(b *batch) {
	var native []*call
	x := &relay.Exchange{}
	for i := range b.calls {
		if c := &b.calls[i]; c.filter != nil && c.spec.Native {
			native = append(native, c)
			x.Add(wire.AppendCommand(nil, []byte("TYPE"), c.Args[1]))
		}
	}
	if len(native) == 0 {
		return
	}
	group := s.server.pool.Join(relay.Login{Credentials: s.server.Store.Credentials(), DB: s.login.DB})
	defer group.Leave()
	err := group.Shared(s.id).Do(s.server.untilDown(), x)
	for i, c := range native {
		switch {
		case err != nil:
			b.refuse(c, err)
		case x.Reply(i).IsError():
			b.refuse(c, fmt.Errorf("cannot tell whose filter this is: %s", x.Reply(i).Text()))
		case x.Reply(i).HasPrefix("+string"), x.Reply(i).HasPrefix("+none") && s.known(c) != nil:
		default:
			c.filter = nil
		}
	}
}

// finishFilter gives a script's reply the form of RedisBloom's.
func (s *session) finishFilter(c *call) {
	if c.reply.HasPrefix("-NOSCRIPT") {
		link := s.link
		if link == nil || s.tx != nil {
			link = s.joinGroup().Shared(s.id)
		}
		x := &relay.Exchange{Request: c.filter.Command(true), Count: 1, RESP3: s.login.RESP3}
		if err := link.Do(s.server.untilDown(), x); err != nil {
			c.reply = errorReply(err)
			s.stop()
			return
		}
		c.reply = x.Reply(0)
	}
	c.reply = c.filter.Reply(c.reply, s.login.RESP3, s.known(c))
}

// known returns a test for the IDs that scans have found, or nil if c's key is
// not the filter of a rule.
func (s *session) known(c *call) func(item []byte) bool {
	var rules []*guard.Rule
	for _, r := range s.server.Guard.Rules() {
		if r.DB() == s.login.DB && r.SeededBy(c.Args[1]) {
			rules = append(rules, r)
		}
	}
	if rules == nil {
		return nil
	}
	return func(item []byte) bool {
		return slices.ContainsFunc(rules, func(r *guard.Rule) bool { return r.Knows(item) })
	}
}

// asRun returns the command by which Redis judges c.
func (s *session) asRun(c *call) (*command.Spec, [][]byte) {
	if c.spec.Role != command.Filter || c.spec.Native || len(c.Args) < 2 {
		return c.spec, c.Args
	}
	args := [][]byte{[]byte("EVALSHA"), nil, []byte("1"), c.Args[1]}
	return s.server.commands.Load().Lookup(args), args
}
