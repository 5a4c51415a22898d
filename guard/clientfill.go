package guard

import (
	"time"

	"levee/backend"
	"levee/guard/clientfill"
	"levee/guard/load"
	"levee/guard/miss"
)

// A ClientFill takes the place of the Loader in a rule whose values the application computes.
type ClientFill struct {
	*clientfill.Filler
	keys      *KeySpace
	retractor *load.Retractor
}

// A MissReader is the connection that a miss has come on.
type MissReader = clientfill.Reader

func newClientFill(base *ruleBase, keys *KeySpace) *ClientFill {
	retractor := load.NewRetractor(base.env, func() bool { return base.rules.Load().servesFirst(&base.config) })
	keys.addIndex(admitter{})
	return &ClientFill{Filler: clientfill.New(base.env, base.tags, base.parents, retractor), keys: keys, retractor: retractor}
}

// admitter is the index's Loader. A row that exists is for the application to read.
type admitter struct{}

func (admitter) Join(waiters []*miss.Waiter) { miss.AnswerAll(waiters, Answer{Outcome: miss.Computed}) }

func (c *ClientFill) afterDelete(keys []string) {
	for _, key := range keys {
		c.keys.Forget(key)
	}
}

// IsDue reports whether a read of key is to be resolved as a Miss that Refreshes. It does not block.
func (c *ClientFill) IsDue(key []byte, now time.Time) bool {
	return c.Refresher != nil && c.Refresher.TakeDue(key, now)
}

// resolve answers misses of the rule that have come together.
func (c *ClientFill) resolve(reader MissReader, misses []Miss) []Answer {
	answers := c.rejectBogus(misses)
	var admitted []backend.ClientMiss
	var places []int
	for i, m := range misses {
		if answers[i].Outcome == miss.Rejected {
			continue
		}
		admitted, places = append(admitted, backend.ClientMiss{Key: m.Key, Mode: m.mode()}), append(places, i)
	}
	for i, answer := range c.Resolve(reader, admitted) {
		answers[places[i]] = answer
	}
	return answers
}

func (m Miss) mode() backend.MissMode {
	switch {
	case m.IsQueued:
		return backend.KeepsNil
	case m.Refreshes:
		return backend.MayRefresh
	case m.MayWait:
		return backend.MayWait
	}
	return backend.CannotWait
}

// rejectBogus gives the outcome Rejected to the keys that are known to have no row. Any other key is left to
// the application, also if the database does not answer.
func (c *ClientFill) rejectBogus(misses []Miss) []Answer {
	answers := make([]Answer, len(misses))
	if !c.Table.IsBound() {
		return answers
	}
	var unconfirmed []int
	for i, m := range misses {
		switch {
		case m.Refreshes, c.Table.MayNameOtherRow(m.Key):
		case c.Table.ID(m.Key) == nil:
			answers[i].Outcome = miss.Rejected
		case !c.keys.mayHaveRow(m.Key):
			unconfirmed = append(unconfirmed, i)
		}
	}
	if unconfirmed == nil {
		return answers
	}
	group, waiters := miss.NewGroup(nil, len(unconfirmed), time.Now().Add(c.Timeout))
	for i, w := range waiters {
		w.Key = misses[unconfirmed[i]].Key
		w.ID = c.Table.ID(w.Key)
	}
	c.keys.index.ConfirmRejected(waiters)
	for i, answer := range group.Wait() {
		answers[unconfirmed[i]] = answer
	}
	return answers
}

// ResolveForClient is Resolve for the misses of rules that the application fills. It fails no read.
func ResolveForClient(reader MissReader, misses []Miss) []Answer {
	started := time.Now()
	places := map[*Rule][]int{}
	for i, m := range misses {
		places[m.Rule] = append(places[m.Rule], i)
	}
	answers := make([]Answer, len(misses))
	for r, own := range places {
		some := make([]Miss, len(own))
		for i, place := range own {
			some[i] = misses[place]
			// The waits of several rules would add up.
			some[i].MayWait = some[i].MayWait && len(places) == 1
		}
		for i, answer := range r.ClientFill.resolve(reader, some) {
			r.countMiss(some[i].Key, answer.Outcome, time.Since(started))
			answers[own[i]] = r.shapeAnswer(some[i].Key, answer)
		}
	}
	return answers
}
