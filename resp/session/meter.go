package session

import (
	"time"

	"levee/backend/redis/route"
	"levee/resp/handler"
)

// timeEvery keeps the clock out of most batches' way.
const timeEvery = 8

// A meter counts one client's relayed commands, and times its first batch and every eighth.
type meter struct {
	batches int
	// sentAt is zero unless the batch under way is timed.
	sentAt time.Time
}

func (m *meter) sent(metrics *handler.Metrics, r *route.Request) {
	relayed := 0
	for _, c := range r.Commands {
		if c.Raw != nil {
			relayed++
		}
	}
	metrics.Relayed.Add(float64(relayed))
	if m.batches%timeEvery == 0 && !r.Exchange.MayTakeLong {
		m.sentAt = time.Now()
	}
	m.batches++
}

func (m *meter) answered(metrics *handler.Metrics, err error) {
	if !m.sentAt.IsZero() && err == nil {
		metrics.RoundTrip.Observe(time.Since(m.sentAt).Seconds())
	}
	m.sentAt = time.Time{}
}
