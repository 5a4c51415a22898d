package handler

import (
	"fmt"
	"slices"

	"levee/bloomidx/bf"
	"levee/guard"
	"levee/wire"
)

// A filterHandler runs the BF.* commands as scripts or reads of bits, with the client's own login.
type filterHandler struct{ scope }

// Prepare reads the command. What Redis is sent is decided later, by chooseScripts.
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
		// If the client only reads filters, nothing will ever wait for this call, and its script can go
		// without the source.
		c.blocksFilterWrites = !c.Queued && !h.batch.writesFilters.Load()
		if c.blocksFilterWrites {
			h.batch.reads.add(c.Args[1])
		}
		return
	}
	h.batch.writesFilters.Store(true)
	// Announcing a row also ends its cached absence.
	var writes []guard.Write
	for _, r := range h.guard.Rules() {
		if h.batch.mayBeIn(r.DB(), h.batch.Login.DB) && r.Keys.IsIndexFilter(c.Args[1]) {
			for _, item := range request.Items {
				writes = append(writes, guard.Write{Rule: r, Key: r.Keys.KeyOf(item), Stores: true})
			}
		}
	}
	h.batch.write.voidBefore(c, writes)
}

// chooseScripts turns the batch's BF.* commands into scripts.
//
// A script is normally called by its hash, and sent again with its source after NOSCRIPT. That retry could
// let later commands overtake it, and is impossible in a transaction. So a call goes by hash, or as a
// plain read of bits, only if no command could notice a retry: either later writes of its filter wait for
// it, or only calls of the same script follow it and no other batch overlaps. Every other call carries its
// source.
func (h *filterHandler) chooseScripts() {
	h.leaveNativeFilters()
	calls := h.batch.Calls
	last, isFollowed := calls[len(calls)-1].filter, h.batch.Overlaps
	for i := len(calls) - 1; i >= 0; i-- {
		c := &calls[i]
		isFollowed = isFollowed || c.filter == nil || c.Queued || c.filter.Script() != last.Script()
		if c.filter == nil {
			continue
		}
		withSource := isFollowed && !c.blocksFilterWrites
		c.Raw = nil
		if !withSource && c.filter.CanPeek() && h.mayPeek(c) {
			c.Raw = c.filter.Peek(h.batch.services.Layouts)
		}
		if c.Raw == nil {
			c.Raw = c.filter.Command(withSource)
		}
	}
}

// close decides how the batch keeps its order if Redis has forgotten a script. A client that waits for its replies
// loses nothing if its next command is held. One that has been seen not to wait would lose a round trip, so all its
// later batches count as overlapping, and carry the source.
func (h *filterHandler) close() {
	b := h.batch
	if !b.hasEffects || !slices.ContainsFunc(b.Calls, func(c Call) bool { return c.filter != nil && !c.blocksFilterWrites }) {
		return
	}
	b.overlapsFilters = b.overlapsFilters || b.Overlaps
	b.Overlaps = b.overlapsFilters
	b.HoldsNext = b.HoldsNext || !b.Overlaps
}

// mayPeek reports whether the filter's bits may be read without a script. The user needs the right to the
// script too, so that the answer does not depend on which is sent.
func (h *filterHandler) mayPeek(c *Call) bool {
	if h.batch.cannotPeek.Load() || h.batch.NeedsAuth || h.batch.Route.Listening() {
		return false
	}
	key := c.Args[1]
	if h.batch.rights.wouldRefuseWords(wordBitfield, key) || h.batch.rights.wouldRefuseWords(wordEvalSHA, nil, wordOne, key) {
		h.batch.cannotPeek.Store(true)
		return false
	}
	return true
}

var wordBitfield, wordEvalSHA, wordOne = []byte("BITFIELD_RO"), []byte("EVALSHA_RO"), []byte("1")

// leaveNativeFilters relays the commands that Redis has itself, except on the
// filters that Levee made before it had them, and on a rule's. Only the key's
// type tells: the native BF.EXISTS answers false for a string.
func (h *filterHandler) leaveNativeFilters() {
	var native []*Call
	var keys, questions [][]byte
	calls := h.batch.Calls
	for i := range calls {
		if c := &calls[i]; c.filter != nil && c.Spec.Native {
			native = append(native, c)
			keys, questions = append(keys, c.Args[1]), append(questions, wire.AppendCommand(nil, []byte("TYPE"), c.Args[1]))
		}
	}
	if len(native) == 0 {
		return
	}
	types, err := h.redis.Do(h.health.UntilDown(), h.redis.Login(h.batch.Login.DB), keys, questions)
	for i, c := range native {
		switch {
		case err != nil:
			c.refuse(err)
		case types[i].IsError():
			c.refuse(fmt.Errorf("cannot tell whose filter this is: %s", types[i].Text()))
		case types[i].HasPrefix("+string"), types[i].HasPrefix("+none") && h.indexTest(c) != nil:
		default:
			c.filter = nil
		}
	}
}

// answersAll reports whether the batch is all reads of bits, and Finish needs no script for any.
func (h *filterHandler) answersAll() bool {
	calls, x := h.batch.Calls, &h.batch.Request.Exchange
	if x.Answered() != len(calls) {
		return false
	}
	for i := range calls {
		if c := &calls[i]; c.filter == nil || !c.filter.IsAnsweredBy(x.Reply(i)) {
			return false
		}
	}
	return true
}

// Finish gives a script's reply the form of RedisBloom's.
func (h *filterHandler) Finish(c *Call) {
	if c.filter == nil {
		return
	}
	var err error
	if c.filter.HasPeeked() && !c.Reply.HasPrefix("-NOAUTH") {
		if c.Reply.HasPrefix("-ERR") || c.Reply.HasPrefix("-NOPERM") {
			h.batch.cannotPeek.Store(true)
		}
		if c.Reply = c.filter.ReadPeek(c.Reply, h.batch.services.Layouts); c.Reply == nil {
			c.Reply, err = h.runScript(c, false)
		}
	}
	if c.Reply.HasPrefix("-NOSCRIPT") {
		c.Reply, err = h.runScript(c, true)
	}
	if err != nil {
		c.Reply = ErrorReply(err)
		h.batch.Conn.Stop()
		return
	}
	c.Reply = c.filter.Reply(c.Reply, h.batch.Login.RESP3, h.indexTest(c))
}

func (h *filterHandler) runScript(c *Call, withSource bool) (wire.Frame, error) {
	replies, err := h.redis.Do(h.health.UntilDown(), h.batch.Login, c.Args[1:2], [][]byte{c.filter.Command(withSource)})
	if err != nil {
		return nil, err
	}
	return replies[0], nil
}

// indexTest returns a function that reports whether a rule's index may have an item, or nil if c's key is
// no rule's index.filter.
func (h *filterHandler) indexTest(c *Call) func(item []byte) bool {
	var rules []*guard.Rule
	for _, r := range h.guard.Rules() {
		if r.DB() == h.batch.Login.DB && r.Keys.IsIndexFilter(c.Args[1]) {
			rules = append(rules, r)
		}
	}
	if rules == nil {
		return nil
	}
	return func(item []byte) bool {
		return slices.ContainsFunc(rules, func(r *guard.Rule) bool { return r.Keys.MayHaveItem(item) })
	}
}
