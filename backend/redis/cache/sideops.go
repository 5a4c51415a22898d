package cache

import (
	"sync"

	"github.com/tidwall/redcon"

	"levee/backend/redis/route"
	"levee/backend/redis/slot"
)

// An item is a guarded key, and its place among those of one call.
type item struct {
	place, slot int
	key         string
}

func itemOf(place int, key string) item { return item{place, slot.Of(key), key} }

// A sideOp is a command on the side keys of the items from first to last.
type sideOp struct {
	route.Op
	first, last int
}

// sideOps gathers native commands on side keys, in buffers that serve again.
type sideOps struct {
	ops           []sideOp
	buf           []byte
	keysPerDelete int
	// The next DEL has so many keys, which are spelt in deleted.
	next    sideOp
	keys    int
	deleted []byte
}

var spareSideOps = sync.Pool{New: func() any { return new(sideOps) }}

func newSideOps(keysPerDelete int) *sideOps {
	s := spareSideOps.Get().(*sideOps)
	s.keysPerDelete = keysPerDelete
	return s
}

// keysPerDelete is 1 in a cluster, where only a command with one key works while its slot moves.
func (c *Cache) keysPerDelete() int {
	if c.isSharded() {
		return 1
	}
	return 2 * keysPerCall
}

// recycle may follow Server.Run at once, which copies the commands.
func (s *sideOps) recycle() {
	clear(s.ops)
	*s = sideOps{ops: s.ops[:0], buf: s.buf[:0], deleted: s.deleted[:0]}
	spareSideOps.Put(s)
}

// set makes an empty side key, which lasts for ms.
func (s *sideOps) set(it item, kind sideKind, ms string) {
	start := len(s.buf)
	s.buf = kind.appendBulk(append(s.buf, "*5\r\n$3\r\nSET\r\n"...), it.slot, it.key)
	s.buf = redcon.AppendBulkString(append(s.buf, "$0\r\n\r\n$2\r\nPX\r\n"...), ms)
	s.ops = append(s.ops, sideOp{route.Op{Command: s.buf[start:], Slot: it.slot}, it.place, it.place})
}

func (s *sideOps) delete(it item, kind sideKind) {
	if s.keys == 0 {
		s.next = sideOp{Op: route.Op{Slot: it.slot}, first: it.place}
	}
	s.next.last, s.keys, s.deleted = it.place, s.keys+1, kind.appendBulk(s.deleted, it.slot, it.key)
	if s.keys == s.keysPerDelete {
		s.endDelete()
	}
}

func (s *sideOps) endDelete() {
	if s.keys == 0 {
		return
	}
	start := len(s.buf)
	s.buf = append(redcon.AppendBulkString(redcon.AppendArray(s.buf, 1+s.keys), "DEL"), s.deleted...)
	s.next.Command = s.buf[start:]
	s.ops, s.keys, s.deleted = append(s.ops, s.next), 0, s.deleted[:0]
}

// seal returns the commands. No more can be added.
func (s *sideOps) seal() []*route.Op {
	s.endDelete()
	ops := make([]*route.Op, len(s.ops))
	for i := range s.ops {
		ops[i] = &s.ops[i].Op
	}
	return ops
}
