package handler

import (
	"fmt"
	"slices"

	"levee/config"
	"levee/guard"
	"levee/wire/command"
)

// An assurer shows the batch's guard.ReadGate the keys that no readHandler does: those of
// a transaction, of hashes and collections, and of commands that do not read through.
type assurer struct {
	batch *Batch
	guard *guard.Guard
}

// mayPeek is false at once unless a rule is strong.
func (a assurer) mayPeek(c *Call) bool {
	return a.guard.HasStrongRules() && c.Spec.Peeks(c.Args) && c.Spec.HasKeys() && !a.batch.NeedsAuth
}

// checkPatterns fails if a SORT's BY or GET could read an old value of a strong rule. Levee cannot
// compare or delete keys that it is not told, and inside MULTI does not know when they will be read.
func (a assurer) checkPatterns(c *Call) error {
	for _, prefix := range c.Spec.PatternPrefixes(c.Args) {
		for _, rule := range a.guard.Rules() {
			switch {
			case !rule.IsStrongUnder(prefix) || !a.batch.mayBeIn(rule.DB(), a.batch.Login.DB):
			case c.Queued:
				return fmt.Errorf("rule %s is strong, so SORT cannot read its keys by a pattern inside MULTI", rule.Name())
			case !a.batch.gate.TrustsAll(rule):
				return fmt.Errorf("rule %s is strong, and its keys may be old just now, so SORT cannot read them by a pattern; try again, or use MGET", rule.Name())
			}
		}
	}
	return nil
}

// noteTransaction takes the reads that an EXEC is to run for having arrived with it. tx has
// those of earlier batches, if there were any.
func (a assurer) noteTransaction(tx *Transaction) {
	var queued []*Call
	calls := a.batch.Calls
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
		if c.Spec.Read != nil || c.Spec.ReadsCollection || a.mayPeek(c) {
			a.note(c, selects)
		}
	}
}

func (a assurer) note(c *Call, inAnyDB bool) {
	gate := &a.batch.gate
	for i := range c.Spec.Keys(c.Args) {
		for _, rule := range a.guard.Candidates(c.Args[i]) {
			switch key := c.Args[i]; {
			case (!inAnyDB && rule.DB() != a.batch.Login.DB) || !rule.Keys.Matches(key):
			case !readsThrough(c, rule):
				gate.AddPeek(rule, key)
			case c.Queued:
				gate.AddQueued(rule, key)
			default:
				gate.Add(rule, key)
			}
		}
	}
}

// settle refuses the calls that might see an old value. An EXEC may run those of earlier batches.
func (a assurer) settle() {
	err := a.batch.gate.Prepare()
	if err == nil {
		return
	}
	for i := range a.batch.Calls {
		if c := &a.batch.Calls[i]; c.Raw != nil && (a.peeksAtStrongKey(c) || (c.Queued && c.Spec.Role == command.Exec)) {
			c.refuse(err)
		}
	}
}

func (a assurer) peeksAtStrongKey(c *Call) bool {
	for i := range c.Spec.Keys(c.Args) {
		isPeekedAt := func(rule *guard.Rule) bool {
			return rule.Config().Consistency == config.Strong && rule.Keys.Matches(c.Args[i]) && c.Spec.Peeks(c.Args) && !readsThrough(c, rule)
		}
		if slices.ContainsFunc(a.guard.Candidates(c.Args[i]), isPeekedAt) {
			return true
		}
	}
	return false
}

func readsThrough(c *Call, rule *guard.Rule) bool {
	if rule.HoldsStrings() {
		return c.Spec.Read != nil
	}
	return c.Spec.ReadsCollection
}

// mayBeOld reports whether what c has read of a key is no answer. In a transaction it was
// read only after its barrier.
func (b *Batch) mayBeOld(c *Call, rule *guard.Rule, key []byte) bool {
	return b.gate.MustReload(rule, key) || (!c.Queued && b.gate.HasChanged(rule, key))
}
