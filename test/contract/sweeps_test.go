package contract

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"levee/backend"
)

// beat accepts whatever roster there is.
func (w *world) beat(c backend.Cache, beat backend.Heartbeat) backend.BeatReply {
	w.Helper()
	beat.Roster = must(c.Beat(w.Context(), 0, beat)).Roster
	return must(c.Beat(w.Context(), 0, beat))
}

// reportAs returns the record as it is after r.
func (w *world) reportAs(c backend.Cache, definition string, alive time.Duration, r backend.SweepReport) backend.SweepRecord {
	w.Helper()
	r.Rule, r.CanSweep = "shop", definition != backend.Off
	return w.beat(c, backend.Heartbeat{Rules: backend.RuleDigests{"shop": definition}, Alive: alive, Reports: []backend.SweepReport{r}}).Records["shop"]
}

func (w *world) report(c backend.Cache, r backend.SweepReport) backend.SweepRecord {
	w.Helper()
	return w.reportAs(c, "usual", long, r)
}

var urgently = backend.SweepReport{Request: backend.UrgentSweep}

func TestSweepSatisfiesOnlyTheRequestsBeforeIt(t *testing.T) {
	everywhere(t, func(w *world) {
		want(w, "at first", w.report(w.a, backend.SweepReport{}), backend.SweepRecord{})
		want(w, "a request", w.report(w.a, urgently), backend.SweepRecord{Requested: 1, Urgent: 1, IsAssigned: true})
		want(w, "another's", w.report(w.b, backend.SweepReport{Request: backend.BackgroundSweep}), backend.SweepRecord{Requested: 2, Urgent: 1})
		want(w, "a sweep that was not its job", w.report(w.b, backend.SweepReport{Swept: 2}), backend.SweepRecord{Requested: 2, Urgent: 1})
		want(w, "a sweep from a lost record", w.report(w.a, backend.SweepReport{Swept: 3}), backend.SweepRecord{Requested: 2, Urgent: 1, IsAssigned: true})
		want(w, "the first sweep", w.report(w.a, backend.SweepReport{Swept: 1}), backend.SweepRecord{Requested: 2, Urgent: 1, Swept: 1, IsAssigned: true})
		want(w, "the second", w.report(w.a, backend.SweepReport{Swept: 2}), backend.SweepRecord{Requested: 2, Urgent: 1, Swept: 2})
		want(w, "the next request", w.report(w.b, urgently), backend.SweepRecord{Requested: 3, Urgent: 3, Swept: 2, IsAssigned: true})
	})
}

func TestSweepOfADeadInstanceGoesToAnother(t *testing.T) {
	everywhere(t, func(w *world) {
		w.reportAs(w.a, "usual", brief, urgently)
		time.Sleep(2 * brief)
		want(w, "the record", w.report(w.b, backend.SweepReport{}), backend.SweepRecord{Requested: 1, Urgent: 1, IsAssigned: true})
	})
}

func TestSweepCountsAfterItsClaimHasLapsedUnlessAnotherHasTakenIt(t *testing.T) {
	everywhere(t, func(w *world) {
		w.reportAs(w.a, "usual", brief, urgently)
		time.Sleep(2 * brief)
		want(w, "a late report", w.report(w.a, backend.SweepReport{Swept: 1}), backend.SweepRecord{Requested: 1, Urgent: 1, Swept: 1})
	})
}

func TestBeatForALostRecordIsRefused(t *testing.T) {
	everywhere(t, func(w *world) {
		beat := backend.Heartbeat{Rules: backend.RuleDigests{"shop": "usual"}, Alive: long}
		old := w.beat(w.a, beat)
		want(w, "the ID while the record lasts", w.beat(w.b, beat).RecordID, old.RecordID)
		w.app.EvictRecord()
		want(w, "the ID of no record", must(w.a.Beat(w.Context(), 0, beat)).RecordID, "")

		w.beat(w.b, beat)
		beat.Roster = old.Roster
		reply := must(w.a.Beat(w.Context(), 0, beat))
		want(w, "refused, with a new ID", list(reply.IsRefused, reply.RecordID != old.RecordID, reply.RecordID != ""), list(true, true, true))
	})
}

func TestEachDefinitionNeedsASweepOfItsOwn(t *testing.T) {
	everywhere(t, func(w *world) {
		w.report(w.a, backend.SweepReport{})
		want(w, "the canary sweeps", w.reportAs(w.b, "canary", long, urgently).IsAssigned, true)
		want(w, "it has swept", w.reportAs(w.b, "canary", long, backend.SweepReport{Swept: 1}), backend.SweepRecord{Requested: 1, Urgent: 1, Swept: 1})
		want(w, "the other has not", w.report(w.a, backend.SweepReport{}), backend.SweepRecord{Requested: 1, Urgent: 1, IsAssigned: true})
		want(w, "a rule that is off", w.reportAs(w.b, backend.Off, long, backend.SweepReport{}).IsAssigned, false)
	})
}

func TestBeatIsRefusedUntilItKnowsWhichRulesRun(t *testing.T) {
	everywhere(t, func(w *world) {
		sets := func(reply backend.BeatReply) (all []string) {
			for _, set := range reply.Sets {
				all = append(all, fmt.Sprint(set))
			}
			return slices.Sorted(slices.Values(all))
		}
		want(w, "rules at first", must(w.a.HasRules(w.Context(), 0)), false)
		w.reportAs(w.a, "old", long, urgently)
		w.reportAs(w.a, "old", long, backend.SweepReport{Swept: 1})
		want(w, "rules", must(w.a.HasRules(w.Context(), 0)), true)

		bare := backend.Heartbeat{Rules: backend.RuleDigests{}, Alive: long}
		wantList(w, "the sets", sets(must(w.b.Beat(w.Context(), 0, bare))), "{map[shop:old] false}")
		bare.Roster = w.beat(w.b, bare).Roster
		want(w, "the same roster is refused", must(w.b.Beat(w.Context(), 0, bare)).IsRefused, false)

		time.Sleep(2 * brief)
		bare.Alive = brief
		for range 2 {
			wantList(w, "those that have stopped", sets(must(w.b.Beat(w.Context(), 0, bare))), "{map[] true}", "{map[shop:old] true}")
		}
		w.beat(w.b, bare)
		want(w, "what a definition that comes back has swept", w.reportAs(w.a, "old", long, backend.SweepReport{}).Swept, 0)
	})
}

func TestBeatBringsRecordsOnlyWhenOneHasChanged(t *testing.T) {
	everywhere(t, func(w *world) {
		w.report(w.a, backend.SweepReport{})
		idle := backend.Heartbeat{Rules: backend.RuleDigests{"shop": "usual"}, Alive: long}
		idle.Version = w.beat(w.b, idle).Version
		want(w, "records while nothing happens", len(w.beat(w.b, idle).Records), 0)
		w.report(w.a, urgently)
		want(w, "the record", w.beat(w.b, idle).Records["shop"], backend.SweepRecord{Requested: 1, Urgent: 1})
	})
}

func TestRecordRemembersTheSettingsThatHaveWorked(t *testing.T) {
	everywhere(t, func(w *world) {
		want(w, "at first", must(w.a.Proof(w.Context(), 0, "these")), "")
		w.report(w.b, backend.SweepReport{Proof: backend.Proof{Settings: "these", Facts: "facts", Login: "login"}})
		want(w, "the login", must(w.a.Proof(w.Context(), 0, "login")), "1")
		want(w, "afterwards", list(must(w.a.Proof(w.Context(), 0, "these")), must(w.a.Proof(w.Context(), 0, "others"))), list("facts", ""))
	})
}

func TestRestartOrMissedChangesForceASweep(t *testing.T) {
	for name, test := range map[string]struct {
		report backend.SweepReport
		asked  int
	}{
		"the same servers":                {backend.SweepReport{Servers: "first"}, 0},
		"servers that are unknown":        {backend.SweepReport{LastServers: "first"}, 0},
		"a restart while Levee was down":  {backend.SweepReport{Servers: "second"}, 1},
		"a restart that another has told": {backend.SweepReport{Servers: "first", LastServers: "zeroth"}, 1},
		"instances on different servers":  {backend.SweepReport{Servers: "second", LastServers: "second"}, 0},
		"one that the instance has found": {backend.SweepReport{Forced: "off"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			onOneServer(t, func(w *world) {
				want(w, "a new rule", w.report(w.a, backend.SweepReport{Servers: "first", Forced: "off"}).Requested, 0)
				record := w.report(w.b, test.report)
				want(w, "requests", list(record.Requested, record.Urgent), list(test.asked, test.asked))
				want(w, "it says why", record.Forced != "", test.asked == 1)
			})
		})
	}
}
