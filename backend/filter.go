package backend

import (
	"context"

	"levee/bloomidx/bf"
)

// A FilterTester reads the Bloom filters that clients fill with BF.ADD.
type FilterTester interface {
	// TestFilter tests items against the filter under key, and creates it if it is missing.
	TestFilter(ctx context.Context, db int, key string, o bf.Options, items [][]byte) (SharedFilterResult, error)
}

// A SharedFilterResult is what a shared filter says of some items.
type SharedFilterResult struct {
	// Identity changes whenever the filter may have lost items.
	Identity string
	// Count is the number of items in the filter.
	Count int
	Has   []bool
}
