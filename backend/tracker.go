package backend

import "time"

// A Tracker fetches values for a Mirror, and reports their next change to it.
type Tracker interface {
	// Fetch reads key in the background, and gives ticket back with the result.
	Fetch(key string, ticket uint64)
	// Close ends the tracking.
	Close()
}

// A Mirror holds copies of values that a Tracker fetched. The Tracker calls
// its methods in the order in which Redis did things. They must not block.
type Mirror interface {
	// Fetched ends a Fetch. value is nil if there is nothing to keep, and is valid
	// only during the call.
	Fetched(key string, ticket uint64, value []byte, expires time.Time)
	Invalidate(key string)
	InvalidateAll()
}
