package load

import (
	"sync/atomic"
	"time"

	"levee/guard/agenda"
)

const (
	// Each miss allows guessesPerMiss more guesses, and up to maxGuesses can be saved up.
	guessesPerMiss, maxGuesses = 2, 2048
	// A miss adds two to a rule's coldness, and a read takes one off. Once it reaches cold, most reads have missed.
	cold, maxColdness = 8, 256
)

// A Forecast guesses which of a rule's reads will miss. While most reads miss, it expects all to. Otherwise it
// expects a miss on a key that this instance has not seen, has deleted, or filled more than a TTL ago.
// A wrong guess costs Redis a needless lease, so each real miss pays for only a few guesses.
type Forecast struct {
	// cached has, for each key, until when Redis is thought to have it.
	cached            *agenda.Agenda
	ttl               time.Duration
	guesses, coldness atomic.Int64
}

// NewForecast returns a Forecast for a rule whose values last for ttl. Rules may share cached.
func NewForecast(cached *agenda.Agenda, ttl time.Duration) *Forecast {
	return &Forecast{cached: cached, ttl: ttl}
}

// ExpectsMiss reports whether a key that is about to be read from Redis is likely to be missing.
func (f *Forecast) ExpectsMiss(key []byte, now time.Time) bool {
	isCold := f.coldness.Load() > 0 && f.coldness.Add(-1) >= cold
	isKnown := f.cached.Pending(key, now)
	if !isKnown {
		f.cached.Set(key, f.ttl)
	}
	return (isCold || !isKnown) && f.guesses.Load() > 0
}

// NoteDeleted records that a key is about to be deleted, or has been.
func (f *Forecast) NoteDeleted(key string) { f.noteCached(key, 0) }

func (f *Forecast) noteCached(key string, ttl time.Duration) { f.cached.Set([]byte(key), ttl) }

func (f *Forecast) noteGuess() { f.guesses.Add(-1) }

func (f *Forecast) noteMisses(n int) {
	addUpTo(&f.guesses, n*guessesPerMiss, maxGuesses)
	addUpTo(&f.coldness, 2*n, maxColdness)
}

func addUpTo(count *atomic.Int64, n int, limit int64) {
	if count.Add(int64(n)) > limit {
		count.Store(limit)
	}
}
