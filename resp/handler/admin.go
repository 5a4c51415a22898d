package handler

import (
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/redcon"

	"levee/guard"
	"levee/wire"
)

const (
	help = `LEVEE.EXPLAIN key: how a key is guarded, and whether its value is its row
LEVEE.STATS: this instance's counters, for each rule
LEVEE.REBUILD rule: build this instance's index again
LEVEE.SWEEP rule: compare the rule's keys with their rows, and delete those that differ
LEVEE.WARM rule: load the rule's warm keys now
LEVEE.DEAD rule [id]: list the queued writes that the database rejected
LEVEE.RETRY rule [id]: queue them again, unless their keys have been written since
LEVEE.DISCARD rule id: delete one
LEVEE.HELP: this text`
)

// An adminHandler runs Levee's own commands, which Redis never sees.
type adminHandler struct{ scope }

func (h *adminHandler) Prepare(c *Call) { c.answerOrRefuse(h.run(c)) }

func (*adminHandler) Finish(*Call) {}

func (h *adminHandler) run(c *Call) (wire.Frame, error) {
	switch b := h.batch; {
	case b.Err != nil:
		return nil, b.Err
	case b.NeedsAuth:
		return nil, errNoAuth
	}
	switch name, n := c.Spec.Name, len(c.Args)-1; {
	case name == "levee.help" && n == 0:
		return wire.AppendCommand(nil, strings.Split(help, "\n")...), nil
	case name == "levee.explain" && n == 1:
		return h.explain(c.Args[1])
	case name == "levee.stats" && n == 0:
		return h.stats()
	case name == "levee.rebuild" && n == 1:
		return h.onRule(c, h.start((*guard.Rule).Rebuild))
	case name == "levee.sweep" && n == 1:
		return h.onRule(c, h.start((*guard.Rule).Sweep))
	case name == "levee.warm" && n == 1:
		return h.onRule(c, h.warm)
	case name == "levee.dead" && (n == 1 || n == 2):
		return h.onRule(c, h.listLetters)
	case name == "levee.retry" && (n == 1 || n == 2):
		return h.onRule(c, h.retryLetters)
	case name == "levee.discard" && n == 2:
		return h.onRule(c, h.discardLetter)
	}
	return nil, errArity(c.Spec.Name)
}

// onRule runs a command on the rule that it names, if Redis lets the client read
// all that rule's keys.
func (h *adminHandler) onRule(c *Call, run func(*guard.Rule, *Call) (wire.Frame, error)) (wire.Frame, error) {
	rules := h.guard.Rules()
	i := slices.IndexFunc(rules, func(r *guard.Rule) bool { return r.Name() == string(c.Args[1]) })
	if i < 0 {
		return nil, errors.New("no such rule")
	}
	if err := h.batch.rights.requireAllKeys(rules[i]); err != nil {
		return nil, err
	}
	return run(rules[i], c)
}

// explain needs the right to GET the key, which it tests by sending that GET.
func (h *adminHandler) explain(key []byte) (wire.Frame, error) {
	ctx := h.health.UntilDown()
	replies, err := h.redis.Do(ctx, h.batch.Login, [][]byte{key}, [][]byte{wire.AppendCommand(nil, []byte("GET"), key)})
	if err != nil {
		return nil, err
	}
	if replies[0].IsError() && !replies[0].HasPrefix("-WRONGTYPE") {
		return replies[0], nil
	}
	rule := h.guard.Match(h.batch.Login.DB, key)
	if rule == nil {
		return h.appendMap(nil, "rule", "", "reason", "no rule in force has this key's database, pattern and canonical form"), nil
	}
	facts, err := rule.Explain(ctx, string(key))
	return h.appendFacts(nil, facts), err
}

// stats shows the rules that the client may read.
func (h *adminHandler) stats() (wire.Frame, error) {
	rules, shown := h.guard.Rules(), 0
	var body []byte
	for _, rule := range rules {
		if err := h.batch.rights.requireAllKeys(rule); err == nil {
			body, shown = h.appendFacts(redcon.AppendBulkString(body, rule.Name()), rule.Stats()), shown+1
		} else if !errors.Is(err, errNotAllKeys) {
			return nil, err
		}
	}
	if shown == 0 && len(rules) > 0 {
		return nil, errNotAllKeys
	}
	return append(wire.AppendMap(nil, shown, h.batch.Login.RESP3), body...), nil
}

// start begins work that costs a scan. That needs the right to delete the rule's keys too.
func (h *adminHandler) start(work func(*guard.Rule) error) func(*guard.Rule, *Call) (wire.Frame, error) {
	return func(rule *guard.Rule, _ *Call) (wire.Frame, error) {
		if err := h.batch.rights.requireWords("DEL", rule.Keys.KeyOf(nil)); err != nil {
			return nil, err
		}
		return wire.Frame(wire.OK), work(rule)
	}
}

func (h *adminHandler) warm(rule *guard.Rule, _ *Call) (wire.Frame, error) {
	listed, err := rule.Warm(h.health.UntilDown())
	return redcon.AppendInt(nil, int64(listed)), err
}

func (h *adminHandler) appendMap(dst []byte, pairs ...string) []byte {
	dst = wire.AppendMap(dst, len(pairs)/2, h.batch.Login.RESP3)
	for _, text := range pairs {
		dst = redcon.AppendBulkString(dst, text)
	}
	return dst
}

func (h *adminHandler) appendFacts(dst []byte, facts []guard.Fact) []byte {
	var pairs []string
	for _, f := range facts {
		pairs = append(pairs, f.Name, f.Value)
	}
	return h.appendMap(dst, pairs...)
}
