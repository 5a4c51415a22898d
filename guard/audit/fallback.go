package audit

import (
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"levee/guard/agenda"
	"levee/guard/failure"
)

const (
	// A SET this soon after an absence seems to be the client's answer to it.
	fallbackTime = time.Second
	// fallbacksPerWarning such SETs earn a warning.
	fallbacksPerWarning = 20
)

// A FallbackWatcher notices an application that takes nil to mean "ask MySQL". Every
// bogus ID then still reaches the database, by the application's own hand.
type FallbackWatcher struct {
	log          *slog.Logger
	absentLately *agenda.Agenda
	fallbacks    atomic.Int64
	warnings     rate.Sometimes
}

// NewFallbackWatcher returns a FallbackWatcher, which needs no goroutine.
func NewFallbackWatcher(log *slog.Logger) *FallbackWatcher {
	return &FallbackWatcher{log: log, absentLately: agenda.New(agenda.Small), warnings: rate.Sometimes{Interval: failure.AdviceInterval}}
}

// NoteAbsent records that a client was given nil for key.
func (w *FallbackWatcher) NoteAbsent(key string) { w.absentLately.Set([]byte(key), fallbackTime) }

// NoteSet records that a client gives key a value.
func (w *FallbackWatcher) NoteSet(key string, now time.Time) {
	if !w.absentLately.Pending([]byte(key), now) {
		return
	}
	fallbacks := w.fallbacks.Add(1)
	if fallbacks%fallbacksPerWarning == 0 {
		w.warnings.Do(func() {
			w.log.Warn("clients keep setting keys that were just reported absent, so they may be asking MySQL themselves",
				"fix", `set absent.reply to the value that the application caches for a missing row, such as ""`)
		})
	}
}
