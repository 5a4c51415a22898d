package value

import "encoding/json"

// Jackson names the class of a value that is no object by wrapping it in an array:
// ["java.math.BigDecimal",1.50]. Under WRAPPER_ARRAY typing it wraps objects in the same way.

// appendTypeHint appends all that comes before the value.
func appendTypeHint(dst []byte, hint string) []byte {
	return append(AppendString(append(dst, '['), []byte(hint)), ',')
}

// CutTypeHint returns a value's hint and what that wraps, or "" and the value itself.
func CutTypeHint(value []byte) (hint string, inner []byte) {
	var pair []json.RawMessage
	if json.Unmarshal(value, &pair) != nil || len(pair) != 2 || json.Unmarshal(pair[0], &hint) != nil || hint == "" {
		return "", value
	}
	return hint, pair[1]
}
