package handler

import (
	"fmt"
	"slices"

	"github.com/tidwall/redcon"

	"levee/guard"
	"levee/wire"
)

// maxCopiedValues bounds the bytes of loaded values that are copied into a reply.
const maxCopiedValues = 16 << 10

// A partialReply is a reply with misses in it. places has the indexes of the misses among its parts.
type partialReply struct {
	call   *Call
	parts  []wire.Frame
	places []int
}

// patch puts the answers in place of the misses. One failure fails the whole
// call, because clients take any part of a reply for a value.
func (g *partialReply) patch(answers []guard.Answer) {
	c, size := g.call, 0
	answers = answers[:len(g.places)]
	for _, a := range answers {
		if a.Err != nil {
			c.Reply = ErrorReply(a.Err)
			return
		}
		size += len(a.Value)
	}
	if size > maxCopiedValues && !c.Queued {
		c.Pieces = g.pieces(answers)
		return
	}
	for i, a := range answers {
		if a.Found {
			g.parts[g.places[i]] = redcon.AppendBulk(nil, a.Value)
		}
	}
	c.Reply = c.Spec.Read.Join(g.parts)
}

func (g *partialReply) pieces(answers []guard.Answer) [][]byte {
	pieces := [][]byte{g.call.Spec.Read.AppendHeader(nil, len(g.parts))}
	for place, part := range g.parts {
		if i, isMiss := slices.BinarySearch(g.places, place); isMiss && answers[i].Found {
			value := answers[i].Value
			pieces = append(pieces, fmt.Appendf(nil, "$%d\r\n", len(value)), value, []byte("\r\n"))
		} else {
			pieces = append(pieces, part)
		}
	}
	return pieces
}
