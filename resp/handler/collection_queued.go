package handler

import (
	"errors"
	"slices"

	"levee/backend"
)

var errOtherKeyWritten = errors.New("a key of this command was not cached, and its transaction changes another of its keys; send it outside MULTI")

// A prefill records the keys that were filled before EXEC, for a read of several collections. Such a read cannot always
// be run again afterwards:
//
//	MULTI, SADD tmp a, SINTER cold tmp, DEL tmp, EXEC
type prefill struct {
	// keys are the read's guarded keys, as they were before EXEC.
	keys []backend.RereadKey
	// writesOtherKey is set if the transaction writes one of the read's unguarded keys.
	writesOtherKey bool
}

// prefill fills the keys of tx's reads of several collections, just before tx runs.
func (h *collectionHandler) prefill(tx *Transaction) {
	var reads []*collectionRead
	var steps []*Call
	for i := range tx.steps {
		if c := &tx.steps[i].Call; c.collection != nil && countKeys(c) > 1 && !tx.selects {
			trial := *c
			if r := h.newRead(&trial); r.Keys != nil {
				reads, steps = append(reads, r), append(steps, c)
			}
		}
	}
	h.resolveAll(slices.Clone(reads))
	for i, c := range steps {
		c.filled = &prefill{writesOtherKey: writesOtherKey(tx, c, reads[i].Keys)}
		if !reads[i].call.Reply.IsError() {
			c.filled.keys = reads[i].Keys
		}
	}
}

func writesOtherKey(tx *Transaction, read *Call, guarded []backend.RereadKey) bool {
	others := map[string]bool{}
	for i := range read.Spec.Keys(read.Args) {
		others[string(read.Args[i])] = true
	}
	for _, k := range guarded {
		delete(others, string(read.Args[k.Place]))
	}
	return len(others) > 0 && slices.ContainsFunc(tx.changes, func(c Call) bool {
		for i := range c.Spec.Keys(c.Args) {
			if others[string(c.Args[i])] {
				return true
			}
		}
		return c.Spec.Global
	})
}

// covers reports whether Redis's own reply stands: each key is as it was before EXEC, when
// it was filled or had no rows. p may be nil.
func (p *prefill) covers(now []backend.RereadKey) bool {
	return p != nil && slices.EqualFunc(p.keys, now, func(before, after backend.RereadKey) bool {
		return !after.IsGiven && before.Value == nil && before.Expires != 0 && before.Expires == after.Expires
	})
}

func (p *prefill) cannotRunAgain() bool { return p != nil && p.writesOtherKey }
