package compare

import (
	"bytes"
	"encoding/json"
)

// IsNumber reports whether a value is one that INCRBY or INCRBYFLOAT could have left.
func IsNumber(value []byte) bool {
	return len(value) > 0 && (value[0] == '-' || '0' <= value[0] && value[0] <= '9') && json.Valid(value)
}

// Derived reports whether after looks made from before: counted on, or appended to.
func Derived(before, after []byte) bool {
	return !bytes.Equal(before, after) && (IsNumber(before) && IsNumber(after) || len(before) > 0 && bytes.HasPrefix(after, before))
}
