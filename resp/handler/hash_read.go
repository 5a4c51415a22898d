package handler

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"

	"levee/backend"
	"levee/wire"
)

// The usual reads of a hash are answered from the loaded row, which saves them two round trips:
// the fill, and the reread.

// readsFields reports whether c is such a read.
func readsFields(c *Call) bool {
	return !c.Queued && (c.Spec.Name == "hgetall" || c.Spec.Name == "hget" || c.Spec.Name == "hmget")
}

// fieldsReply returns what Redis answers c for a hash with the given value, which is nil for a missing key.
func fieldsReply(c *Call, value []byte, resp3 bool) (reply wire.Frame) {
	items := slices.Collect(backend.Items(value))
	if c.Spec.Name == "hgetall" {
		reply = wire.AppendMap(nil, len(items)/2, resp3)
		for _, item := range items {
			reply = redcon.AppendBulk(reply, item)
		}
		return reply
	}
	if c.Spec.Name == "hmget" {
		reply = redcon.AppendArray(nil, len(c.Args)-2)
	}
	for _, field := range c.Args[2:] {
		reply = appendField(reply, items, field, resp3)
	}
	return reply
}

func appendField(reply []byte, items [][]byte, field []byte, resp3 bool) []byte {
	for pair := range slices.Chunk(items, 2) {
		if bytes.Equal(pair[0], field) {
			return redcon.AppendBulk(reply, pair[1])
		}
	}
	return append(reply, wire.Null(resp3)...)
}
