package guard

import (
	"time"

	"levee/guard/local"
	"levee/guard/miss"
)

// Every guarded read that finds its key passes through this file. Nothing here blocks,
// and only the few hits that a worker picks for a closer look allocate.

// A Reader is the user and command of a read, which Redis's ACLs check together with its key.
type Reader = local.Reader

// Hit records that Redis gave reader a value for one of the rule's keys. value is nil unless the key holds a string. One
// reading of the clock may serve as now for a whole batch.
func (r *Rule) Hit(key, value []byte, reader Reader, now time.Time) {
	if r.env.Local != nil {
		r.env.Local.NoteHit(key, value, reader, now)
	}
	if !r.config.FilledByClient() {
		r.auditor.NoteHit(key, value, now)
	}
	r.noteServed(key, miss.Hit, now)
}

// WatchedHit records a hit under WATCH. A refresh would abort the transaction.
func (r *Rule) WatchedHit() { r.env.Metrics.Reads[miss.Hit].Inc() }

// LocalHit records that a value from KeySpace.Local was served.
func (r *Rule) LocalHit(key []byte, now time.Time) { r.noteServed(key, miss.Local, now) }

func (r *Rule) noteServed(key []byte, outcome miss.Outcome, now time.Time) {
	r.env.Metrics.Reads[outcome].Inc()
	r.hot.NoteRead(key)
	if r.Loader != nil && r.Loader.refresher != nil {
		r.Loader.refresher.NoteHit(key, now)
	}
}
