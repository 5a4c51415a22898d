package contract

import (
	"cmp"
	"testing"
	"time"

	"levee/backend"
)

// reportAs returns the record as it is after r.
func (w *world) reportAs(c backend.Cache, definition string, r backend.SweepReport) backend.SweepRecord {
	w.Helper()
	r.Alive = cmp.Or(r.Alive, long)
	return must(c.Sweeps(w.Context(), shopAs(definition), r))
}

func (w *world) report(c backend.Cache, r backend.SweepReport) backend.SweepRecord {
	w.Helper()
	return w.reportAs(c, "usual", r)
}

var urgently = backend.SweepReport{Asks: backend.UrgentSweep}

func TestSweepMeetsOnlyTheRequestsBeforeIt(t *testing.T) {
	everywhere(t, func(w *world) {
		want(w, "at first", w.report(w.a, backend.SweepReport{}), backend.SweepRecord{})
		want(w, "a request", w.report(w.a, urgently), backend.SweepRecord{Asked: 1, Urgent: 1, Mine: true})
		want(w, "another's", w.report(w.b, backend.SweepReport{Asks: backend.BackgroundSweep}), backend.SweepRecord{Asked: 2, Urgent: 1})
		want(w, "a sweep that was not its job", w.report(w.b, backend.SweepReport{Met: 2}), backend.SweepRecord{Asked: 2, Urgent: 1})
		want(w, "a sweep from a lost record", w.report(w.a, backend.SweepReport{Met: 3}), backend.SweepRecord{Asked: 2, Urgent: 1, Mine: true})
		want(w, "the first sweep", w.report(w.a, backend.SweepReport{Met: 1}), backend.SweepRecord{Asked: 2, Urgent: 1, Met: 1, Mine: true})
		want(w, "the second", w.report(w.a, backend.SweepReport{Met: 2}), backend.SweepRecord{Asked: 2, Urgent: 1, Met: 2})
		want(w, "the next request", w.report(w.b, urgently), backend.SweepRecord{Asked: 3, Urgent: 3, Met: 2, Mine: true})
	})
}

func TestSweepOfADeadInstanceGoesToAnother(t *testing.T) {
	everywhere(t, func(w *world) {
		w.report(w.a, backend.SweepReport{Asks: backend.UrgentSweep, Alive: brief})
		time.Sleep(2 * brief)
		want(w, "the record", w.report(w.b, backend.SweepReport{}), backend.SweepRecord{Asked: 1, Urgent: 1, Mine: true})
	})
}

func TestSettingsThatComeOrGoAskForASweep(t *testing.T) {
	everywhere(t, func(w *world) {
		w.report(w.a, backend.SweepReport{})
		want(w, "new settings", w.reportAs(w.b, "new", backend.SweepReport{}).Urgent, 1)
		want(w, "both in use", w.report(w.a, backend.SweepReport{}).Urgent, 1)
		want(w, "a start between the two", w.report(w.a, backend.SweepReport{First: true}).Urgent, 2)
		time.Sleep(2 * brief)
		want(w, "the old have gone", w.reportAs(w.b, "new", backend.SweepReport{Alive: brief, CatchesUp: true}).Urgent, 3)
		want(w, "a start afterwards", w.reportAs(w.b, "new", backend.SweepReport{First: true}).Urgent, 3)
	})
}

func TestEachDefinitionMeetsARequestByItself(t *testing.T) {
	everywhere(t, func(w *world) {
		w.report(w.a, backend.SweepReport{})
		want(w, "the canary sweeps", w.reportAs(w.b, "canary", backend.SweepReport{}).Mine, true)
		want(w, "it has swept", w.reportAs(w.b, "canary", backend.SweepReport{Met: 1}), backend.SweepRecord{Asked: 1, Urgent: 1, Met: 1})
		want(w, "the other has not", w.report(w.a, backend.SweepReport{}), backend.SweepRecord{Asked: 1, Urgent: 1, Mine: true})
		want(w, "a rule that is off", w.reportAs(w.b, backend.Off, backend.SweepReport{}).Mine, false)
	})
}

func TestBreakInWhatTheInstancesKnowAsksForASweep(t *testing.T) {
	for name, test := range map[string]struct {
		report backend.SweepReport
		asked  int
	}{
		"the same servers":                  {backend.SweepReport{Servers: "first", First: true}, 0},
		"servers that are unknown":          {backend.SweepReport{LastServers: "first"}, 0},
		"a restart while Levee was down":    {backend.SweepReport{Servers: "second", First: true}, 1},
		"a restart that another has told":   {backend.SweepReport{Servers: "first", LastServers: "zeroth"}, 1},
		"instances on different servers":    {backend.SweepReport{Servers: "second", LastServers: "second"}, 0},
		"a rule that is back in the file":   {backend.SweepReport{WasOff: true}, 1},
		"a time without instances":          {backend.SweepReport{Alive: brief}, 1},
		"one that the log will make up for": {backend.SweepReport{Alive: brief, CatchesUp: true}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			onOneServer(t, func(w *world) {
				want(w, "a new rule", w.report(w.a, backend.SweepReport{Servers: "first", First: true, WasOff: true}).Asked, 0)
				time.Sleep(2 * brief)
				record := w.report(w.b, test.report)
				want(w, "requests", list(record.Asked, record.Urgent), list(test.asked, test.asked))
				want(w, "it says why", record.Break != "", test.asked == 1)
			})
		})
	}
}
