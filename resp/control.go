package resp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/redcon"

	"levee/guard"
	"levee/resp/wire"
)

const (
	errNoAuth worded = "NOAUTH Authentication required."
	// maxLetters is the most dead letters that one command lists or retries.
	maxLetters = 100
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
	case name == "levee.warm" && n == 1:
		return s.onRule(c, s.warm)
	case name == "levee.dead" && (n == 1 || n == 2):
		return s.onRule(c, s.listLetters)
	case name == "levee.retry" && (n == 1 || n == 2), name == "levee.discard" && n == 2:
		return s.onRule(c, s.settleLetters)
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
	login := s.login
	login.DB = rules[i].DB()
	reads, err := s.server.readsOf(s.server.health.UntilDown(), login)
	if err != nil {
		return nil, err
	}
	if !reads[ruleRead{rules[i].Name(), "get"}] {
		return nil, worded(fmt.Sprintf("NOPERM this user may not read all the keys of rule %s", rules[i].Name()))
	}
	return run(rules[i], c)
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

// settleLetters retries or discards letters whose keys the client may set.
func (s *session) settleLetters(rule *guard.Rule, c *call) (wire.Frame, error) {
	letters, err := s.letters(rule, c)
	if len(c.Args) > 2 {
		letters = slices.DeleteFunc(letters, func(l guard.Letter) bool { return l.ID != string(c.Args[2]) })
	}
	settle := rule.Retry
	if c.spec.Name == "levee.discard" {
		settle = rule.Discard
	}
	for i := 0; i < len(letters) && err == nil; i++ {
		set := [][]byte{[]byte("SET"), []byte(letters[i].Key), nil}
		if err = s.permitted(s.server.commands.Load().Lookup(set), set); err == nil {
			err = settle(s.server.health.UntilDown(), letters[i])
		}
	}
	return redcon.AppendInt(nil, int64(len(letters))), err
}

// appendMap appends names and values, as a map if the client's protocol has one.
func (s *session) appendMap(dst []byte, pairs ...string) []byte {
	if s.login.RESP3 {
		dst = fmt.Appendf(dst, "%%%d\r\n", len(pairs)/2)
	} else {
		dst = redcon.AppendArray(dst, len(pairs))
	}
	for _, text := range pairs {
		dst = redcon.AppendBulkString(dst, text)
	}
	return dst
}
