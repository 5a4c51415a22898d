package guard

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A SET this soon after an absence seems to be the client's answer to it.
	echoTime = time.Second
	// echoesPerHint such SETs earn a hint, at most once in hintInterval.
	echoesPerHint, hintInterval = 20, time.Hour
)

// echoes notices an application that takes nil to mean "ask MySQL". Every bogus
// ID then still reaches the database, by the application's own hand.
type echoes struct {
	absent *agenda
	count  atomic.Int64
	hints  rate.Sometimes
}

func newEchoes() *echoes {
	return &echoes{absent: newAgenda(smallAgenda), hints: rate.Sometimes{Interval: hintInterval}}
}

func (r *Rule) noteSet(key string) {
	if e := r.echoes; e.absent.pending([]byte(key)) && e.count.Add(1)%echoesPerHint == 0 {
		e.hints.Do(func() {
			r.log.Warn("clients keep setting keys that were just reported absent, so they may be asking MySQL themselves",
				"fix", `set absent.reply to the value that the application caches for a missing row, such as ""`)
		})
	}
}
