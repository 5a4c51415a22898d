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
	if !c.spec.Writes {
		return
	}
	// Announcing a row also ends its cached absence.
	var writes []guard.Write
	for _, r := range s.server.Guard.Rules() {
		if s.mayBeIn(r.DB(), s.login.DB) && r.SeededBy(c.Args[1]) {
			for _, item := range request.Items {
				writes = append(writes, guard.Write{Rule: r, Key: r.KeyOf(item), Stores: true})
			}
		}
	}
	s.voidBefore(b, c, writes)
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
	var keys, questions [][]byte
	for i := range b.calls {
		if c := &b.calls[i]; c.filter != nil && c.spec.Native {
			native = append(native, c)
			keys, questions = append(keys, c.Args[1]), append(questions, wire.AppendCommand(nil, []byte("TYPE"), c.Args[1]))
		}
	}
	if len(native) == 0 {
		return
	}
	types, err := s.server.Store.Do(s.server.health.UntilDown(), relay.Login{Credentials: s.server.Store.Credentials(), DB: s.login.DB}, keys, questions)
	for i, c := range native {
		switch {
		case err != nil:
			b.refuse(c, err)
		case types[i].IsError():
			b.refuse(c, fmt.Errorf("cannot tell whose filter this is: %s", types[i].Text()))
		case types[i].HasPrefix("+string"), types[i].HasPrefix("+none") && s.known(c) != nil:
		default:
			c.filter = nil
		}
	}
}

// finishFilter gives a script's reply the form of RedisBloom's.
func (s *session) finishFilter(c *call) {
	if c.reply.HasPrefix("-NOSCRIPT") {
		replies, err := s.server.Store.Do(s.server.health.UntilDown(), s.login, c.Args[1:2], [][]byte{c.filter.Command(true)})
		if err != nil {
			c.reply = errorReply(err)
			s.stop()
			return
		}
		c.reply = replies[0]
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
