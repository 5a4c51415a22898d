package index

import (
	"errors"
	"sync/atomic"
	"time"

	"levee/guard/failure"
	"levee/guard/miss"
)

// trouble counts the checks that the database has failed, or has long been silent on.
// Only those let a cached absence stand unconfirmed. A wait for Levee's own budget shows
// nothing about the database:
//
//	A: reads a key, whose absence gets cached
//	B: inserts the row
//	C: reads the key; a flood has the budget, and its check never starts
type trouble struct {
	minSilence time.Duration
	count      atomic.Int64
}

// watch sends the statement of a check.
func (t *trouble) watch(statement func() error) error {
	silence := time.AfterFunc(t.minSilence, func() { t.count.Add(1) })
	defer silence.Stop()
	err := statement()
	if err != nil && !errors.Is(err, failure.ErrOverloaded) {
		t.count.Add(1)
	}
	return err
}

// fromNowOn returns a function that reports whether there has been trouble since this call.
func (t *trouble) fromNowOn() miss.TrustAbsence {
	before := t.count.Load()
	return func() bool { return t.count.Load() > before }
}
