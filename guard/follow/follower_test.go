package follow

import (
	"log/slog"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/config"
	"levee/guard/budget"
	"levee/guard/sweep"
	"levee/guard/table"
	"levee/guard/tags"
	"levee/guard/worker"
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
		account := budget.New(config.Database{MaxConns: 4, MaxQPS: 1000}).Account(func(budget.Purpose) prometheus.Counter { return counter })
		heartbeat := sweep.NewHeartbeat(0, fake.NewStore().Instance(), time.Second)
		key, _ := config.ParsePattern("shop:{id}")
		rule := &config.Rule{Name: "shop", Table: "shop", Key: key}
		env := &worker.Env{
			Rule: rule, Table: table.New(table.Options{Rule: rule}), Cache: fake.NewStore().Instance(),
			Metrics: worker.Metrics{Invalidations: counter},
			Deleted: func([]string) {}, Report: func(string, error) {},
		}
		parents := tags.NewParents(env)
		f := New(t.Context(), Options{
			Source: fake.NewFeed(db), Budget: account,
			Database: config.Database{Timeout: 2 * time.Second}, Log: slog.New(slog.DiscardHandler),
			Rules: []Member{{Env: env, Index: index, Parents: parents, Sweeper: sweep.New(env, tags.New(env), parents, heartbeat, nil)}},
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
