package index

import (
	"errors"
	"sync/atomic"
	"time"

	"levee/guard/failure"
	"levee/guard/miss"
)

// checkFailures counts the checks that the database has failed, or has left unanswered for minSilence.
// Only such a failure lets a cached absence be served unconfirmed. A wait for Levee's own budget does not
// count, since it shows nothing about the database:
//
//	A: reads a key, whose absence gets cached
//	B: inserts the row
//	C: reads the key; a flood has the budget, and its check never starts
type checkFailures struct {
	minSilence time.Duration
	count      atomic.Int64
}

// watch runs the statement of a check, and counts it if it fails or is slow.
func (t *checkFailures) watch(statement func() error) error {
	silence := time.AfterFunc(t.minSilence, func() { t.count.Add(1) })
	defer silence.Stop()
	err := statement()
	if err != nil && !errors.Is(err, failure.ErrOverloaded) {
		t.count.Add(1)
	}
	return err
}

// sinceNow returns a function that reports whether a check has failed since this call.
func (t *checkFailures) sinceNow() miss.TrustAbsence {
	before := t.count.Load()
	return func() bool { return t.count.Load() > before }
}
