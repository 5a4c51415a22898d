package handler

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"levee/config"
	"levee/guard"
	"levee/wire"
	"levee/wire/command"
)

// mayChangeRows reports whether a command that writes names a key of a rule that
// takes over writes, other than to delete it, or could drop queued writes.
func (h *writeHandler) mayChangeRows(spec *command.Spec, args [][]byte) bool {
	return h.guard.TakesOverWrites() &&
		(h.flushesRows(spec, args) || changesBacklog(spec, args) || (!spec.OnlyRemoves() && h.rowRule(spec, args) != nil))
}

func changesBacklog(spec *command.Spec, args [][]byte) bool {
	for i := range spec.Keys(args) {
		if bytes.HasPrefix(args[i], []byte(config.BacklogPrefix)) {
			return true
		}
	}
	return false
}

// flushesRows reports whether a flush would drop a backlog, or a swap would bring
// in values that no row has.
func (h *writeHandler) flushesRows(spec *command.Spec, args [][]byte) bool {
	return spec.ChangesAnyKey && slices.ContainsFunc(h.guard.Rules(), func(r *guard.Rule) bool {
		write := r.Config().Write
		if spec.Name != "swapdb" {
			return write == config.WriteBehind && (spec.Name == "flushall" || h.batch.mayBeIn(r.DB(), h.batch.Login.DB))
		}
		return r.Config().TakesOverWrites() && slices.ContainsFunc(args[1:], func(arg []byte) bool { return string(arg) == strconv.Itoa(r.DB()) })
	})
}

func (h *writeHandler) rowRule(spec *command.Spec, args [][]byte) *guard.Rule {
	for _, w := range h.guardedWrites(spec, args) {
		if cfg := w.Rule.Config(); cfg.TakesOverWrites() && (cfg.Write.ReachesTable() || !w.Rule.Keys.RulesOut([]byte(w.Key))) {
			return w.Rule
		}
	}
	return nil
}

// writeRows carries out c, for which mayChangeRows holds, or refuses it. It never
// reaches the cache alone.
func (h *writeHandler) writeRows(c *Call) {
	var err error
	switch b := h.batch; {
	case b.Err != nil:
		return
	case b.NeedsAuth:
		err = errNoAuth
	case changesBacklog(c.Spec, c.Args):
		err = errors.New("keys that start with " + config.BacklogPrefix + " hold writes that have not reached the database")
	case c.Spec.ChangesAnyKey:
		err = h.flushUnlessPending(c)
	default:
		err = h.setRows(c)
	}
	c.answerOrRefuse(wire.Frame(wire.OK), err)
}

func (h *writeHandler) setRows(c *Call) error {
	if err := h.batch.rights.require(c.Spec, c.Args); err != nil {
		return err
	}
	rule := h.rowRule(c.Spec, c.Args)
	if rule == nil {
		return errors.New("the rules have just been reloaded; try again")
	}
	sets := setsIn(c)
	if sets == nil || c.Queued || h.batch.subscribedOnly() {
		why := "writes to the database, which"
		if !rule.Config().Write.ReachesTable() {
			why = "is strong, so it stores only rows, and"
		}
		return fmt.Errorf("rule %s %s takes SET with no option but a valid expiry, SETEX, PSETEX or MSET, outside MULTI", rule.Name(), why)
	}
	for _, set := range sets {
		if h.guard.Match(h.batch.Login.DB, []byte(set.Key)) != rule || (rule.Config().DropsWrites() && rule.Keys.RulesOut([]byte(set.Key))) {
			return fmt.Errorf("an MSET with keys of rule %s can have no others", rule.Name())
		}
	}
	h.batch.Route.NoteWrite()
	return rule.Loader.Write(h.health.UntilDown(), sets)
}

// setsIn returns the values that c stores whatever its keys hold, or nil if it does
// anything else.
func setsIn(c *Call) (sets []guard.Set) {
	switch name, args := c.Spec.Name, c.Args; {
	case name == "set" && command.IsPlainSet(args):
		sets = []guard.Set{{Key: string(args[1]), Value: args[2]}}
	case (name == "setex" || name == "psetex") && command.IsExpiry([]byte("EX"), args[2]):
		sets = []guard.Set{{Key: string(args[1]), Value: args[3]}}
	case name == "mset" && len(args)%2 == 1:
		for pair := range slices.Chunk(args[1:], 2) {
			sets = append(sets, guard.Set{Key: string(pair[0]), Value: pair[1]})
		}
	}
	return sets
}

func (h *writeHandler) flushUnlessPending(c *Call) error {
	if err := h.batch.rights.require(c.Spec, c.Args); err != nil {
		return err
	}
	switch {
	case c.Spec.Name == "swapdb":
		return errors.New("SWAPDB is refused on the database of a rule that is strong or writes rows")
	case c.Queued || h.batch.subscribedOnly():
		return errors.New("a flush here could drop writes that have not reached the database")
	case len(c.Args) > 2:
		return wire.Error("ERR syntax error")
	}
	return h.guard.Flush(h.health.UntilDown(), h.batch.Login.DB, c.Spec.Name, string(bytes.Join(c.Args[1:], nil)))
}
