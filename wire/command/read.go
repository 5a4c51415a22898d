package command

import (
	"github.com/tidwall/redcon"

	"levee/wire"
)

// A Reading says how a command reads strings through. Its reply has one part for each key, which is null for a miss.
type Reading struct {
	// hasManyKeys is set if every argument is a key, and the reply an array.
	hasManyKeys bool
	// MayWrite is set if the command can change the key's expiry. Redis then asks for the right to write.
	MayWrite bool
}

// Readings has every command that reads through, by its name.
func Readings() map[string]*Reading {
	return map[string]*Reading{"get": {}, "getex": {MayWrite: true}, "mget": {hasManyKeys: true}}
}

// Keys returns the keys, of a request that has at least one argument.
func (r *Reading) Keys(args [][]byte) [][]byte {
	if r.hasManyKeys {
		return args[1:]
	}
	return args[1:2]
}

// IsValid reports whether Redis would take the other arguments.
func (r *Reading) IsValid(args [][]byte) bool {
	if r.HasEffect(args) {
		return (len(args) == 3 && Is(args[2], "PERSIST")) || (len(args) == 4 && IsExpiry(args[2], args[3]))
	}
	return r.hasManyKeys || len(args) == 2
}

// HasEffect reports whether the request also changes its key, and so has to be sent again after a fill.
func (r *Reading) HasEffect(args [][]byte) bool { return r.MayWrite && len(args) > 2 }

// Parts appends the parts of a reply, which must not be an error.
func (r *Reading) Parts(parts []wire.Frame, reply wire.Frame) []wire.Frame {
	if !r.hasManyKeys {
		return append(parts, reply)
	}
	for _, element := range reply.All() {
		parts = append(parts, element)
	}
	return parts
}

// AppendHeader appends what comes before the parts of the given number of keys.
func (r *Reading) AppendHeader(dst []byte, keys int) []byte {
	if r.hasManyKeys {
		return redcon.AppendArray(dst, keys)
	}
	return dst
}

// Join returns the reply that has the given parts.
func (r *Reading) Join(parts []wire.Frame) wire.Frame {
	if !r.hasManyKeys {
		return parts[0]
	}
	return wire.Frame(r.AppendHeader(nil, len(parts))).WithElements(parts)
}
