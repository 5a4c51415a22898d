package resp

import (
	"github.com/tidwall/redcon"

	"levee/backend/relay"
	"levee/guard"
	"levee/resp/wire"
)

// noteRead finds the rule of a read, and answers it locally if it can.
func (s *session) noteRead(b *batch, c *call) {
	if len(c.Args) < 2 {
		return
	}
	for _, key := range c.keys() {
		if c.rule = s.server.Guard.Match(s.login.DB, key); c.rule != nil {
			break
		}
	}
	if c.rule != nil && !s.answerLocally(b, c) {
		b.reads, b.queuedReads = b.reads || !c.queued, b.queuedReads || c.queued
	}
}

// allHit reports whether Redis had every guarded key that b's answered calls
// read, and if so counts the hits.
func (s *session) allHit(b *batch) bool {
	if !b.reads {
		return true
	}
	for i := range b.exchange.Answered() {
		if b.calls[i].rule != nil && lacksValue(b.exchange.Reply(i)) {
			return false
		}
	}
	for i := range b.exchange.Answered() {
		switch c := &b.calls[i]; {
		case c.rule == nil:
		case c.spec.Name != "mget":
			s.hit(c, c.rule, c.Args[1], b.exchange.Reply(i))
		default:
			for n, value := range b.exchange.Reply(i).All() {
				if rule := s.ruleOf(c, c.Args[1+n]); rule != nil {
					s.hit(c, rule, c.Args[1+n], value)
				}
			}
		}
	}
	return true
}

func (s *session) hit(c *call, rule *guard.Rule, key []byte, value wire.Frame) {
	if s.watching {
		rule.WatchedHit()
	} else {
		rule.Hit(key, value.Text(), s.reader(c.spec))
	}
}

// ruleOf returns the rule of one of the keys that c reads, or nil.
func (s *session) ruleOf(c *call, key []byte) *guard.Rule {
	if len(c.Args) == 2 && !c.queued {
		return c.rule
	}
	return s.server.Guard.Match(s.login.DB, key)
}

func lacksValue(reply wire.Frame) bool {
	for _, element := range reply.All() {
		if element.IsNull() {
			return true
		}
	}
	return reply.IsNull() || reply.IsError()
}

// A reading collects a batch's misses, so that they are resolved together.
type reading struct {
	misses []guard.Miss
	gaps   []gap
	// afterwards puts the patched replies into those of their transactions.
	afterwards []func()
}

// A gap is a call with misses, and the places of those among its values.
type gap struct {
	call   *call
	values []wire.Frame
	places []int
}

// noteMisses finds the guarded keys for which c's reply is null. That reply
// also shows that Redis lets this client read them.
func (s *session) noteMisses(reads *reading, c *call, mayFill func(key string) bool) {
	if c.rule == nil && !c.queued {
		return
	}
	g := gap{call: c, values: []wire.Frame{c.reply}}
	if c.spec.Name == "mget" {
		g.values = c.reply.Elements()
	}
	for i, key := range c.keys()[:min(len(c.keys()), len(g.values))] {
		switch rule := s.ruleOf(c, key); {
		case rule == nil:
		case g.values[i].IsNull() && rule.Shadows():
			rule.ShadowMiss(string(key))
		case g.values[i].IsNull():
			name := string(key)
			reads.misses = append(reads.misses, guard.Miss{Rule: rule, Key: name, Fill: mayFill(name), Offline: c.offline})
			g.places = append(g.places, i)
		default:
			s.hit(c, rule, key, g.values[i])
		}
	}
	if len(g.places) > 0 {
		reads.gaps = append(reads.gaps, g)
	}
}

// resolve patches the replies that have misses.
func (s *session) resolve(reads *reading) {
	if len(reads.misses) > 0 {
		answers := s.server.Guard.Resolve(reads.misses)
		if s.tracking {
			s.untrack(reads.misses, answers)
		}
		first := 0
		for _, g := range reads.gaps {
			g.patch(answers[first:])
			if a := answers[first]; g.call.spec.Name == "getex" && len(g.call.Args) > 2 && a.Stored {
				s.repeat(g.call, reads.misses[first].Rule.DB())
			}
			first += len(g.places)
		}
	}
	for _, patch := range reads.afterwards {
		patch()
	}
}

// patch puts the answers in place of the nulls. One failure fails the whole
// call, because clients take an element of MGET's reply for a value.
func (g *gap) patch(answers []guard.Answer) {
	for i, place := range g.places {
		switch a := answers[i]; {
		case a.Err != nil:
			g.call.reply = errorReply(a.Err)
			return
		case a.Found:
			g.values[place] = redcon.AppendBulk(nil, a.Value)
		}
	}
	if g.call.spec.Name == "mget" {
		g.call.reply = g.call.reply.WithElements(g.values)
	} else {
		g.call.reply = g.values[0]
	}
}

// repeat sends a GETEX again, to give the key that was just filled its expiry.
func (s *session) repeat(c *call, db int) {
	login := relay.Login{Credentials: s.login.Credentials, DB: db, RESP3: s.login.RESP3}
	if _, err := s.server.Store.Do(s.server.health.UntilDown(), login, c.keys(), [][]byte{wire.AppendCommand(nil, c.Args...)}); err != nil {
		c.reply = errorReply(err)
	}
}

// untrack keeps the client from caching answers that Redis will never
// invalidate. If that fails it is closed, which empties its cache too.
func (s *session) untrack(misses []guard.Miss, answers []guard.Answer) {
	var unstored []guard.Miss
	for i, m := range misses {
		if !answers[i].Stored && answers[i].Err == nil {
			unstored = append(unstored, m)
		}
	}
	if s.server.Guard.Untrack(unstored) != nil {
		s.stop()
	}
}
