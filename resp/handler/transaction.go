package handler

import (
	"errors"
	"slices"

	"levee/guard"
	"levee/wire"
	"levee/wire/command"
)

// A Transaction is what Redis has queued since MULTI, as far as it matters at EXEC.
type Transaction struct {
	length int
	// steps are the calls whose replies the handlers have to see.
	steps  []step
	writes []guard.Write
	// peeks are the calls that may see a strong rule's key without reading through.
	peeks []Call
	// changes are all the calls that may write, and reloads is the guard's count
	// when the first was matched to the rules.
	changes []Call
	reloads int64
	// The transaction may change the database, or write keys that it does not name.
	selects, writesAnyKey bool
}

// A step is a queued call and the index of its reply within EXEC's.
type step struct {
	Call
	place int
}

// A transactionHandler tracks MULTI and WATCH. It voids a transaction's writes before EXEC, and has the other handlers
// finish the replies within EXEC's.
type transactionHandler struct {
	scope
	// ran has the batch's transactions whose steps may yet get other replies.
	ran []execution
}

type execution struct {
	exec    *Call
	replies []wire.Frame
	steps   []step
}

func (h *transactionHandler) Prepare(c *Call) {
	b, bare := h.batch, len(c.Args) == 1
	switch c.Spec.Role {
	case command.Multi:
		b.queuing = b.queuing || bare
	case command.Discard:
		b.queuing = b.queuing && !bare
	case command.Exec:
		b.queuing = false
		h.prepareExec(c)
	}
}

// prepareExec ends the batch if a later command could see a miss of the transaction.
func (h *transactionHandler) prepareExec(c *Call) {
	tx := h.batch.Tx
	c.endsBatch = tx != nil || h.readsGuardedKeys()
	h.batch.gatekeeper.noteTransaction(tx)
	if tx == nil {
		return
	}
	if err := h.rematch(tx); err != nil {
		c.refuse(err)
		return
	}
	h.batch.gate.Wait()
	h.batch.collection.prefill(tx)
	c.writes = tx.writes
}

// readsGuardedKeys looks at the calls that the last one, an EXEC, is to run.
func (h *transactionHandler) readsGuardedKeys() bool {
	calls := h.batch.Calls
	for i := len(calls) - 2; i >= 0 && calls[i].Queued; i-- {
		if calls[i].rule != nil || calls[i].collection != nil {
			return true
		}
	}
	return false
}

// rematch brings the transaction's writes up to date with rules that were
// reloaded while it was queued.
func (h *transactionHandler) rematch(tx *Transaction) error {
	if tx.reloads == h.guard.Reloads() {
		return nil
	}
	for _, c := range tx.changes {
		writes := h.batch.write.guardedWrites(c.Spec, c.Args)
		if h.batch.write.mayChangeRows(c.Spec, c.Args) || slices.ContainsFunc(writes, func(w guard.Write) bool { return mustDelete(c.Spec, w) }) {
			return errors.New("a rule that does not relay its writes has come into force")
		}
		tx.writes = append(tx.writes, writes...)
	}
	return nil
}

// breaksExec reports whether c could leave EXEC's reply with more or fewer
// elements than it announces, or is not run by Redis at all.
func breaksExec(c *Call) bool {
	_, logsIn := credentialsIn(c)
	role := c.Spec.Role
	return logsIn || role == command.Subscription || role == command.Monitor || role == command.Opaque ||
		role == command.Control || c.Spec.Name == "client|reply"
}

// enqueue takes a call that Redis has answered with QUEUED.
func (h *transactionHandler) enqueue(c *Call) {
	tx, spec := h.batch.Tx, c.Spec
	isGuardedRead := c.rule != nil || c.collection != nil || (tx.selects && (spec.Role == command.Read || spec.ReadsCollection))
	if isGuardedRead || c.sets != nil || (spec.Role != command.Plain && spec.Role != command.Read) {
		tx.steps = append(tx.steps, step{*c, tx.length})
	}
	if h.batch.gatekeeper.mayPeek(c) {
		tx.peeks = append(tx.peeks, *c)
	}
	tx.writes = append(tx.writes, c.writes...)
	if spec.Writes {
		tx.changes = append(tx.changes, *c)
	}
	tx.selects = tx.selects || spec.Name == "select"
	tx.writesAnyKey = tx.writesAnyKey || (spec.Writes && spec.Global)
	tx.length++
}

func (h *transactionHandler) Finish(c *Call) {
	b := h.batch
	switch role := c.Spec.Role; {
	case role == command.Exec && b.Tx != nil:
		tx := b.Tx
		b.Tx, b.Watching = nil, false
		h.finishExec(tx, c)
	case c.Reply.IsError():
	case role == command.Multi:
		b.Tx = &Transaction{reloads: b.reloads}
	case role == command.Discard:
		b.Tx, b.Watching = nil, false
	case role == command.Watch || role == command.Unwatch:
		b.Watching = role == command.Watch
	}
}

// finishExec passes each reply within exec's to its handlers. A key that the transaction writes is not filled:
//
//	MULTI, GET k, DEL k, EXEC   the fill for the GET would come after the DEL
func (h *transactionHandler) finishExec(tx *Transaction, exec *Call) {
	if len(tx.steps) == 0 {
		return
	}
	replies := exec.Reply.Elements()
	if len(replies) != tx.length {
		return
	}
	written := map[string]bool{}
	for _, w := range tx.writes {
		written[w.Key] = true
	}
	mayFill := func(key string) bool { return !tx.writesAnyKey && !written[key] }
	for i := range tx.steps {
		s := &tx.steps[i]
		s.Reply, s.mayFill = replies[s.place], mayFill
		h.batch.finishRun(&s.Call)
	}
	h.ran = append(h.ran, execution{exec, replies, tx.steps})
}

// patchReplies puts the steps' last replies into those of their transactions.
func (h *transactionHandler) patchReplies() {
	for _, e := range h.ran {
		for _, s := range e.steps {
			e.replies[s.place] = s.Reply
		}
		e.exec.Reply = e.exec.Reply.WithElements(e.replies)
	}
	h.ran = nil
}

func (tx *Transaction) changesAccess() bool {
	return tx != nil && slices.ContainsFunc(tx.steps, func(s step) bool { return s.Spec.Role == command.Access })
}
