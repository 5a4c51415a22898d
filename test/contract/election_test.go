package contract

import (
	"testing"
	"time"

	"levee/backend"
)

func (w *world) wantTurn(c backend.Cache, job string, ttl time.Duration, wanted bool) {
	w.Helper()
	want(w, "has the turn", must(c.TakeTurn(w.Context(), 0, job, ttl)), wanted)
}

// lead returns whether c leads, and what is saved.
func (w *world) lead(c backend.Cache, ttl time.Duration, known, checkpoint string) leadResult {
	w.Helper()
	record := w.claimLead(c, "usual", ttl, known, checkpoint)
	return leadResult{record.Leads, record.Saved}
}

type leadResult struct {
	leads bool
	saved string
}

func TestOneInstanceAtATimeHasATurn(t *testing.T) {
	everywhere(t, func(w *world) {
		w.wantTurn(w.a, "warm:shop", long, true)
		w.wantTurn(w.b, "warm:shop", brief, false)
		w.wantTurn(w.b, "warm:item", long, true)
		w.wantTurn(w.a, "warm:shop", brief, true)
		time.Sleep(2 * brief)
		w.wantTurn(w.b, "warm:shop", long, true)
		w.wantTurn(w.a, "warm:shop", long, false)
	})
}

func TestOnlyTheLeaderSavesProgress(t *testing.T) {
	everywhere(t, func(w *world) {
		want(w, "the first claim", w.lead(w.a, long, "", "1"), leadResult{true, "1"})
		want(w, "another instance", w.lead(w.b, long, "1", "9"), leadResult{false, "1"})
		want(w, "another instance resigns", w.lead(w.b, 0, "1", "9"), leadResult{false, "1"})
		want(w, "no progress", w.lead(w.a, long, "1", ""), leadResult{true, "1"})
		want(w, "resigning", w.lead(w.a, 0, "1", "2"), leadResult{true, "2"})
		want(w, "the successor", w.lead(w.b, brief, "", ""), leadResult{true, "2"})
		time.Sleep(2 * brief)
		want(w, "after the leader died", w.lead(w.a, long, "2", "3"), leadResult{true, "3"})
	})
}

func TestProgressIsNotSavedOverChangesThatRedisLost(t *testing.T) {
	everywhere(t, func(w *world) {
		w.lead(w.a, long, "", "1")
		restore := w.snapshot()
		w.lead(w.a, long, "1", "2")
		restore()
		want(w, "after going back", w.lead(w.a, long, "2", "3"), leadResult{true, "1"})
		w.app.EvictRecord()
		want(w, "after an eviction", w.lead(w.a, long, "1", "3"), leadResult{true, ""})
	})
}

func TestLeadFromBeforeTheClockWentBackHoldsUpNobody(t *testing.T) {
	onOneServer(t, func(w *world) {
		w.lead(w.a, long, "", "1")
		w.putClockBack("shop")
		want(w, "the successor", w.lead(w.b, long, "", ""), leadResult{true, "1"})
	})
}

// claimLead sends a heartbeat with a claim for the feed shop.
func (w *world) claimLead(c backend.Cache, rules string, ttl time.Duration, known, checkpoint string) backend.LeadRecord {
	w.Helper()
	claim := &backend.LeadClaim{Feed: "shop", Rules: rules, TTL: ttl, Known: known, Checkpoint: checkpoint}
	return w.beat(c, backend.Heartbeat{Rules: backend.RuleDigests{}, Alive: long, Claim: claim}).Lead
}

func TestRefusedBeatClaimsNothing(t *testing.T) {
	everywhere(t, func(w *world) {
		claim := &backend.LeadClaim{Feed: "shop", Rules: "usual", TTL: long, Checkpoint: "1"}
		must(w.a.Beat(w.Context(), 0, backend.Heartbeat{Alive: long, Claim: claim}))
		want(w, "the next claim", w.lead(w.b, long, "", ""), leadResult{true, ""})
	})
}

func TestEachSetOfRulesHasALeaderAndProgressOfItsOwn(t *testing.T) {
	everywhere(t, func(w *world) {
		want(w, "followed at first", must(w.a.WasFollowed(w.Context(), 0, "shop")), false)
		w.lead(w.a, long, "", "1")
		wantList(w, "what a canary inherits", w.claimLead(w.b, "canary", long, "", "").Others, "1")
		record := w.claimLead(w.b, "canary", long, "", "7")
		want(w, "the canary", leadResult{record.Leads, record.Saved}, leadResult{true, "7"})
		wantList(w, "what it inherits then", record.Others)
		want(w, "the usual one", w.lead(w.b, long, "", ""), leadResult{false, "1"})
		want(w, "followed", must(w.a.WasFollowed(w.Context(), 0, "shop")), true)
	})
}
