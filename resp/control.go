package resp

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/redcon"

	"levee/backend/relay"
	"levee/guard"
	"levee/resp/wire"
)

const (
	errNoAuth     worded = "NOAUTH Authentication required."
	errNotAllKeys worded = "NOPERM this user may not read all the keys of the rule"
	// maxLetters is the most dead letters that one command lists or retries.
	maxLetters = 100

	help = `LEVEE.EXPLAIN key: how a key is guarded, and whether its value is its row
LEVEE.STATS: this instance's counters, for each rule
LEVEE.REBUILD rule: build this instance's index again
LEVEE.WARM rule: load the rule's warm keys now
LEVEE.DEAD rule [id]: list the queued writes that the database rejected
LEVEE.RETRY rule [id]: queue them again, unless their keys have been written since
LEVEE.DISCARD rule id: delete one
LEVEE.HELP: this text`
)

// control runs one of Levee's own commands.
func (s *session) control(b *batch, c *call) (wire.Frame, error) {
	switch {
	case b.err != nil:
		return nil, b.err
	case b.locked:
		return nil, errNoAuth
	}
	switch name, n := c.spec.Name, len(c.Args)-1; {
	case name == "levee.help" && n == 0:
		return wire.AppendCommand(nil, strings.Split(help, "\n")...), nil
	case name == "levee.explain" && n == 1:
		return s.explain(c.Args[1])
	case name == "levee.stats" && n == 0:
		return s.stats()
	case name == "levee.rebuild" && n == 1:
		return s.onRule(c, s.rebuild)
	case name == "levee.warm" && n == 1:
		return s.onRule(c, s.warm)
	case name == "levee.dead" && (n == 1 || n == 2):
		return s.onRule(c, s.listLetters)
	case name == "levee.retry" && (n == 1 || n == 2):
		return s.onRule(c, s.retryLetters)
	case name == "levee.discard" && n == 2:
		return s.onRule(c, s.discardLetter)
	}
	return nil, errArity(c.spec.Name)
}

// onRule runs a command on the rule that it names, if Redis lets the client read
// all that rule's keys.
func (s *session) onRule(c *call, run func(*guard.Rule, *call) (wire.Frame, error)) (wire.Frame, error) {
	rules := s.server.Guard.Rules()
	i := slices.IndexFunc(rules, func(r *guard.Rule) bool { return r.Name() == string(c.Args[1]) })
	if i < 0 {
		return nil, errors.New("no such rule")
	}
	if err := s.mayReadAll(rules[i]); err != nil {
		return nil, err
	}
	return run(rules[i], c)
}

func (s *session) mayReadAll(rule *guard.Rule) error {
	login := s.login
	login.DB = rule.DB()
	reads, err := s.server.readsOf(s.server.health.UntilDown(), login)
	if errors.Is(err, relay.ErrRefused) || err == nil && !reads[readOf(rule, "get")] {
		return errNotAllKeys
	}
	return err
}

// explain needs the right to GET the key, which Redis is asked for by doing so.
func (s *session) explain(key []byte) (wire.Frame, error) {
	ctx := s.server.health.UntilDown()
	replies, err := s.server.Store.Do(ctx, s.login, [][]byte{key}, [][]byte{wire.AppendCommand(nil, []byte("GET"), key)})
	if err != nil {
		return nil, err
	}
	if replies[0].IsError() && !replies[0].HasPrefix("-WRONGTYPE") {
		return replies[0], nil
	}
	rule := s.server.Guard.Match(s.login.DB, key)
	if rule == nil {
		return s.appendMap(nil, "rule", "", "reason", "no rule in force has this key's database, pattern and canonical form"), nil
	}
	facts, err := rule.Explain(ctx, string(key))
	return s.appendFacts(nil, facts), err
}

// stats shows the rules that the client may read.
func (s *session) stats() (wire.Frame, error) {
	rules, shown := s.server.Guard.Rules(), 0
	var body []byte
	for _, rule := range rules {
		if err := s.mayReadAll(rule); err == nil {
			body, shown = s.appendFacts(redcon.AppendBulkString(body, rule.Name()), rule.Stats()), shown+1
		} else if !errors.Is(err, errNotAllKeys) {
			return nil, err
		}
	}
	if shown == 0 && len(rules) > 0 {
		return nil, errNotAllKeys
	}
	return append(s.appendMapHeader(nil, shown), body...), nil
}

// rebuild costs a scan, so it needs the right to delete the rule's keys too.
func (s *session) rebuild(rule *guard.Rule, _ *call) (wire.Frame, error) {
	if err := s.mayRun("DEL", rule.KeyOf(nil)); err != nil {
		return nil, err
	}
	return wire.Frame("+OK\r\n"), rule.Rebuild()
}

func (s *session) mayRun(words ...string) error {
	args, _ := wire.AppendArgs(nil, wire.AppendCommand(nil, words...))
	return s.permitted(s.server.commands.Load().Lookup(args), args)
}

func (s *session) warm(rule *guard.Rule, _ *call) (wire.Frame, error) {
	listed, err := rule.Warm(s.server.ctx)
	return redcon.AppendInt(nil, int64(listed)), err
}

// letters returns the dead letters from the ID that c may name.
func (s *session) letters(rule *guard.Rule, c *call) ([]guard.Letter, error) {
	from := "-"
	if len(c.Args) > 2 {
		from = string(c.Args[2])
	}
	return rule.DeadLetters(s.server.health.UntilDown(), from, maxLetters)
}

func (s *session) listLetters(rule *guard.Rule, c *call) (wire.Frame, error) {
	letters, err := s.letters(rule, c)
	reply := redcon.AppendArray(nil, len(letters))
	for _, l := range letters {
		reply = s.appendMap(reply, "id", l.ID, "key", l.Key, "value", l.Value, "reason", l.Reason)
	}
	return reply, err
}

// chosenLetters returns the letter that c names, or else the first ones.
func (s *session) chosenLetters(rule *guard.Rule, c *call) ([]guard.Letter, error) {
	letters, err := s.letters(rule, c)
	if len(c.Args) > 2 {
		letters = slices.DeleteFunc(letters, func(l guard.Letter) bool { return l.ID != string(c.Args[2]) })
	}
	return letters, err
}

// maySet fails unless the client may set the key of each letter.
func (s *session) maySet(letters []guard.Letter) error {
	for _, l := range letters {
		if err := s.mayRun("SET", l.Key, ""); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) discardLetter(rule *guard.Rule, c *call) (wire.Frame, error) {
	letters, err := s.chosenLetters(rule, c)
	if err == nil {
		err = s.maySet(letters)
	}
	if err == nil && len(letters) > 0 {
		err = rule.Discard(s.server.health.UntilDown(), letters[0])
	}
	return redcon.AppendInt(nil, int64(len(letters))), err
}

// retryLetters reads on past superseded letters, so that they hide no others.
func (s *session) retryLetters(rule *guard.Rule, c *call) (wire.Frame, error) {
	ctx := s.server.health.UntilDown()
	var queued, superseded int
	page, err := s.chosenLetters(rule, c)
	for more := true; more && err == nil; {
		if err := s.maySet(page); err != nil {
			return nil, err
		}
		n, left, failure := rule.Retry(ctx, page, maxLetters-queued)
		queued, superseded = queued+n, superseded+left
		if failure != nil {
			return nil, fmt.Errorf("after %d letters: %w", queued, failure)
		}
		more = len(page) == maxLetters && queued < maxLetters
		if more {
			page, err = rule.DeadLetters(ctx, "("+page[len(page)-1].ID, maxLetters)
		}
	}
	if err == nil && superseded > 0 {
		err = fmt.Errorf("queued %d, and left %d whose keys have been written since; discard those with LEVEE.DISCARD, or SET their values again", queued, superseded)
	}
	return redcon.AppendInt(nil, int64(queued)), err
}

// appendMapHeader starts a map of n pairs, which in RESP2 is a flat array.
func (s *session) appendMapHeader(dst []byte, n int) []byte {
	if s.login.RESP3 {
		return fmt.Appendf(dst, "%%%d\r\n", n)
	}
	return redcon.AppendArray(dst, 2*n)
}

func (s *session) appendMap(dst []byte, pairs ...string) []byte {
	dst = s.appendMapHeader(dst, len(pairs)/2)
	for _, text := range pairs {
		dst = redcon.AppendBulkString(dst, text)
	}
	return dst
}

func (s *session) appendFacts(dst []byte, facts []guard.Fact) []byte {
	var pairs []string
	for _, f := range facts {
		pairs = append(pairs, f.Name, f.Value)
	}
	return s.appendMap(dst, pairs...)
}
