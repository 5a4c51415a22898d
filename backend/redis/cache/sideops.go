package cache

import (
	"strconv"
	"sync"

	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/wire"
)

// noteDelete goes with its source, so that a void never needs a second try.
var noteDelete = wire.NewScript(lua, "note_delete")

// A sideCommand appends a command that takes n keys, which are spelt in keys.
type sideCommand func(dst []byte, n int, keys []byte) []byte

func appendDelete(dst []byte, n int, keys []byte) []byte {
	return append(redcon.AppendBulkString(redcon.AppendArray(dst, 1+n), "DEL"), keys...)
}

func appendNoteDelete(dst []byte, n int, keys []byte) []byte {
	dst = redcon.AppendBulkString(redcon.AppendArray(dst, 4+n), "EVAL")
	dst = redcon.AppendBulkString(redcon.AppendBulkString(dst, noteDelete.Source), strconv.Itoa(n))
	return redcon.AppendBulkString(append(dst, keys...), spellDuration(backend.ProvisionalTime))
}

// A sideOp is a command on the side keys of the items from first to last, by their places in a call.
type sideOp struct {
	route.Op
	first, last int
}

// sideOps spells one command for many side keys, in as many parts as it takes. Every guarded
// write needs some, so they are pooled.
type sideOps struct {
	command sideCommand
	maxKeys int
	ops     []sideOp
	// spelt has the commands of ops, one after another.
	spelt []byte
	// next is the part that is being gathered. It has n keys so far.
	next sideOp
	n    int
	keys []byte
}

var spareSideOps = sync.Pool{New: func() any { return new(sideOps) }}

func newSideOps(command sideCommand, maxKeys int) *sideOps {
	s := spareSideOps.Get().(*sideOps)
	s.command, s.maxKeys = command, maxKeys
	return s
}

// recycle may follow Server.Run at once, which copies the commands.
func (s *sideOps) recycle() {
	clear(s.ops)
	*s = sideOps{ops: s.ops[:0], spelt: s.spelt[:0], keys: s.keys[:0]}
	spareSideOps.Put(s)
}

// add takes a side key of the guarded key at a place.
func (s *sideOps) add(kind sideKind, key string, place int) {
	where := slot.Of(key)
	if s.n == 0 {
		s.next = sideOp{Op: route.Op{Slot: where}, first: place}
	}
	s.next.last, s.n, s.keys = place, s.n+1, kind.appendBulk(s.keys, where, key)
	if s.n == s.maxKeys {
		s.endPart()
	}
}

func (s *sideOps) endPart() {
	if s.n == 0 {
		return
	}
	start := len(s.spelt)
	s.spelt = s.command(s.spelt, s.n, s.keys)
	s.next.Command = s.spelt[start:]
	s.ops, s.n, s.keys = append(s.ops, s.next), 0, s.keys[:0]
}

// seal returns the commands. No more keys can be added.
func (s *sideOps) seal() []*route.Op {
	s.endPart()
	ops := make([]*route.Op, len(s.ops))
	for i := range s.ops {
		ops[i] = &s.ops[i].Op
	}
	return ops
}
