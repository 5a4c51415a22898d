package command

import (
	"bytes"
	"fmt"

	"github.com/tidwall/redcon"

	"levee/wire"
)

// A Reading says how one command reads through: which keys it reads, what in its
// reply is a miss, and how a value takes that place. A reply has one part for each
// key. The methods do not allocate unless they build a reply.
type Reading interface {
	// Keys returns the keys, of a request that has at least one argument.
	Keys(args [][]byte) [][]byte
	// IsValid reports whether Redis would take the other arguments.
	IsValid(args [][]byte) bool
	// MayWrite reports whether Redis asks for the right to write the keys too.
	MayWrite() bool
	// HasEffect reports whether the request also changes its key, and so has to
	// be sent again after a fill.
	HasEffect(args [][]byte) bool

	// Parts appends the parts of a reply, which must not be an error.
	Parts(parts []wire.Frame, reply wire.Frame) []wire.Frame
	// IsMiss reports whether a part shows that Redis does not have the key.
	IsMiss(part wire.Frame) bool
	// Miss returns such a part, and AppendHit appends the part for a value.
	Miss(resp3 bool) wire.Frame
	AppendHit(dst, value []byte) []byte
	// HitPieces is AppendHit without a copy of the value.
	HitPieces(value []byte) [][]byte
	// AppendHeader appends what comes before the parts of the given number of keys.
	AppendHeader(dst []byte, keys int) []byte
}

// Readings has every command that reads through, by its name.
func Readings() map[string]Reading {
	return map[string]Reading{"get": get{}, "getex": getex{}, "mget": mget{}}
}

// Join returns the reply that has the given parts.
func Join(r Reading, parts []wire.Frame) wire.Frame {
	header := r.AppendHeader(nil, len(parts))
	if header == nil && len(parts) == 1 {
		return parts[0]
	}
	joined := bytes.NewBuffer(header)
	for _, part := range parts {
		joined.Write(part)
	}
	return joined.Bytes()
}

// stringRead is what the reads of strings have in common.
type stringRead struct{}

func (stringRead) MayWrite() bool                     { return false }
func (stringRead) HasEffect([][]byte) bool            { return false }
func (stringRead) IsMiss(part wire.Frame) bool        { return part.IsNull() }
func (stringRead) Miss(resp3 bool) wire.Frame         { return wire.Null(resp3) }
func (stringRead) AppendHit(dst, value []byte) []byte { return redcon.AppendBulk(dst, value) }

func (stringRead) HitPieces(value []byte) [][]byte {
	return [][]byte{fmt.Appendf(nil, "$%d\r\n", len(value)), value, []byte("\r\n")}
}

type get struct{ stringRead }

func (get) Keys(args [][]byte) [][]byte                             { return args[1:2] }
func (get) IsValid(args [][]byte) bool                              { return len(args) == 2 }
func (get) Parts(parts []wire.Frame, reply wire.Frame) []wire.Frame { return append(parts, reply) }
func (get) AppendHeader(dst []byte, _ int) []byte                   { return dst }

type getex struct{ get }

func (getex) IsValid(args [][]byte) bool {
	return len(args) == 2 || (len(args) == 3 && Is(args[2], "PERSIST")) || (len(args) == 4 && IsExpiry(args[2], args[3]))
}

func (getex) MayWrite() bool               { return true }
func (getex) HasEffect(args [][]byte) bool { return len(args) > 2 }

type mget struct{ stringRead }

func (mget) Keys(args [][]byte) [][]byte              { return args[1:] }
func (mget) IsValid([][]byte) bool                    { return true }
func (mget) AppendHeader(dst []byte, keys int) []byte { return redcon.AppendArray(dst, keys) }

func (mget) Parts(parts []wire.Frame, reply wire.Frame) []wire.Frame {
	for _, element := range reply.All() {
		parts = append(parts, element)
	}
	return parts
}
