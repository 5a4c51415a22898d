package resp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"levee/config"
	"levee/guard"
	"levee/resp/command"
	"levee/resp/wire"
)

// mayChangeRows reports whether a command names a key of a rule that writes to
// its table, other than to delete it, or could drop queued writes.
func (s *session) mayChangeRows(spec *command.Spec, args [][]byte) bool {
	if !s.server.writesRows {
		return false
	}
	return (spec.Sweeps && s.server.writesBehind) || (!spec.OnlyRemoves() && s.rowRule(spec, args) != nil)
}

func (s *session) rowRule(spec *command.Spec, args [][]byte) *guard.Rule {
	for _, w := range s.guardedWrites(spec, args) {
		if w.Rule.Config().Write.ReachesTable() {
			return w.Rule
		}
	}
	return nil
}

// writeRows carries out c, for which mayChangeRows holds, or refuses it. It never
// reaches the cache alone.
func (s *session) writeRows(b *batch, c *call) {
	var err error
	switch {
	case b.err != nil:
		return
	case b.locked:
		err = errNoAuth
	case c.spec.Sweeps:
		err = s.fenceFlush(b, c)
	default:
		if err = s.setRows(c); err == nil {
			b.answer(c, wire.Frame("+OK\r\n"))
		}
	}
	if err != nil {
		b.refuse(c, err)
	}
}

func (s *session) setRows(c *call) error {
	if err := s.permitted(c.spec, c.Args); err != nil {
		return err
	}
	rule := s.rowRule(c.spec, c.Args)
	var sets []guard.Set
	switch name, args := c.spec.Name, c.Args; {
	case c.queued || s.subscribedOnly():
	case name == "set" && command.IsPlainSet(args):
		sets = []guard.Set{{Key: string(args[1]), Value: args[2]}}
	case (name == "setex" || name == "psetex") && command.IsExpiry([]byte("EX"), args[2]):
		sets = []guard.Set{{Key: string(args[1]), Value: args[3]}}
	case name == "mset" && len(args)%2 == 1:
		for pair := range slices.Chunk(args[1:], 2) {
			if s.server.Guard.Match(s.login.DB, pair[0]) != rule {
				return fmt.Errorf("an MSET with keys of rule %s can have no others", rule.Name())
			}
			sets = append(sets, guard.Set{Key: string(pair[0]), Value: pair[1]})
		}
	}
	if sets == nil {
		return fmt.Errorf("rule %s writes to the database, which takes SET with no option but a valid expiry, SETEX, PSETEX or MSET, outside MULTI", rule.Name())
	}
	s.strayWrites = true
	return rule.Write(s.server.health.UntilDown(), sets)
}

// permitted fails unless Redis would run a command for this client.
func (s *session) permitted(spec *command.Spec, args [][]byte) error {
	// The user's name alone could be that of one who was deleted and made anew.
	if s.link == nil {
		if err := s.joinGroup().Connect(s.id); err != nil {
			return err
		}
	}
	switch verdict, err := s.server.dryRun(cmp.Or(s.login.User, "default"), spec, args); {
	case err != nil:
		return err
	case verdict.HasPrefix("$"):
		return worded("NOPERM " + string(verdict.Text()))
	case verdict.HasPrefix("-ERR wrong number"):
		return errArity(spec.Name)
	case verdict.IsError():
		return fmt.Errorf("cannot tell whether Redis allows this: %s", verdict.Text())
	}
	return nil
}

// fenceFlush lets FLUSHALL, FLUSHDB and SWAPDB through only while they would drop
// no queued write.
func (s *session) fenceFlush(b *batch, c *call) (err error) {
	empties := func(db int) bool {
		switch c.spec.Name {
		case "flushdb":
			return s.mayBeIn(db, s.login.DB)
		case "swapdb":
			return slices.ContainsFunc(c.Args[1:], func(arg []byte) bool { return string(arg) == fmt.Sprint(db) })
		}
		return c.spec.Name == "flushall"
	}
	if !slices.ContainsFunc(s.server.Guard.Rules(), func(r *guard.Rule) bool { return r.Config().Write == config.WriteBehind && empties(r.DB()) }) {
		return nil
	}
	if c.queued {
		return errors.New("a flush inside MULTI could drop writes that have not reached the database")
	}
	if err := s.permitted(c.spec, c.Args); err != nil {
		return err
	}
	b.afterwards, err = s.server.Guard.Fence(s.server.health.UntilDown(), empties)
	b.intricate = true
	return err
}
