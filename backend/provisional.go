package backend

import (
	"context"
	"time"
)

// A Retractor deletes provisional fills. Such a fill expires by itself, unless a client moves its expiry:
//
//	A: deletes the key, and has yet to change the row
//	B: misses, and fills the old row for what is left of ProvisionalTime
//	C: reads it with GETEX, so that the old row would last a whole TTL
type Retractor interface {
	// ListProvisional tells every instance of the fills, in case this one dies.
	ListProvisional(ctx context.Context, db int, fills []ProvisionalFill) error

	// TakeEnded removes from the list, and returns, up to n keys whose provisional fill is due to be retracted,
	// whichever instance made it.
	TakeEnded(ctx context.Context, db, n int) ([]string, error)

	// Retract deletes the keys' provisional fills, even if their expiry was moved.
	// Unless early is set, it leaves those whose time is not up. It returns the fills
	// that remain, also with an error.
	Retract(ctx context.Context, db int, keys []string, early bool) (remaining []ProvisionalFill, err error)
}

// A ProvisionalFill has to be retracted once Left has passed.
type ProvisionalFill struct {
	Key  string
	Left time.Duration
}
