package handler

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"levee/backend"
	"levee/config"
	"levee/guard"
	"levee/wire"
)

// maxRereads is enough for a probe, a fill that is deleted at once, and a scratch copy.
const maxRereads = 4

var errEvicted = errors.New("Redis evicts keys faster than they can be read") //nolint:staticcheck // Redis is a name

// A collectionHandler reads hashes and collections through. A read goes to Redis like any
// command, which shows that this client may run it. A reply with data in it is a hit. Any
// other may be a miss, so Levee runs the command again:
//
//	reread ── its keys are there ──→ the reply
//	   └ some are missing → resolve them → reread, on scratch copies of what was not filled
type collectionHandler struct {
	scope
	// possibleMisses has the batch's reads whose replies do not show that Redis had their keys.
	possibleMisses []*collectionRead
}

// A collectionRead is a call on its way to a reply. It has a miss for each of Keys.
type collectionRead struct {
	backend.CollectionReread
	call   *Call
	misses []guard.Miss
	// asked counts, for each key, the times that it has been resolved.
	asked []int
	// takesRow is set if a loaded row can answer the call, with no reread.
	takesRow bool
}

func (h *collectionHandler) ruleOf(key []byte) *guard.Rule {
	if rule := h.guard.Match(h.batch.Login.DB, key); rule != nil && !rule.HoldsStrings() {
		return rule
	}
	return nil
}

func (h *collectionHandler) Prepare(c *Call) {
	for i := range c.Spec.Keys(c.Args) {
		c.collection = cmp.Or(c.collection, h.ruleOf(c.Args[i]))
	}
	if c.collection != nil && !c.Queued {
		for i := range c.Spec.Keys(c.Args) {
			h.batch.reads.add(c.Args[i])
			h.batch.earlyLeaser.note(c, h.ruleOf(c.Args[i]), c.Args[i])
		}
	}
	// Its keys are filled before EXEC, once Redis has shown that this client may read them.
	c.endsBatch = c.endsBatch || (c.collection != nil && c.Queued && countKeys(c) > 1)
}

// mayHaveMissed reports whether c reads a collection, and its reply does not show that Redis had it.
func mayHaveMissed(c *Call, reply wire.Frame) bool {
	return c.collection != nil && (countKeys(c) > 1 || reply.IsError() || !hasData(c, reply))
}

func countKeys(c *Call) (n int) {
	for range c.Spec.Keys(c.Args) {
		n++
	}
	return n
}

// hasData is false of every reply that Redis gives for a missing key: nils, empty lists, numbers up to 0,
// and a scan's last cursor.
func hasData(c *Call, reply wire.Frame) bool {
	if !reply.IsAggregate() {
		return !reply.IsNull() && (!reply.HasPrefix(":") || reply.Int() > 0)
	}
	for i, element := range reply.All() {
		if (i > 0 || !strings.HasSuffix(c.Spec.Name, "scan") || string(element.Text()) != "0") && hasData(c, element) {
			return true
		}
	}
	return false
}

// countHit counts a read of a collection for which mayHaveMissed is false.
func (h *collectionHandler) countHit(c *Call) {
	for i := range c.Spec.Keys(c.Args) {
		h.hit(c.collection, c.Args[i])
	}
}

func (h *collectionHandler) hit(rule *guard.Rule, key []byte) {
	if h.batch.Watching {
		rule.WatchedHit()
	} else {
		rule.Hit(key, nil, guard.Reader{}, h.batch.clock())
	}
}

// Finish counts a hit, or notes a reply that may be a miss.
func (h *collectionHandler) Finish(c *Call) {
	if c.Reply.IsError() || (c.collection == nil && !c.Queued) {
		return
	}
	isHit := countKeys(c) == 1 && hasData(c, c.Reply)
	for i := range c.Spec.Keys(c.Args) {
		switch key, rule := c.Args[i], h.ruleOf(c.Args[i]); {
		case rule == nil:
		case isHit && !h.batch.mayBeOld(c, rule, key):
			h.hit(rule, key)
			return
		case rule.Shadows():
			rule.ShadowMiss(string(key))
		}
	}
	r := h.newRead(c)
	if r.Keys == nil {
		return
	}
	if (c.hasEarlyLease || c.Spec.Name == "hgetall" && !c.Queued) && countKeys(c) == 1 && !hasData(c, c.Reply) {
		// The reply or the lease shows whether the key is there, in the place of the first reread.
		r.Keys[0].Missing = true
	}
	h.possibleMisses = append(h.possibleMisses, r)
}

func (h *collectionHandler) newRead(c *Call) *collectionRead {
	b := h.batch
	r := &collectionRead{CollectionReread: backend.CollectionReread{DB: b.Login.DB, RESP3: b.Login.RESP3, Args: c.Args}, call: c}
	for i := range c.Spec.Keys(c.Args) {
		key, rule := c.Args[i], h.ruleOf(c.Args[i])
		if rule == nil || rule.Shadows() {
			continue
		}
		cached, mustReload := rule.Config().CacheKey(string(key)), b.gate.MustReload(rule, key)
		r.Keys = append(r.Keys, backend.RereadKey{Place: i, Name: cached, Type: rule.Config().Type, Missing: mustReload})
		r.takesRow = rule.Config().Type == config.Hash && readsFields(c)
		r.misses = append(r.misses, guard.Miss{
			Rule: rule, Key: cached, Fill: b.mayFill(c, string(key)), Offline: mustReload, AwaitsFill: b.Tracking || !r.takesRow,
		})
	}
	r.asked = make([]int, len(r.Keys))
	return r
}

// resolve gives the batch's possible misses their replies. They share each round trip.
func (h *collectionHandler) resolve() {
	reads := h.possibleMisses
	h.possibleMisses = nil
	h.resolveAll(reads)
}

func (h *collectionHandler) resolveAll(reads []*collectionRead) {
	for tries := 0; len(reads) > 0 && tries < maxRereads; tries++ {
		reads = h.reread(h.resolveMissing(reads))
	}
	for _, r := range reads {
		r.call.Reply = ErrorReply(errEvicted)
	}
}

// resolveMissing returns the reads that have yet to be run again.
func (h *collectionHandler) resolveMissing(reads []*collectionRead) (waiting []*collectionRead) {
	var misses []guard.Miss
	for _, r := range reads {
		for i, first := 0, len(misses); i < len(r.Keys); i++ {
			if r.Keys[i].Missing && !r.Keys[i].IsGiven {
				m := r.misses[i]
				// A key that has vanished again is loaded for this read alone.
				m.Offline, m.Continues = m.Offline || r.asked[i] > 0, len(misses) > first
				misses = append(misses, m)
			}
		}
	}
	answers := h.batch.resolveMisses(misses)
	for _, r := range reads {
		var isDone bool
		answers, isDone = r.take(answers)
		if !isDone {
			waiting = append(waiting, r)
		}
	}
	return waiting
}

// take consumes the answers for r's missing keys. If they were all absent, the last reply is final.
func (r *collectionRead) take(answers []guard.Answer) (rest []guard.Answer, isDone bool) {
	stands := r.Reply != nil
	for i := range r.Keys {
		k := &r.Keys[i]
		if !k.Missing || k.IsGiven {
			stands = stands && !k.Missing
			continue
		}
		a := answers[0]
		answers, r.asked[i] = answers[1:], r.asked[i]+1
		if isPresent := a.Stored && !a.Found; r.takesRow && a.Err == nil && !isPresent {
			r.call.Reply = fieldsReply(r.call, a.Value, r.RESP3)
			return answers, true
		}
		k.IsGiven, r.Err = !a.Stored, cmp.Or(r.Err, a.Err)
		if a.Found && !a.Stored {
			k.Value = a.Value
		}
		stands = stands && k.Expires == backend.NoKey && !a.Found && !a.Stored
	}
	switch {
	case r.Err != nil:
		r.call.Reply = ErrorReply(r.Err)
	case stands:
		r.call.Reply = r.Reply
	}
	return answers, r.Err != nil || stands
}

// reread returns the reads that have missed a key.
func (h *collectionHandler) reread(reads []*collectionRead) (missed []*collectionRead) {
	all := make([]*backend.CollectionReread, len(reads))
	for i, r := range reads {
		all[i] = &r.CollectionReread
	}
	h.guard.Reread(h.health.UntilDown(), all)
	for _, r := range reads {
		for i, k := range r.Keys {
			if r.Err == nil && !k.Missing && r.asked[i] == 0 {
				r.asked[i]++
				h.hit(r.misses[i].Rule, []byte(k.Name))
			}
		}
		switch {
		case r.call.filled.covers(r.Keys):
		case r.call.filled.cannotRunAgain():
			r.call.Reply = ErrorReply(errOtherKeyWritten)
		case r.Err != nil:
			r.call.Reply = ErrorReply(r.Err)
		case slices.ContainsFunc(r.Keys, func(k backend.RereadKey) bool { return k.Missing }):
			missed = append(missed, r)
		default:
			r.call.Reply = r.Reply
		}
	}
	return missed
}
