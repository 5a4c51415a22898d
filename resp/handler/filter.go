package handler

import (
	"fmt"
	"slices"

	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/bloomidx/bf"
	"levee/guard"
	"levee/wire"
)

// A filterHandler runs the BF.* commands as scripts, with the client's own login.
type filterHandler struct {
	client *Client
	guard  *guard.Guard
	redis  *redis.Server
	health *relay.Health
	write  *writeHandler
}

// Prepare reads the command. What Redis is sent is settled by chooseScripts.
func (h *filterHandler) Prepare(c *Call) {
	if c.Reply != nil {
		return
	}
	request, ok := bf.Parse(c.Spec.Name, c.Args)
	if !ok {
		if !c.Spec.Native {
			c.refuse(errArity(c.Spec.Name))
		}
		return
	}
	c.filter = request
	if !c.Spec.Writes {
		return
	}
	// Announcing a row also ends its cached absence.
	var writes []guard.Write
	for _, r := range h.guard.Rules() {
		if h.client.mayBeIn(r.DB(), h.client.Login.DB) && r.SeededBy(c.Args[1]) {
			for _, item := range request.Items {
				writes = append(writes, guard.Write{Rule: r, Key: r.KeyOf(item), Stores: true})
			}
		}
	}
	h.write.voidBefore(c, writes)
}

// chooseScripts turns the batch's BF.* commands into scripts.
//
// A script is called by its hash, and sent again if Redis has forgotten it.
// That must not reorder commands, and cannot be done in a transaction. So only
// the calls of one script that end the batch go without its source.
func (h *filterHandler) chooseScripts() {
	h.leaveNativeFilters()
	calls := h.client.Batch.Calls
	last, withSource := calls[len(calls)-1].filter, false
	for i := len(calls) - 1; i >= 0; i-- {
		c := &calls[i]
		withSource = withSource || c.filter == nil || c.Queued || c.filter.Script() != last.Script()
		if c.filter != nil {
			c.Raw = c.filter.Command(withSource)
		}
	}
}

// leaveNativeFilters relays the commands that Redis has itself, except on the
// filters that Levee made before it had them, and on a rule's. Only the key's
// type tells: the native BF.EXISTS answers false for a string.
func (h *filterHandler) leaveNativeFilters() {
	var native []*Call
	var keys, questions [][]byte
	calls := h.client.Batch.Calls
	for i := range calls {
		if c := &calls[i]; c.filter != nil && c.Spec.Native {
			native = append(native, c)
			keys, questions = append(keys, c.Args[1]), append(questions, wire.AppendCommand(nil, []byte("TYPE"), c.Args[1]))
		}
	}
	if len(native) == 0 {
		return
	}
	types, err := h.redis.Do(h.health.UntilDown(), h.redis.Login(h.client.Login.DB), keys, questions)
	for i, c := range native {
		switch {
		case err != nil:
			c.refuse(err)
		case types[i].IsError():
			c.refuse(fmt.Errorf("cannot tell whose filter this is: %s", types[i].Text()))
		case types[i].HasPrefix("+string"), types[i].HasPrefix("+none") && h.scannedIDs(c) != nil:
		default:
			c.filter = nil
		}
	}
}

// Finish gives a script's reply the form of RedisBloom's.
func (h *filterHandler) Finish(c *Call) {
	if c.filter == nil {
		return
	}
	if c.Reply.HasPrefix("-NOSCRIPT") {
		replies, err := h.redis.Do(h.health.UntilDown(), h.client.Login, c.Args[1:2], [][]byte{c.filter.Command(true)})
		if err != nil {
			c.Reply = ErrorReply(err)
			h.client.Conn.Stop()
			return
		}
		c.Reply = replies[0]
	}
	c.Reply = c.filter.Reply(c.Reply, h.client.Login.RESP3, h.scannedIDs(c))
}

// scannedIDs returns a test for the IDs that scans have found, or nil if c's key is
// not the filter of a rule.
func (h *filterHandler) scannedIDs(c *Call) func(item []byte) bool {
	var rules []*guard.Rule
	for _, r := range h.guard.Rules() {
		if r.DB() == h.client.Login.DB && r.SeededBy(c.Args[1]) {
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
