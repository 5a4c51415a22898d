package admin

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"levee/config"
	"levee/guard"
)

// A status is one moment's figures. The page keeps the history and works out the rates.
type status struct {
	UnixMilli int64        `json:"time"`
	Ready     bool         `json:"ready"`
	Instance  *figures     `json:"instance"`
	Rules     []ruleStatus `json:"rules"`
}

type ruleStatus struct {
	*figures

	Name  string   `json:"name"`
	Key   string   `json:"key"`
	Mode  string   `json:"mode"`
	Write string   `json:"write"`
	Hot   []hotKey `json:"hot"`
}

type hotKey struct {
	Key   string `json:"key"`
	Reads int    `json:"reads"`
}

// figures holds the metrics of one rule, or of none, named without "levee_".
type figures struct {
	Gauges map[string]float64 `json:"gauges"`
	// Counters are split by their one label other than the rule, such as outcome.
	Counters   map[string]map[string]float64 `json:"counters"`
	Histograms map[string]histogram          `json:"histograms"`
}

// A histogram has a cumulative count for each bound, and then the total.
type histogram struct {
	Bounds []float64 `json:"bounds"`
	Counts []uint64  `json:"counts"`
}

// figuresByRule keeps the instance's own figures under "".
type figuresByRule map[string]*figures

func (all figuresByRule) of(rule string) *figures {
	if all[rule] == nil {
		all[rule] = &figures{map[string]float64{}, map[string]map[string]float64{}, map[string]histogram{}}
	}
	return all[rule]
}

func statusHandler(metrics prometheus.Gatherer, g *guard.Guard, ready func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		all, err := gather(metrics)
		if err != nil {
			http.Error(w, "gather metrics: "+err.Error(), http.StatusInternalServerError)
			return
		}
		s := status{UnixMilli: time.Now().UnixMilli(), Ready: ready(), Instance: all.of(""), Rules: []ruleStatus{}}
		for _, rule := range g.Rules() {
			s.Rules = append(s.Rules, describe(rule.Config(), all.of(rule.Name()), rule.HotKeys()))
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(s)
	}
}

func describe(rule *config.Rule, f *figures, hot []guard.HotKey) ruleStatus {
	s := ruleStatus{figures: f, Name: rule.Name, Key: rule.Key.String(), Mode: string(rule.Mode), Write: string(rule.Write), Hot: []hotKey{}}
	for _, h := range hot {
		s.Hot = append(s.Hot, hotKey{printable(h.Key), h.Reads})
	}
	return s
}

// printable escapes what JSON would lose and a page would hide or obey: bytes
// that are not UTF-8, control characters and changes of writing direction.
func printable(key string) string {
	quoted := strconv.Quote(key)
	return quoted[1 : len(quoted)-1]
}

func gather(metrics prometheus.Gatherer) (figuresByRule, error) {
	families, err := metrics.Gather()
	if err != nil {
		return nil, err
	}
	all := figuresByRule{}
	for _, family := range families {
		name, ours := strings.CutPrefix(family.GetName(), "levee_")
		if !ours {
			continue
		}
		for _, m := range family.GetMetric() {
			var rule, kind string
			for _, label := range m.GetLabel() {
				if label.GetName() == "rule" {
					rule = label.GetValue()
				} else {
					kind = label.GetValue()
				}
			}
			f := all.of(rule)
			switch {
			case m.GetGauge() != nil:
				f.Gauges[name] = m.GetGauge().GetValue()
			case m.GetCounter() != nil:
				if f.Counters[name] == nil {
					f.Counters[name] = map[string]float64{}
				}
				f.Counters[name][kind] += m.GetCounter().GetValue()
			case m.GetHistogram() != nil:
				var h histogram
				for _, bucket := range m.GetHistogram().GetBucket() {
					h.Bounds = append(h.Bounds, bucket.GetUpperBound())
					h.Counts = append(h.Counts, bucket.GetCumulativeCount())
				}
				h.Counts = append(h.Counts, m.GetHistogram().GetSampleCount())
				f.Histograms[name] = h
			}
		}
	}
	return all, nil
}
