package handler

import (
	"fmt"
	"slices"

	"levee/config"
	"levee/guard"
	"levee/wire/command"
)

// A gatekeeper adds keys to the batch's guard.ReadGate. It covers those that the readHandler does not: the keys of a
// transaction, of hashes and collections, and of commands that do not read through.
type gatekeeper struct{ scope }

// mayPeek reports whether c may see a strong rule's value without reading through, as STRLEN does.
func (k gatekeeper) mayPeek(c *Call) bool {
	return k.guard.HasStrongRules() && c.Spec.Peeks(c.Args) && c.Spec.HasKeys() && !k.batch.NeedsAuth
}

// checkPatterns fails if a SORT's BY or GET could read an old value of a strong rule. Levee cannot
// compare or delete keys that it is not told, and inside MULTI does not know when they will be read.
func (k gatekeeper) checkPatterns(c *Call) error {
	for _, prefix := range c.Spec.PatternPrefixes(c.Args) {
		for _, rule := range k.guard.Rules() {
			switch {
			case !rule.IsStrongUnder(prefix) || !k.batch.mayBeIn(rule.DB(), k.batch.Login.DB):
			case c.Queued:
				return fmt.Errorf("rule %s is strong, so SORT cannot read its keys by a pattern inside MULTI", rule.Name())
			case !k.batch.gate.TrustsAll(rule):
				return fmt.Errorf("rule %s is strong, and its keys may be old just now, so SORT cannot read them by a pattern; try again, or use MGET", rule.Name())
			}
		}
	}
	return nil
}

// noteTransaction adds the reads that an EXEC will run, as if they had arrived with the EXEC. tx has the
// calls that earlier batches queued, or is nil.
func (k gatekeeper) noteTransaction(tx *Transaction) {
	var queued []*Call
	calls := k.batch.Calls
	for i := len(calls) - 2; i >= 0 && calls[i].Queued; i-- {
		queued = append(queued, &calls[i])
	}
	if tx != nil {
		for i := range tx.steps {
			queued = append(queued, &tx.steps[i].Call)
		}
		for i := range tx.peeks {
			queued = append(queued, &tx.peeks[i])
		}
	}
	selects := slices.ContainsFunc(queued, func(c *Call) bool { return c.Spec.Name == "select" })
	for _, c := range queued {
		if c.Spec.Read != nil || c.Spec.ReadsCollection || k.mayPeek(c) {
			k.note(c, selects)
		}
	}
}

func (k gatekeeper) note(c *Call, inAnyDB bool) {
	gate := &k.batch.gate
	for i := range c.Spec.Keys(c.Args) {
		for _, rule := range k.guard.Candidates(c.Args[i]) {
			switch key := c.Args[i]; {
			case (!inAnyDB && rule.DB() != k.batch.Login.DB) || !rule.Keys.Matches(key):
			case !readsThrough(c, rule):
				gate.AddPeek(rule, key)
				c.peeksAtStrongKey = c.peeksAtStrongKey || (rule.Config().Consistency == config.Strong && c.Spec.Peeks(c.Args))
			case c.Queued:
				gate.AddQueued(rule, key)
			default:
				gate.Add(rule, key)
			}
		}
	}
}

// prepare readies the gate. If that fails, it refuses the calls that might see a stale value, and any
// EXEC, which may run such calls of earlier batches.
func (k gatekeeper) prepare() {
	err := k.batch.gate.Prepare()
	if err == nil {
		return
	}
	for i := range k.batch.Calls {
		if c := &k.batch.Calls[i]; c.Raw != nil && (c.peeksAtStrongKey || (c.Queued && c.Spec.Role == command.Exec)) {
			c.refuse(err)
		}
	}
}

func readsThrough(c *Call, rule *guard.Rule) bool {
	if rule.HoldsStrings() {
		return c.Spec.Read != nil
	}
	return c.Spec.ReadsCollection
}

// mayBeOld reports whether the value that c has read must be treated as a miss. A read in a transaction
// ran after its barrier, so no change can have overtaken it.
func (b *Batch) mayBeOld(c *Call, rule *guard.Rule, key []byte) bool {
	return b.gate.MustReload(rule, key) || (!c.Queued && b.gate.HasChanged(rule, key))
}
