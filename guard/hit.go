package guard

import (
	"time"

	"levee/guard/local"
)

// Every guarded read that finds its key passes through this file. Nothing here blocks,
// and only the few hits that a worker picks for a closer look allocate.

// A Reader is what Redis's ACLs judge a read by, beside its key.
type Reader = local.Reader

// Hit records that Redis gave reader a value for one of the rule's keys. It is nil
// unless it is a string. One reading of the clock may serve as now for a whole batch.
func (r *Rule) Hit(key, value []byte, reader Reader, now time.Time) {
	if r.local != nil {
		r.local.NoteHit(key, value, reader, now)
	}
	r.auditor.NoteHit(key, value, now)
	r.noteServed(key, Hit, now)
}

// WatchedHit records a hit under WATCH. A refresh would abort the transaction.
func (r *Rule) WatchedHit() { r.metrics.reads[Hit].Inc() }

// HasLocal reports whether the rule keeps values in this process.
func (r *Rule) HasLocal() bool { return r.local != nil }

// Local returns this process's copy of key's value, if Redis lately let reader have
// that value, and otherwise nil. hasLapsed is set if only that is too long ago. The caller must
// not change the value, and calls LocalHit if it serves it.
func (r *Rule) Local(key []byte, reader *Reader, now time.Time) (value []byte, hasLapsed bool) {
	return r.local.Get(key, reader, now)
}

// LocalHit records that a value from Local was served.
func (r *Rule) LocalHit(key []byte, now time.Time) { r.noteServed(key, Local, now) }

func (r *Rule) noteServed(key []byte, outcome Outcome, now time.Time) {
	r.metrics.reads[outcome].Inc()
	r.hot.NoteRead(key)
	if r.refresher != nil {
		r.refresher.NoteHit(key, now)
	}
}
