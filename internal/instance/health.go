package instance

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"levee/backend"
	"levee/backend/panics"
	"levee/config"
	"levee/internal/admin"
)

func (in *Instance) newRegistry(version string) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(registry)
	factory.NewGauge(prometheus.GaugeOpts{Name: "levee_build_info", Help: "1, with the version.", ConstLabels: prometheus.Labels{"version": version}}).Set(1)
	factory.NewCounterFunc(prometheus.CounterOpts{Name: "levee_panics_total", Help: "Bugs that each cost one piece of work."},
		func() float64 { return float64(panics.Count()) })
	in.failedReloads = factory.NewCounter(prometheus.CounterOpts{Name: "levee_reload_failures_total", Help: "Reloads that left the rules as they were."})
	factory.NewGaugeFunc(prometheus.GaugeOpts{Name: "levee_redis_up", Help: "0 while Redis, or any primary of a cluster, cannot be used."}, func() float64 {
		if in.monitor.Condition().IsTrouble() {
			return 0
		}
		return 1
	})
	return registry
}

// whyNotReady returns "" if the instance should be sent clients.
func (in *Instance) whyNotReady() string {
	select {
	case <-in.stopping:
		return "stopping"
	default:
	}
	if !in.gate.Open() || in.guard.HasMistake() {
		return "a server is unfit; see the log"
	}
	select {
	case <-in.guard.Ready():
		return ""
	default:
		return "starting"
	}
}

// conditions returns the state of every server, and any problem with a rule or a reload.
func (in *Instance) conditions() (all []admin.Condition) {
	add := func(start string, c backend.Condition) {
		all = append(all, admin.Condition{Condition: c, Sentence: start + " " + c.State})
	}
	add("Redis is", in.monitor.Condition())
	byName := map[string]config.Database{}
	for _, settings := range in.started.AllDatabases() {
		byName[settings.Name] = settings
	}
	for _, d := range in.guard.Databases() {
		add(strings.TrimSpace(string(byName[d.Name].Kind)+" "+d.Name)+" is", d.Server)
		add(strings.TrimSpace(byName[d.Name].LogTitle()+" "+d.Name)+" is", d.Log)
	}
	for _, rule := range in.guard.Rules() {
		for _, trouble := range rule.Troubles() {
			add("Rule "+rule.Name(), trouble)
		}
	}
	if failure := in.reloadFailure.Load(); failure != nil {
		add("The last reload", backend.Condition{
			Level: backend.Degraded, State: "has failed", Why: "The earlier rules are still in force. The log has the mistake.", Cause: *failure,
		})
	}
	return all
}
