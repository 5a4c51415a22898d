package resp

import (
	"errors"

	"levee/guard"
	"levee/resp/command"
)

// A transaction is what Redis has queued since MULTI, as far as it matters at EXEC.
type transaction struct {
	length int
	// steps are the calls whose replies Levee has to follow.
	steps  []step
	writes []guard.Write
	// changes are all the calls that may write, and reloads is the guard's count
	// when the first was matched to the rules.
	changes []call
	reloads int64
	// The transaction may change the database, or write keys that it does not name.
	selects, sweeps bool
	// changesAccess is set if it may change a user's rights.
	changesAccess bool
}

// A step is a call and its place in EXEC's reply.
type step struct {
	call
	place int
}

func (s *session) enqueue(c *call) {
	tx := s.tx
	if c.spec.Role > command.Read || c.rule != nil || (c.spec.Role == command.Read && tx.selects) {
		tx.steps = append(tx.steps, step{*c, tx.length})
	}
	tx.writes = append(tx.writes, c.writes...)
	if c.spec.Writes {
		tx.changes = append(tx.changes, *c)
	}
	tx.selects = tx.selects || c.spec.Name == "select"
	tx.sweeps = tx.sweeps || (c.spec.Writes && c.spec.Global)
	tx.changesAccess = tx.changesAccess || c.spec.Role == command.Access
	tx.length++
}

// rematch brings the transaction's writes up to date with rules that were
// reloaded while it was queued.
func (s *session) rematch(tx *transaction) error {
	if tx.reloads == s.server.Guard.Reloads() {
		return nil
	}
	for _, c := range tx.changes {
		if s.mayChangeRows(c.spec, c.Args) {
			return errors.New("a rule that writes to the database has come into force")
		}
		tx.writes = append(tx.writes, s.guardedWrites(c.spec, c.Args)...)
	}
	return nil
}

// followExec follows the replies inside exec's, and notes their misses. A key
// that the transaction writes is not filled: the fill would come after the write.
func (s *session) followExec(tx *transaction, exec *call, reads *reading) {
	if len(tx.steps) == 0 {
		return
	}
	replies := exec.reply.Elements()
	if len(replies) != tx.length {
		return
	}
	written := map[string]bool{}
	for _, w := range tx.writes {
		written[w.Key] = true
	}
	for i := range tx.steps {
		c := &tx.steps[i].call
		c.reply = replies[tx.steps[i].place]
		s.followAccess(c)
		switch {
		case c.filter != nil:
			s.finishFilter(c)
		case c.reply.IsError():
		case c.spec.Role == command.Read:
			s.noteMisses(reads, c, func(key string) bool { return !tx.sweeps && !written[key] })
		default:
			s.apply(c)
		}
	}
	reads.afterwards = append(reads.afterwards, func() {
		for _, step := range tx.steps {
			replies[step.place] = step.reply
		}
		exec.reply = exec.reply.WithElements(replies)
	})
}
