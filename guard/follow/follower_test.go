package follow

import (
	"log/slog"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/backend"
	"levee/config"
	"levee/guard/budget"
	"levee/test/bubble"
	"levee/test/fake"
)

// A slowIndex takes a key only when the test does.
type slowIndex chan string

func (x slowIndex) Add(key string)      { x <- key }
func (slowIndex) MarkIncomplete()       {}
func (slowIndex) Distrust()             {}
func (slowIndex) SetInsertsLogged(bool) {}

type idleSweeper struct{}

func (idleSweeper) Request(string)             {}
func (idleSweeper) RequestInBackground(string) {}
func (idleSweeper) IsOwed() bool               { return false }

func TestFollowerHasNotCaughtUpUntilTheIndexHasTheRow(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		db, index := fake.NewDatabase(), make(slowIndex)
		shops := db.CreateTable("shop", fake.Schema{})
		counter := prometheus.NewCounter(prometheus.CounterOpts{Name: "count"})
		account := budget.New(4, 1000).Account(func(budget.Purpose) prometheus.Counter { return counter })
		f := New(t.Context(), Options{
			Source: fake.NewFeed(db), Elector: fake.NewStore().Instance(), Budget: account,
			MaxCatchUp: time.Second, CacheTimeout: time.Second, Log: slog.New(slog.DiscardHandler),
			Rules: []Rule{{
				Config: &config.Rule{Name: "shop", Table: "shop"}, Key: func(id backend.ID) string { return id[0] },
				Cache: fake.NewStore().Instance(), Index: index, Sweeper: idleSweeper{}, Invalidated: func([]string) {}, Invalidations: counter,
				Complete: prometheus.NewGauge(prometheus.GaugeOpts{Name: "complete"}),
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
