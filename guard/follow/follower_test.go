package follow

import (
	"log/slog"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/sweep"
	"levee/test/bubble"
	"levee/test/fake"
)

// A slowIndex takes a key only when the test does.
type slowIndex chan string

func (x slowIndex) Add(key string)      { x <- key }
func (slowIndex) MarkIncomplete()       {}
func (slowIndex) Distrust()             {}
func (slowIndex) SetInsertsLogged(bool) {}

func TestFollowerHasNotCaughtUpUntilTheIndexHasTheRow(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		db, index := fake.NewDatabase(), make(slowIndex)
		shops := db.CreateTable("shop", fake.Schema{})
		counter := prometheus.NewCounter(prometheus.CounterOpts{Name: "count"})
		account := budget.New(4, 1000).Account(func(budget.Purpose) prometheus.Counter { return counter })
		gauge, heartbeat := prometheus.NewGauge(prometheus.GaugeOpts{Name: "gauge"}), sweep.NewHeartbeat(0, fake.NewStore().Instance(), time.Second)
		sweeper := sweep.New(sweep.Options{Heartbeat: heartbeat, Metrics: sweep.Metrics{Owed: gauge}})
		f := New(t.Context(), Options{
			Source: fake.NewFeed(db), Budget: account,
			MaxCatchUp: time.Second, CacheTimeout: time.Second, Log: slog.New(slog.DiscardHandler),
			Rules: []Rule{{
				Config: &config.Rule{Name: "shop", Table: "shop"}, Key: func(id backend.ID) string { return id[0] },
				Cache: fake.NewStore().Instance(), Index: index, Sweeper: sweeper, Invalidated: func([]string) {}, Invalidations: counter,
				Complete: gauge,
				Report:   func(string, error) {},
			}},
		})
		if err := f.Open(); err != nil {
			t.Fatal(err)
		}
		f.Start()
		defer f.Close()
		ticket, err := account.Admit(t.Context(), budget.ForCheck)
		if err != nil {
			t.Fatal(err)
		}

		shops.Put("new", "1")
		if f.CatchUp(t.Context(), ticket) {
			t.Error("it has caught up before the index has the row")
		}
		<-index
		if !f.CatchUp(t.Context(), ticket) {
			t.Error("it has not caught up afterwards")
		}
	})
}
