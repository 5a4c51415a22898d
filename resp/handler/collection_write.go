package handler

import (
	"cmp"
	"embed"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"levee/guard"
	"levee/guard/failure"
	"levee/wire"
	"levee/wire/command"
)

// maxScriptArgs is within what Lua can pass to one command.
const maxScriptArgs = 7000

//go:embed lua
var lua embed.FS

var writeAndDelete = wire.NewScript(lua, "write_and_delete")

// followWithDelete makes a write of a hash or a collection delete the key atomically, so that the next
// read loads it. A separate DEL would come too late:
//
//	A: SADD on a key that has expired
//	B: SMEMBERS, which gives that member alone
//	A: DEL
//
// The script takes the command's place, so it works in a pipeline and a transaction too.
func (h *writeHandler) followWithDelete(c *Call, writes []guard.Write) error {
	var keys, kinds [][]byte
	var rule *guard.Rule
	for i := range writes {
		if w := &writes[i]; mustDelete(c.Spec, *w) {
			w.Stores, w.Deletes, w.Edits, rule = false, true, false, w.Rule
			keys, kinds = append(keys, []byte(w.Key)), append(kinds, []byte(rule.Config().Type.InRedis()))
		}
	}
	// Redis refuses a request of the wrong length by itself.
	if keys == nil || !c.Spec.Takes(len(c.Args)) {
		return nil
	}
	if err := h.checkDeletable(c, rule, len(keys)); err != nil {
		return err
	}
	settings := [][]byte{[]byte(strconv.Itoa(len(keys))), []byte("2")}
	if h.batch.Login.RESP3 {
		settings[1] = []byte("3")
	}
	for i := range c.Spec.Keys(c.Args) {
		keys = append(keys, c.Args[i])
	}
	head := [][]byte{[]byte("EVAL"), []byte(writeAndDelete.Source), []byte(strconv.Itoa(len(keys)))}
	c.Raw = wire.AppendJoined(nil, head, keys, settings, kinds, c.Args)
	return nil
}

// mustDelete is false for a command that Redis does not know, and so will refuse.
func mustDelete(spec *command.Spec, w guard.Write) bool {
	return spec.IsKnown() && !w.Rule.HoldsStrings() && !w.Rule.Shadows() && !spec.OnlyRemoves() && !w.Rule.Keys.RulesOut([]byte(w.Key))
}

// checkDeletable fails if c cannot run in the script. It is given the number of keys to delete, and the
// rule of one of them.
func (h *writeHandler) checkDeletable(c *Call, rule *guard.Rule, doomed int) error {
	var what string
	switch {
	case !rule.Keys.KnowsTypes():
		return failure.ErrDatabase
	case !h.batch.NeedsAuth && h.batch.Err == nil && h.batch.rights.wouldRefuse(c, rule):
		// Within the script, that would not abort a transaction.
		return cmp.Or(h.batch.rights.require(c.Spec, c.Args), error(wire.Error("NOPERM this user may not run this command")))
	case c.Spec.RunsScript:
		what = "script on"
	case c.Spec.Blocks, slices.Contains([]string{"mset", "msetnx", "copy", "move", "migrate", "hgetex"}, c.Spec.Name):
		what = strings.ToUpper(c.Spec.Name) + " on"
	case slices.Contains([]string{"rename", "renamenx", "lmove", "rpoplpush", "smove"}, c.Spec.Name) && doomed < countKeys(c):
		what = strings.ToUpper(c.Spec.Name) + " between other keys and"
	case len(c.Args) > maxScriptArgs:
		what = fmt.Sprint("write of over ", maxScriptArgs, " arguments on")
	case c.Queued && h.maySelect():
		what = "write after a SELECT within MULTI on"
	default:
		return checkFields(c, rule)
	}
	return fmt.Errorf("rule %s keeps only what it loads, and takes no %s its keys; send DEL", rule.Name(), what)
}

// maySelect reports whether the transaction so far may change the database.
func (h *writeHandler) maySelect() bool {
	tx := h.batch.Tx
	return (tx != nil && tx.selects) || slices.ContainsFunc(h.batch.Calls, func(c Call) bool { return c.Spec.Name == "select" })
}
