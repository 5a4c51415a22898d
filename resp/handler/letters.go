package handler

import (
	"fmt"
	"slices"

	"github.com/tidwall/redcon"

	"levee/guard"
	"levee/wire"
)

// maxLetters is the most dead letters that one command lists or retries.
const maxLetters = 100

// letters returns the dead letters from the ID that c may name.
func (h *adminHandler) letters(rule *guard.Rule, c *Call) ([]guard.DeadLetter, error) {
	from := "-"
	if len(c.Args) > 2 {
		from = string(c.Args[2])
	}
	return rule.DeadLetters(h.health.UntilDown(), from, maxLetters)
}

func (h *adminHandler) listLetters(rule *guard.Rule, c *Call) (wire.Frame, error) {
	letters, err := h.letters(rule, c)
	reply := redcon.AppendArray(nil, len(letters))
	for _, l := range letters {
		reply = h.appendMap(reply, "id", l.ID, "key", l.Key, "value", l.Value, "reason", l.Reason)
	}
	return reply, err
}

// chosenLetters returns the letter that c names, or else the first ones.
func (h *adminHandler) chosenLetters(rule *guard.Rule, c *Call) ([]guard.DeadLetter, error) {
	letters, err := h.letters(rule, c)
	if len(c.Args) > 2 {
		letters = slices.DeleteFunc(letters, func(l guard.DeadLetter) bool { return l.ID != string(c.Args[2]) })
	}
	return letters, err
}

// maySet fails unless the client may set the key of each letter.
func (h *adminHandler) maySet(letters []guard.DeadLetter) error {
	for _, l := range letters {
		if err := h.batch.rights.requireWords("SET", l.Key, ""); err != nil {
			return err
		}
	}
	return nil
}

func (h *adminHandler) discardLetter(rule *guard.Rule, c *Call) (wire.Frame, error) {
	letters, err := h.chosenLetters(rule, c)
	if err == nil {
		err = h.maySet(letters)
	}
	if err == nil && len(letters) > 0 {
		err = rule.Loader.Backlog.Discard(h.health.UntilDown(), letters[0])
	}
	return redcon.AppendInt(nil, int64(len(letters))), err
}

// retryLetters reads on past superseded letters, so that they hide no others.
func (h *adminHandler) retryLetters(rule *guard.Rule, c *Call) (wire.Frame, error) {
	ctx := h.health.UntilDown()
	var queued, superseded, unknown int
	page, err := h.chosenLetters(rule, c)
	for more := true; more && err == nil; {
		if err := h.maySet(page); err != nil {
			return nil, err
		}
		// Only a person can tell whether a letter that has no record is out of date.
		known := slices.DeleteFunc(slices.Clone(page), func(l guard.DeadLetter) bool { return l.Origin.Number == 0 && len(c.Args) == 2 })
		n, left, failure := rule.Loader.Backlog.Retry(ctx, known, maxLetters-queued)
		queued, superseded, unknown = queued+n, superseded+left, unknown+len(page)-len(known)
		if failure != nil {
			return nil, fmt.Errorf("after %d letters: %w", queued, failure)
		}
		more = len(page) == maxLetters && queued < maxLetters
		if more {
			page, err = rule.DeadLetters(ctx, "("+page[len(page)-1].ID, maxLetters)
		}
	}
	switch {
	case err != nil:
	case unknown > 0:
		err = fmt.Errorf("queued %d, and left %d, of which %d have no record of later writes; compare each of those with its row, and retry it by its ID",
			queued, superseded+unknown, unknown)
	case superseded > 0:
		err = fmt.Errorf("queued %d, and left %d whose keys have been written since; discard those with LEVEE.DISCARD, or SET their values again", queued, superseded)
	}
	return redcon.AppendInt(nil, int64(queued)), err
}
