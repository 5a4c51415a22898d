// Package soak runs three instances under traffic and seeded faults, and checks
// the history against the promises of no stale fill and no false absence, a strong
// rule's for being linearizable, the values that the application computes against
// their bounds, and the database for every acknowledged write.
package soak

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"levee/test/testserver"
)

var (
	duration = flag.Duration("duration", 0, "keep starting rounds on each kind of database for this long; by default there is one")
	seed     = flag.Uint64("seed", 1, "the seed of the first round")
)

// An instance at rest that has more than this is leaking.
const maxGoroutines, maxHeap = 400, 64 << 20

func TestPromisesHoldUnderFaults(t *testing.T) {
	testserver.SkipIfShort(t)
	logging.Disable()
	t.Run("mysql", func(t *testing.T) { soak(t, newMySQLPair(t)) })
	t.Run("postgres", func(t *testing.T) { soak(t, newPostgresPair(t)) })
}

func soak(t *testing.T, db database) {
	tr := &traffic{site: newSite(t, db), longestMove: map[string]time.Duration{}}
	total, strongTotal, round := 0, 0, *seed
	for started := time.Now(); round == *seed || time.Since(started) < *duration; round++ {
		var faults []string
		tr.run(round, func() {
			faults = tr.injectFaults(rand.New(rand.NewPCG(round, 0)))
			tr.checkBudgets()
			tr.awaitRecovery()
		})
		reads, err := tr.history.check()
		strongReads, strongErr := tr.strong.check()
		fills, fillErr := tr.fills.check()
		tr.runApplicationAlone(round)
		calmFills, calmErr := tr.fills.check()
		err = errors.Join(err, strongErr, fillErr, calmErr)
		notes := tr.checkNotes()
		if err != nil || t.Failed() {
			t.Fatalf("seed %d, after %q: %v", round, faults, err)
		}
		total, strongTotal = total+reads, strongTotal+strongReads
		if reads < 100 || strongReads < 100 || notes < 20 || tr.strongHits() == 0 {
			t.Fatalf("seed %d: only %d reads, %d strong ones and %d notes were answered, with %d strong hits", round, reads, strongReads, notes, tr.strongHits())
		}
		tr.checkFillsWereTried(round, fills, calmFills)
		goroutines, heap := tr.checkRest()
		t.Logf("seed %d: %d reads and %d strong ones; %d notes and %d strong hits so far; at most %d goroutines and %d MiB of heap",
			round, reads, strongReads, notes, tr.strongHits(), goroutines, heap>>20)
	}
	t.Logf("%d reads and %d strong ones in %d rounds kept the promises; the longest moves took %v", total, strongTotal, round-*seed, tr.longestMove)
}

// checkFillsWereTried fails a round that has given the check of the application's values too little to judge.
func (tr *traffic) checkFillsWereTried(round uint64, underFaults, calm fillTally) {
	dropped, provisional := tr.clientSets("dropped"), tr.clientSets("provisional")
	report := fmt.Sprintf("seed %d: fill: client had %+v under faults, and %+v without; %d SETs dropped and %d provisional so far",
		round, underFaults, calm, dropped, provisional)
	if min(underFaults.hits, calm.hits) < 20 || dropped == 0 || provisional == 0 {
		tr.t.Fatal("too few: ", report)
	}
	tr.t.Log(report)
}

// checkBudgets watches the database's own counters while the instances recover.
func (tr *traffic) checkBudgets() {
	const window = 2 * time.Second
	own, started := tr.statements.Load(), time.Now()
	before := tr.db.received()
	time.Sleep(window)
	after := tr.db.received()
	sent := after - before - int(tr.statements.Load()-own)
	if limit := instances * maxQPS * (time.Since(started).Seconds() + 0.1); float64(sent) > limit {
		tr.t.Errorf("the database got %d statements from Levee in %v", sent, time.Since(started))
	}
	// A server notices only at a heartbeat that a follower is gone.
	for deadline := time.Now().Add(10 * time.Second); tr.db.connections() > instances*maxConns; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			tr.t.Fatalf("the database has %d connections from Levee", tr.db.connections())
		}
	}
}

// checkRest returns the most that any instance holds.
func (tr *traffic) checkRest() (goroutines, heap int) {
	for _, p := range tr.slots {
		goroutines, heap = max(goroutines, tr.metric(p, "go_goroutines")), max(heap, tr.metric(p, "go_memstats_heap_inuse_bytes"))
	}
	if goroutines > maxGoroutines || heap > maxHeap {
		tr.t.Fatalf("an instance at rest has %d goroutines, or %d bytes of heap", goroutines, heap)
	}
	return goroutines, heap
}
