package handler

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics are those of the commands that go to Redis.
type Metrics struct {
	Relayed   prometheus.Counter
	RoundTrip prometheus.Observer
}

// NewMetrics returns the Metrics, and registers them unless registry is nil.
func NewMetrics(registry prometheus.Registerer) Metrics {
	factory := promauto.With(registry)
	return Metrics{
		Relayed: factory.NewCounter(prometheus.CounterOpts{Name: "levee_relayed_commands_total", Help: "Clients' commands that were sent to Redis."}),
		RoundTrip: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "levee_relay_duration_seconds", Help: "How long Redis took to answer a sample of commands and pipelines that do not block.",
			Buckets: prometheus.ExponentialBuckets(0.0000625, 2, 17),
		}),
	}
}
