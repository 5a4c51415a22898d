package handler

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tidwall/redcon"

	"levee/backend/redis/route"
	"levee/guard"
	"levee/wire"
)

const (
	// maxLocalReplies bounds the replies that a batch takes from the local cache.
	maxLocalReplies = 256 << 10
	// maxKeptParts bounds the buffer that a client keeps for the parts of a reply.
	maxKeptParts = 128
)

// A readHandler reads through. A read of a guarded key goes to Redis like any
// command, and its reply shows both whether Redis has the key and that this client
// may read it. The misses of a batch are then resolved together.
type readHandler struct {
	scope
	// misses are the batch's misses so far, and partials are the replies that their answers go into.
	misses   []guard.Miss
	partials []partialReply
	parts    []wire.Frame // a buffer
}

// Prepare finds the rule of a read, and answers it locally if it can.
func (h *readHandler) Prepare(c *Call) {
	if len(c.Args) < 2 {
		return
	}
	b, trusted := h.batch, true
	for i, key := range c.Spec.Read.Keys(c.Args) {
		rule := h.guard.Match(h.batch.Login.DB, key)
		if rule == nil || !rule.HoldsStrings() {
			continue
		}
		c.rule = cmp.Or(c.rule, rule)
		if !c.Queued && !b.NeedsAuth {
			trusted = b.gate.Add(rule, key) && trusted
		}
		if rule.ClientFill != nil && h.mayRefresh(c) && rule.ClientFill.IsDue(key, b.clock()) {
			c.refreshes, trusted = 1+i, false
		}
	}
	if c.rule == nil || c.Queued || (trusted && h.answerLocally(c)) {
		return
	}
	for _, key := range c.Spec.Read.Keys(c.Args) {
		b.reads.add(key)
		if !c.fromLocalCache {
			b.earlyLeaser.note(c, h.ruleOf(c, key), key)
		}
	}
}

// mayRefresh reports whether c may be given nil for a value that is about to expire.
func (h *readHandler) mayRefresh(c *Call) bool {
	return c.refreshes == 0 && !c.Queued && !c.Muted && !h.batch.Watching && !c.Spec.Read.HasEffect(c.Args)
}

// ruleOf returns the rule of one of the keys that c reads, or nil.
func (h *readHandler) ruleOf(c *Call, key []byte) *guard.Rule {
	if len(c.Args) == 2 && !c.Queued {
		return c.rule
	}
	if rule := h.guard.Match(h.batch.Login.DB, key); rule != nil && rule.HoldsStrings() {
		return rule
	}
	return nil
}

func (h *readHandler) reader(c *Call) guard.Reader {
	login := &h.batch.Login
	return guard.Reader{User: login.User, Password: login.Password, Command: c.Spec.Name, Revocations: h.batch.revocations}
}

// mayUseLocal reports whether nothing that the client has done needs Redis to see a read.
func (h *readHandler) mayUseLocal(c *Call) bool {
	b := h.batch
	return !b.renewsGrants && !b.mayWrite && !b.followsWrite && !b.needsOwnConn && !b.NeedsAuth && b.Err == nil && !c.Queued && !c.Muted &&
		!b.Tracking && !b.Watching && !b.Route.Listening() && c.Spec.Read.IsValid(c.Args)
}

// answerLocally answers a read from the local cache, if that has all its keys. It reports
// whether that is final, which it is not until the batch's barriers have passed.
func (h *readHandler) answerLocally(c *Call) bool {
	if !c.rule.Keys.HasLocal() || !h.mayUseLocal(c) {
		return false
	}
	b, read := h.batch, c.Spec.Read
	reader, keys := h.reader(c), read.Keys(c.Args)
	replies := read.AppendHeader(b.Early, len(keys))
	for _, key := range keys {
		rule := h.ruleOf(c, key)
		if rule == nil || !rule.Keys.HasLocal() || len(replies) > maxLocalReplies {
			return false
		}
		value, grantExpired := rule.Keys.Local(key, &reader, b.clock())
		if value == nil {
			// The batch has to wait for Redis now, so the later reads renew their ACL checks in the same
			// round trip.
			b.renewsGrants = grantExpired
			return false
		}
		replies = redcon.AppendBulk(replies, value)
	}
	switch own := replies[len(b.Early):]; {
	case len(b.Calls) == 1 && !b.gate.HasStrongReads():
		b.Early, b.Calls = replies, b.Calls[:0]
	case len(own) > route.MaxBatch:
		return false
	default:
		b.size += len(own)
		c.answer(bytes.Clone(own))
	}
	if b.gate.HasStrongReads() {
		c.fromLocalCache = true
		return false
	}
	for _, key := range keys {
		h.ruleOf(c, key).LocalHit(key, b.clock())
	}
	c.rule, c.Raw, c.Args = nil, nil, nil
	return true
}

// split returns the parts of a reply, which are valid until the next call.
func (h *readHandler) split(c *Call, reply wire.Frame) []wire.Frame {
	parts := c.Spec.Read.Parts(h.parts[:0], reply)
	if len(parts) <= maxKeptParts {
		h.parts = parts
	}
	return parts
}

// isLoneHit reports whether reply is a value for c's only key. That is the usual hit,
// and is quicker without splitting.
func (c *Call) isLoneHit(reply wire.Frame) bool {
	return len(c.Args) == 2 && !c.Queued && reply.HasPrefix("$") && !reply.IsNull()
}

// lacksValue reports whether c is a guarded read to which reply is no full answer.
func (h *readHandler) lacksValue(c *Call, reply wire.Frame) bool {
	if c.rule == nil || c.isLoneHit(reply) {
		return false
	}
	parts := h.split(c, reply)
	defer clear(parts)
	return reply.IsError() || slices.ContainsFunc(parts, wire.Frame.IsNull)
}

// countHits counts the hits in a reply for which lacksValue is false.
func (h *readHandler) countHits(c *Call, reply wire.Frame) {
	if c.rule == nil {
		return
	}
	if c.isLoneHit(reply) {
		h.hit(c, c.rule, c.Args[1], reply)
		return
	}
	keys, parts := c.Spec.Read.Keys(c.Args), h.split(c, reply)
	defer clear(parts)
	for i, part := range parts {
		if rule := h.ruleOf(c, keys[i]); rule != nil {
			h.hit(c, rule, keys[i], part)
		}
	}
}

func (h *readHandler) hit(c *Call, rule *guard.Rule, key []byte, part wire.Frame) {
	switch {
	case c.fromLocalCache:
		rule.LocalHit(key, h.batch.clock())
	case h.batch.Watching:
		rule.WatchedHit()
	default:
		rule.Hit(key, part.Text(), h.reader(c), h.batch.clock())
	}
}

// Finish notes the misses in c's reply.
func (h *readHandler) Finish(c *Call) {
	if c.Reply.IsError() || (c.rule == nil && !c.Queued) {
		return
	}
	b, read := h.batch, c.Spec.Read
	keys, g := read.Keys(c.Args), partialReply{call: c, parts: read.Parts(nil, c.Reply)}
	for i, key := range keys[:min(len(keys), len(g.parts))] {
		rule := h.ruleOf(c, key)
		refreshes := c.refreshes == 1+i && rule != nil && rule.ClientFill != nil && !g.parts[i].IsNull()
		if refreshes || (rule != nil && b.mayBeOld(c, rule, key)) {
			g.parts[i] = wire.Null(b.Login.RESP3)
		}
		switch {
		case rule == nil:
		case !g.parts[i].IsNull():
			h.hit(c, rule, key, g.parts[i])
		case rule.Shadows():
			rule.ShadowMiss(string(key))
		default:
			name := string(key)
			h.misses = append(h.misses, guard.Miss{
				Rule: rule, Key: name, Fill: b.mayFill(c, name), AwaitsFill: b.Tracking || read.HasEffect(c.Args),
				Offline: c.servedOffline || b.gate.MustReload(rule, key), Continues: len(g.places) > 0,
				MayWait: !b.Watching, Refreshes: refreshes, IsQueued: c.Queued,
			})
			g.places = append(g.places, i)
		}
	}
	if len(g.places) > 0 {
		h.partials = append(h.partials, g)
	}
}

// mayFill is false if a fill would abort the client's WATCH, or undo its own write.
func (b *Batch) mayFill(c *Call, key string) bool {
	if c.mayFill != nil {
		return c.mayFill(key)
	}
	return !b.Watching && c.writes == nil
}

// resolve has the guard answer the batch's misses, and patches the replies.
func (h *readHandler) resolve() {
	misses, partials := h.misses, h.partials
	if len(misses) == 0 {
		return
	}
	h.misses, h.partials = nil, nil
	answers := h.batch.resolveMisses(misses)
	for _, g := range partials {
		g.patch(answers)
		if answers[0].Stored && g.call.Spec.Read.HasEffect(g.call.Args) {
			h.repeat(g.call, misses[0].Rule.DB())
		}
		misses, answers = misses[len(g.places):], answers[len(g.places):]
	}
}

// repeat sends a read again, so that it has its effect on the key that was just filled.
// Redis may only now refuse its options, which it does not look at for a missing key.
func (h *readHandler) repeat(c *Call, db int) {
	login := h.batch.Login
	login.DB = db
	replies, err := h.redis.Do(h.health.UntilDown(), login, c.Spec.Read.Keys(c.Args), [][]byte{wire.AppendCommand(nil, c.Args...)})
	switch {
	case err != nil:
		c.Reply, c.Pieces = ErrorReply(err), nil
	case replies[0].IsError():
		c.Reply, c.Pieces = replies[0], nil
	}
}

// resolveMisses has the guard answer the misses. It keeps a tracking client from caching answers that Redis
// will never invalidate. If that fails the client is closed, which empties its cache too.
func (b *Batch) resolveMisses(misses []guard.Miss) []guard.Answer {
	answers := b.resolveByFill(misses)
	var unstored []guard.Miss
	for i, m := range misses {
		if b.Tracking && !answers[i].Stored && answers[i].Err == nil {
			unstored = append(unstored, m)
		}
	}
	if unstored != nil && b.services.Guard.Untrack(unstored) != nil {
		b.Conn.Stop()
	}
	return answers
}

// resolveByFill first resolves the misses that Levee loads, and then those that the application computes.
func (b *Batch) resolveByFill(misses []guard.Miss) []guard.Answer {
	isComputed := func(m guard.Miss) bool { return m.Rule.ClientFill != nil }
	if !slices.ContainsFunc(misses, isComputed) {
		return b.services.Guard.Resolve(&b.misses, misses)
	}
	loaded := b.services.Guard.Resolve(&b.misses, slices.DeleteFunc(slices.Clone(misses), isComputed))
	reader, isLastRun := b.runs.reader(b.run)
	var own []guard.Miss
	for _, m := range misses {
		if isComputed(m) {
			m.MayWait = m.MayWait && isLastRun
			own = append(own, m)
		}
	}
	computed := guard.ResolveForClient(reader, own)
	answers := make([]guard.Answer, len(misses))
	for i, m := range misses {
		if isComputed(m) {
			answers[i], computed = computed[0], computed[1:]
		} else {
			answers[i], loaded = loaded[0], loaded[1:]
		}
	}
	return answers
}
