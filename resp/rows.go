package resp

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"levee/backend/store"
	"levee/config"
	"levee/guard"
	"levee/resp/command"
	"levee/resp/wire"
)

// mayChangeRows reports whether a command names a key of a rule that writes to
// its table, other than to delete it, or could drop queued writes.
func (s *session) mayChangeRows(spec *command.Spec, args [][]byte) bool {
	return spec.Writes && s.server.Guard.WritesRows() &&
		(s.sweepsRows(spec, args) || changesBacklog(spec, args) || (!spec.OnlyRemoves() && s.rowRule(spec, args) != nil))
}

func changesBacklog(spec *command.Spec, args [][]byte) bool {
	for i := range spec.Keys(args) {
		if bytes.HasPrefix(args[i], []byte(store.BacklogPrefix)) {
			return true
		}
	}
	return false
}

// sweepsRows reports whether a flush would drop a backlog, or a swap would bring
// in values that no row has.
func (s *session) sweepsRows(spec *command.Spec, args [][]byte) bool {
	return spec.Sweeps && slices.ContainsFunc(s.server.Guard.Rules(), func(r *guard.Rule) bool {
		write := r.Config().Write
		if spec.Name != "swapdb" {
			return write == config.WriteBehind && (spec.Name == "flushall" || s.mayBeIn(r.DB(), s.login.DB))
		}
		return write.ReachesTable() && slices.ContainsFunc(args[1:], func(arg []byte) bool { return string(arg) == strconv.Itoa(r.DB()) })
	})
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
	case changesBacklog(c.spec, c.Args):
		err = errors.New("keys that start with " + store.BacklogPrefix + " hold writes that have not reached the database")
	case c.spec.Sweeps:
		err = s.flushUnlessPending(c)
	default:
		err = s.setRows(c)
	}
	if err != nil {
		b.refuse(c, err)
	} else {
		b.answer(c, wire.Frame("+OK\r\n"))
	}
}

func (s *session) setRows(c *call) error {
	if err := s.permitted(c.spec, c.Args); err != nil {
		return err
	}
	rule := s.rowRule(c.spec, c.Args)
	if rule == nil {
		return errors.New("the rules have just been reloaded; try again")
	}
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
	switch verdict, err := s.server.dryRun(s.login, spec, args); {
	case err != nil:
		return err
	case verdict.HasPrefix("$"):
		return worded("NOPERM " + string(verdict.Text()))
	case verdict.HasPrefix("-ERR wrong number"):
		return errArity(spec.Name)
	case !verdict.HasPrefix("+OK"):
		return fmt.Errorf("cannot tell whether Redis allows this: %s", verdict.Text())
	}
	return nil
}

// flushUnlessPending looks at the backlogs and flushes in one step, so that no
// write is acknowledged in between.
func (s *session) flushUnlessPending(c *call) error {
	if err := s.permitted(c.spec, c.Args); err != nil {
		return err
	}
	switch {
	case c.spec.Name == "swapdb":
		return errors.New("SWAPDB is refused on the database of a rule that writes rows")
	case c.queued || s.subscribedOnly():
		return errors.New("a flush here could drop writes that have not reached the database")
	case len(c.Args) > 2:
		return worded("ERR syntax error")
	}
	defer s.server.Guard.ForgetAll()
	option, backlogs := string(bytes.Join(c.Args[1:], nil)), s.server.Guard.Flushed(c.spec.Name == "flushall", s.login.DB)
	pending, err := s.server.Store.Flush(s.server.health.UntilDown(), s.login.DB, c.spec.Name, option, backlogs)
	if err == nil && pending > 0 {
		err = fmt.Errorf("that would drop %d writes that have not reached the database", pending)
	}
	return err
}
