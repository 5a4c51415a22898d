package backend

import (
	"context"

	"levee/config"
)

// A Rereader runs a client's reads of hashes and collections again. Redis answers alike for a missing key and an empty
// match, so the first reply does not show a miss, and only Redis can compute the reply from a loaded value.
type Rereader interface {
	// Reread runs each command in one round trip, and sets its results. The caller has made
	// sure that the client may run it.
	Reread(ctx context.Context, reads []*CollectionReread)
}

// A CollectionReread is a client's read of hashes or collections, which Redis is to run again.
type CollectionReread struct {
	DB    int
	RESP3 bool
	Args  [][]byte
	// Keys are those of the arguments that a rule guards.
	Keys []RereadKey

	// Reply is set unless Err is. It counts only if no key is Missing.
	Reply []byte
	Err   error
}

// NoKey is the expiry of a key that is not there.
const NoKey = -2

// A RereadKey is one guarded key of a CollectionReread: the value that the command is to see there, and whether the key existed.
type RereadKey struct {
	// Place is the key's index among the arguments. Name is the key that Redis may have.
	Place int
	Name  string
	// If IsGiven is set, the command runs on a scratch copy of Value, which is of the given Type, or on a missing key if
	// Value is nil.
	IsGiven bool
	Type    config.Type
	Value   []byte

	// Missing is set if the key, or its copy, was not there throughout the command. Expires
	// tells one fill from the next. It is NoKey if the key was there neither before nor
	// after, and 0 if it has changed in between.
	Missing bool
	Expires int
}
