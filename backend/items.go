package backend

import (
	"bytes"
	"iter"
	"strconv"
)

// The value of a hash or a collection is the arguments of the command that builds it, each
// after its length and a colon: a hash's fields and values, a sorted set's scores and
// members, or else the elements. content.lua reads and writes the same.

// AppendItem appends one argument to such a value.
func AppendItem(value, item []byte) []byte {
	return append(append(strconv.AppendInt(value, int64(len(item)), 10), ':'), item...)
}

// Items yields the arguments in such a value.
func Items(value []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(value) > 0 {
			digits, rest, _ := bytes.Cut(value, []byte(":"))
			n, err := strconv.Atoi(string(digits))
			if err != nil || n < 0 || n > len(rest) || !yield(rest[:n]) {
				return
			}
			value = rest[n:]
		}
	}
}
