package wire

import (
	"bytes"
	"fmt"
	"iter"
	"slices"

	"github.com/tidwall/redcon"
)

// A Frame is one whole reply, as a ReplyScanner delimits it. Its methods read
// it in place, and return zero values for a frame of another type.
type Frame []byte

// IsError reports whether f is an error reply.
func (f Frame) IsError() bool { return len(f) > 0 && (f[0] == '-' || f[0] == '!') }

// IsNull reports whether f is a null of either protocol.
func (f Frame) IsNull() bool {
	return len(f) > 2 && (f[0] == '_' || (f[1] == '-' && (f[0] == '$' || f[0] == '*')))
}

// HasPrefix reports whether f's bytes start with prefix.
func (f Frame) HasPrefix(prefix string) bool {
	return len(f) >= len(prefix) && string(f[:len(prefix)]) == prefix
}

// Text returns the content of a string, error or number.
func (f Frame) Text() []byte {
	if len(f) < 3 || f.IsNull() || f.IsAggregate() {
		return nil
	}
	if f[0] == '$' || f[0] == '=' || f[0] == '!' {
		return f[bytes.IndexByte(f, '\n')+1 : len(f)-2]
	}
	return f[1 : len(f)-2]
}

// Int returns the value of an integer, or of a string that holds one.
func (f Frame) Int() int {
	n, _ := ParseInt(f.Text())
	return int(n)
}

// All yields the elements of an aggregate; for a map, keys and values in
// turn. They alias f.
func (f Frame) All() iter.Seq2[int, Frame] {
	return func(yield func(int, Frame) bool) {
		if !f.IsAggregate() {
			return
		}
		i := 0
		for element := range Frames(f[bytes.IndexByte(f, '\n')+1:]) {
			if !yield(i, element) {
				return
			}
			i++
		}
	}
}

// Frames yields the whole replies that buf holds.
func Frames(buf []byte) iter.Seq[Frame] {
	return func(yield func(Frame) bool) {
		for rest := buf; len(rest) > 0; {
			var scanner ReplyScanner
			size, done, _ := scanner.Scan(rest)
			if !done || !yield(rest[:size:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

// Elements returns what All yields.
func (f Frame) Elements() []Frame {
	var elements []Frame
	for _, element := range f.All() {
		elements = append(elements, element)
	}
	return elements
}

// WithElements returns a copy of the aggregate f that has other elements, as
// many as before.
func (f Frame) WithElements(elements []Frame) Frame {
	out := bytes.Clone(f[:bytes.IndexByte(f, '\n')+1])
	for _, element := range elements {
		out = append(out, element...)
	}
	return out
}

// Field returns the value under name in a map, or in the flat array that
// RESP2 has for one.
func (f Frame) Field(name string) Frame {
	found := false
	for i, element := range f.All() {
		if found {
			return element
		}
		found = i%2 == 0 && string(element.Text()) == name
	}
	return nil
}

// IsAggregate reports whether the frame has elements.
func (f Frame) IsAggregate() bool {
	return len(f) > 0 && (f[0] == '*' || f[0] == '%' || f[0] == '~' || f[0] == '>')
}

// AppendCommand appends a request with the given arguments.
func AppendCommand[T string | []byte](dst []byte, args ...T) []byte { return AppendJoined(dst, args) }

// AppendJoined appends one request with the arguments of all the groups. It measures them first, since append
// would leave five times their size as garbage.
func AppendJoined[T string | []byte](dst []byte, groups ...[]T) []byte {
	const framing = len("$1000\r\n\r\n")
	count, size := 0, framing
	for _, group := range groups {
		for _, arg := range group {
			count, size = count+1, size+framing+len(arg)
		}
	}
	dst = redcon.AppendArray(slices.Grow(dst, size), count)
	for _, group := range groups {
		for _, arg := range group {
			dst = redcon.AppendBulk(dst, []byte(arg))
		}
	}
	return dst
}

// AppendMap appends the header of a map of n pairs, which in RESP2 is a flat array.
func AppendMap(dst []byte, n int, resp3 bool) []byte {
	if resp3 {
		return fmt.Appendf(dst, "%%%d\r\n", n)
	}
	return redcon.AppendArray(dst, 2*n)
}

// OK is the plain reply of success.
const OK = "+OK\r\n"

// Null returns the reply for a missing string.
func Null(resp3 bool) Frame {
	if resp3 {
		return Frame("_\r\n")
	}
	return Frame("$-1\r\n")
}

// NullArray returns the reply for a missing array.
func NullArray(resp3 bool) Frame {
	if resp3 {
		return Null(resp3)
	}
	return Frame("*-1\r\n")
}
