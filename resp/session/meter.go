package session

import (
	"time"

	"levee/backend/redis/route"
	"levee/resp/handler"
)

// Only one batch in timeEvery is timed, so that most need not read the clock.
const timeEvery = 8

// A meter counts one client's relayed commands, and times its first batch and every eighth.
type meter struct{ batches int }

// sent returns the time, or zero if the batch is not timed.
func (m *meter) sent(metrics *handler.Metrics, r *route.Request) (at time.Time) {
	relayed := 0
	for _, c := range r.Commands {
		if c.Raw != nil {
			relayed++
		}
	}
	metrics.Relayed.Add(float64(relayed))
	if m.batches%timeEvery == 0 && !r.Exchange.MayTakeLong {
		at = time.Now()
	}
	m.batches++
	return at
}

func (*meter) answered(metrics *handler.Metrics, sentAt time.Time) {
	if !sentAt.IsZero() {
		metrics.RoundTrip.Observe(time.Since(sentAt).Seconds())
	}
}
