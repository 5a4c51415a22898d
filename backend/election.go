package backend

import (
	"context"
	"time"
)

// An Elector gives a job to one instance at a time. The instance that has it keeps
// it by claiming it again before ttl has passed.
type Elector interface {
	// TakeTurn claims or keeps a job for ttl, unless another instance has it.
	TakeTurn(ctx context.Context, db int, job string, ttl time.Duration) (bool, error)

	// Lead does the same for the job of invalidating a rule's keys, and a ttl of zero
	// gives that up. The leader's progress, unless it is empty, replaces the saved
	// one if that is still known. Lead returns the progress that is saved afterwards.
	Lead(ctx context.Context, db int, rule string, ttl time.Duration, known, progress string) (leads bool, saved string, err error)
}
