package resp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/redcon"

	"levee/guard"
	"levee/resp/wire"
)

const errNoAuth worded = "NOAUTH Authentication required."

// control runs one of Levee's own commands.
func (s *session) control(b *batch, c *call) (wire.Frame, error) {
	switch {
	case b.err != nil:
		return nil, b.err
	case b.locked:
		return nil, errNoAuth
	case len(c.Args) != 2:
		return nil, errArity(c.spec.Name)
	}
	rule, err := s.readableRule(string(c.Args[1]))
	if err != nil {
		return nil, err
	}
	listed, err := rule.Warm(s.server.ctx)
	return redcon.AppendInt(nil, int64(listed)), err
}

// readableRule returns the named rule, if Redis lets the client read all its keys.
func (s *session) readableRule(name string) (*guard.Rule, error) {
	rules := s.server.Guard.Rules()
	i := slices.IndexFunc(rules, func(r *guard.Rule) bool { return r.Name() == name })
	if i < 0 {
		return nil, errors.New("no such rule")
	}
	login := s.login
	login.DB = rules[i].DB()
	reads, err := s.server.readsOf(s.server.untilDown(), login)
	if err == nil && !reads[ruleRead{name, "get"}] {
		err = worded(fmt.Sprintf("NOPERM this user may not read all the keys of rule %s", name))
	}
	return rules[i], err
}
