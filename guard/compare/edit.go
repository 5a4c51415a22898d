package compare

import (
	"bytes"
	"encoding/json"

	"levee/backend"
)

// IsNumber reports whether a value is one that INCRBY or INCRBYFLOAT could have left.
func IsNumber(value []byte) bool {
	return len(value) > 0 && (value[0] == '-' || '0' <= value[0] && value[0] <= '9') && json.Valid(value)
}

// Derived reports whether after looks like before, incremented or appended to.
func Derived(before, after []byte) bool {
	return !bytes.Equal(before, after) && (IsNumber(before) && IsNumber(after) || len(before) > 0 && bytes.HasPrefix(after, before))
}

// KeptExpiry reports whether a key expires when it did before. Replacing a value gives
// it a new expiry, unless it has none.
func KeptExpiry(before, after backend.Snapshot) bool {
	return after.Expires > 0 && after.Expires == before.Expires
}

// Moved reports whether a value has changed, and looks edited rather than replaced.
func Moved(before, after backend.Snapshot) bool {
	changed := before.Value != nil && after.Value != nil && !bytes.Equal(before.Value, after.Value)
	return changed && (KeptExpiry(before, after) || Derived(before.Value, after.Value))
}
