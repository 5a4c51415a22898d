package contract

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"levee/backend"
	"levee/config"
)

// Write-behind refuses a cluster, so these cases have none.

var (
	roomy  = backend.AppendOptions{Limit: 100, TTL: long}
	behind = backend.FillOptions{Backlog: "shop"}
	shopID = backend.BacklogID{Rule: "shop"}
)

// A backlog is a rule's, as one instance has it.
type backlog struct {
	backend.Backlog
	w *world
}

func (w *world) backlogs() (a, b backlog) {
	return backlog{backlogOf(w.a, 0, "shop"), w}, backlog{backlogOf(w.b, 0, "shop"), w}
}

// entries takes writes as "key=value".
func entries(writes ...string) (entries []backend.BacklogEntry) {
	for _, write := range writes {
		key, value, _ := strings.Cut(write, "=")
		entries = append(entries, backend.BacklogEntry{Key: key, Value: value})
	}
	return entries
}

func (b backlog) wantLengths(pending, dead int) {
	state := must(b.Poll(b.w.Context()))
	want(b.w, "the lengths", [2]int{state.Length, state.Dead}, [2]int{pending, dead})
}

func (w *world) wantWrites(what string, got []backend.BacklogEntry, wanted ...string) {
	w.Helper()
	var writes []string
	for _, e := range got {
		writes = append(writes, e.Key+"="+e.Value)
	}
	wantList(w, what, writes, wanted...)
}

func (w *world) wantError(got, wanted error) {
	w.Helper()
	if !errors.Is(got, wanted) {
		w.Fatalf("got the error %v, want %v", got, wanted)
	}
}

func (b backlog) add(writes ...string) {
	b.w.Helper()
	b.w.ok(b.Append(b.w.Context(), roomy, entries(writes...)))
}

func (b backlog) take(peers ...backend.BacklogID) backend.BacklogBatch {
	return must(b.Take(b.w.Context(), 10, slack, peers))
}

func (b backlog) settle(batch backend.BacklogBatch, reasons ...string) {
	b.w.Helper()
	b.w.ok(b.Acknowledge(b.w.Context(), batch, reasons))
}

func (b backlog) letters() []backend.BacklogEntry { return must(b.Dead(b.w.Context(), "-", 10)) }

// reject makes a dead letter of a write, in a backlog that is empty.
func (b backlog) reject(write string) backend.BacklogEntry {
	b.w.Helper()
	b.add(write)
	b.settle(b.take(), "clash")
	letters := b.letters()
	return letters[len(letters)-1]
}

func TestWritesAreCachedAndDrainInOrder(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, b := w.backlogs()
		a.add("j=1", "k=")
		b.add("j=3")
		w.wantValue("j", "3")
		w.wantLeft("the TTL", w.app.TTL("j"), long)
		wantList(w, "pending", must(a.Pending(w.Context(), list("j", "cold", "k"))), []byte("3"), nil, []byte{})
		a.wantLengths(3, 0)

		time.Sleep(brief)
		batch := must(a.Take(w.Context(), 2, slack, nil))
		w.wantWrites("the batch", batch.Entries, "j=1", "k=")
		first, second := batch.Entries[0], batch.Entries[1]
		want(w, "the length", batch.Length, 3)
		want(w, "the age is the first write's", batch.Age >= brief && batch.Age < slack, true)
		want(w, "the version", first.Version, backend.EntryVersion)
		want(w, "the second origin", second.Origin, backend.Origin{Writer: first.Origin.Writer, Number: first.Origin.Number + 1})

		a.settle(batch, "", "")
		w.wantMissing("k")
		w.wantValue("j", "3")
		wantList(w, "pending", must(a.Pending(w.Context(), list("j", "k"))), []byte("3"), nil)
		batch = a.take()
		want(w, "the later write is ordered later", second.Order.Before(batch.Entries[0].Order), true)
		a.settle(batch, "")
		w.wantMissing("j")
		a.wantLengths(0, 0)
	})
}

func TestBatchIsBoundedByBytes(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, _ := w.backlogs()
		large := "k=" + strings.Repeat("x", 5<<20)
		a.add(large, large, large)
		want(w, "the entries", len(a.take().Entries), 2)
	})
}

func TestFullBacklogQueuesNoneOfACall(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, _ := w.backlogs()
		two := backend.AppendOptions{Limit: 2, TTL: long}
		a.add("i=1")
		w.wantError(a.Append(w.Context(), two, entries("j=1", "k=1")), backend.ErrBacklogFull)
		w.wantMissing("j")
		w.ok(a.Append(w.Context(), two, entries("j=1")))

		a.settle(a.take(), "clash", "clash")
		w.wantError(a.Append(w.Context(), two, entries("k=1")), backend.ErrBacklogFull)
		w.ok(a.Retry(w.Context(), two, a.letters()[0]))
	})
}

func TestQueuedWriteEndsTheLeaseAndTheAbsence(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, _ := w.backlogs()
		f := w.lease("loading")
		w.cacheAbsence("absent", backend.FillNoRow)
		a.add("loading=new", "absent=new")
		w.app.Del("loading")
		w.app.Del("absent")
		w.wantRefused(plain, f)
		w.wantStatus("absent", backend.Leased)
	})
}

// The database has only an older row until the write is settled.
func TestKeyWithAPendingWriteIsNotFilled(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, _ := w.backlogs()
		a.add("k=new")
		w.app.Del("k")
		w.wantRefused(behind, w.lease("k"))

		f := w.lease("k")
		a.settle(a.take(), "")
		w.wantRefused(behind, f)
		w.wantAccepted(behind, w.lease("k"))
	})
}

func TestSweepSparesAPendingWrite(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, _ := w.backlogs()
		a.add("k=new")
		w.app.Set("j", "old", 0)
		wantList(w, "the strings", must(w.a.Values(w.Context(), 0, "shop", list("j", "k"))), cached("j", "old"))
		wantList(w, "the removed keys", must(w.a.Remove(w.Context(), 0, "shop", list(cached("j", "old"), cached("k", "new")))), "j")
	})
}

func TestSettlingSparesAKeyOfAnotherType(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, _ := w.backlogs()
		a.add("k=1")
		w.app.SetOtherType("k")
		a.settle(a.take(), "")
		w.wantStatus("k", backend.NotString)
	})
}

func TestOneInstanceAtATimeDrains(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, b := w.backlogs()
		b.take() // an empty backlog is not claimed
		a.add("k=1")
		w.wantWrites("the batch", a.take().Entries, "k=1")
		other := b.take()
		w.wantWrites("the other instance's batch", other.Entries)
		want(w, "the length", other.Length, 1)
		w.wantError(b.Keep(w.Context(), other.Claim), backend.ErrDrainLost)
	})
}

func TestLapsedClaimStaysLost(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, b := w.backlogs()
		a.add("k=1")
		stalled := must(a.Take(w.Context(), 10, brief, nil))
		time.Sleep(2 * brief)
		w.wantError(a.Keep(w.Context(), stalled.Claim), backend.ErrDrainLost)
		w.wantWrites("the successor's batch", must(b.Take(w.Context(), 10, brief, nil)).Entries, "k=1")
		w.wantError(a.Acknowledge(w.Context(), stalled, list("")), backend.ErrDrainLost)

		time.Sleep(2 * brief)
		replaced, current := a.take(), a.take()
		w.wantError(a.Acknowledge(w.Context(), replaced, list("")), backend.ErrDrainLost)
		w.wantWrites("the batch", current.Entries, "k=1")
		a.settle(current, "")
	})
}

func TestKeptClaimOutlastsItsHold(t *testing.T) {
	onOneServer(t, func(w *world) {
		const hold = time.Second
		a, _ := w.backlogs()
		a.add("k=1")
		batch := must(a.Take(w.Context(), 10, hold, nil))
		for range 6 {
			time.Sleep(hold / 5)
			w.ok(a.Keep(w.Context(), batch.Claim))
		}
	})
}

func TestClockThatWentBackHoldsUpAndReordersNothing(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, b := w.backlogs()
		a.add("k=1")
		a.take()
		w.putClockBack("shop")
		b.add("k=2")
		items := backlog{backlogOf(w.b, 1, "item"), w}
		w.ok(items.Append(w.Context(), backend.AppendOptions{Limit: 1, TTL: long, Peers: list(shopID)}, entries("k=3")))

		shops := b.take().Entries
		w.wantWrites("the batch", shops, "k=1", "k=2")
		want(w, "the order in one backlog", shops[0].Order.Before(shops[1].Order), true)
		want(w, "the order between backlogs", shops[1].Order.Before(items.take().Entries[0].Order), true)

		alone := backlog{backlogOf(w.b, 0, "alone"), w}
		alone.add("k=4")
		want(w, "the order has stayed ahead of the clock", alone.take().Entries[0].Order.Before(shops[1].Order), true)
	})
}

// The database skips a write whose number is not above its writer's last.
func TestEachWritersEntriesAreQueuedInTheOrderOfTheirNumbers(t *testing.T) {
	onOneServer(t, func(w *world) {
		const callers, each = 16, 25
		a, _ := w.backlogs()
		var appending sync.WaitGroup
		for range callers {
			appending.Go(func() {
				for range each {
					if err := a.Append(w.Context(), backend.AppendOptions{Limit: callers * each, TTL: long}, entries("k=1")); err != nil {
						w.Error(err)
					}
				}
			})
		}
		appending.Wait()
		queued, last := must(a.Take(w.Context(), callers*each, slack, nil)).Entries, map[string]uint64{}
		want(w, "the entries", len(queued), callers*each)
		for _, e := range queued {
			last[e.Origin.Writer]++
			want(w, "the number", e.Origin.Number, last[e.Origin.Writer])
		}
	})
}

func TestOriginIsNotUsedAgainAfterRedisWentBack(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, _ := w.backlogs()
		restore, seen := w.snapshot(), map[backend.Origin]bool{}
		for range 10 {
			a.add("k=1")
			seen[a.take().Entries[0].Origin] = true
			restore()
		}
		want(w, "the origins", len(seen), 10)
	})
}

func TestBatchHasTheHeadOfEachPeer(t *testing.T) {
	onOneServer(t, func(w *world) {
		shops, _ := w.backlogs()
		items, peers := backlog{backlogOf(w.b, 1, "item"), w}, []backend.BacklogID{{Rule: "idle"}, {DB: 1, Rule: "item"}}
		shops.add("k=1")
		items.add("i=1", "j=1")
		batch := items.take()
		first, second := batch.Entries[0], batch.Entries[1]
		heads := shops.take(peers...).Heads
		want(w, "the head of an empty backlog", heads[0].ID, "")
		want(w, "the head", heads[1], backend.BacklogHead{ID: first.ID, Order: first.Order})

		items.settle(batch, "")
		want(w, "the head that waits", shops.take(peers...).Heads[1], backend.BacklogHead{ID: second.ID, Order: second.Order, Waits: true})
	})
}

func TestRejectedWritesBecomeLetters(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, b := w.backlogs()
		a.add("i=1", "j=2", "k=3")
		batch := a.take()
		a.settle(batch, "clash", "", "too long")
		a.settle(batch, "clash", "", "too long") // a repeat makes no more
		letters := b.letters()
		w.wantWrites("the letters", letters, "i=1", "k=3")
		want(w, "the reason", letters[1].Reason, "too long")
		want(w, "the origin", letters[1].Origin, batch.Entries[2].Origin)
		w.wantMissing("i")
		next := a.take()
		want(w, "the number of letters", next.Dead, 2)

		w.wantWrites("one letter", must(b.Dead(w.Context(), "-", 1)), "i=1")
		w.wantWrites("from the second", must(b.Dead(w.Context(), letters[1].ID, 10)), "k=3")
		w.wantWrites("after the first", must(b.Dead(w.Context(), "("+letters[0].ID, 10)), "k=3")
		w.ok(b.Discard(w.Context(), letters[0].ID))
		w.wantWrites("the letters", b.letters(), "k=3")
	})
}

func TestLetterIsRetriedOnce(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, b := w.backlogs()
		letter := a.reject("k=1")
		w.ok(b.Retry(w.Context(), roomy, letter))
		w.wantValue("k", "1")
		w.wantWrites("the letters", a.letters())
		batch := a.take()
		want(w, "what is retried", batch.Entries[0].RetryOf, letter.Origin)
		a.settle(batch, "")
		w.wantError(a.Retry(w.Context(), roomy, letter), backend.ErrNoLetter)
	})
}

func TestRetryOvertakesNoWaitingWrite(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, b := w.backlogs()
		letter := a.reject("k=old")
		b.add("k=new")
		w.wantError(a.Retry(w.Context(), roomy, letter), backend.ErrSuperseded)
		w.wantValue("k", "new")
		w.wantWrites("the letters", a.letters(), "k=old")
	})
}

func TestLetterWithoutAnOriginIsUntracked(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, _ := w.backlogs()
		w.app.AddUntrackedLetter("shop", "k", "old", "clash")
		w.wantWrites("the letters", a.letters(), "k=old")
		want(w, "the letter is tracked", backend.DeadLetter{Origin: a.letters()[0].Origin}.Tracked(), false)
	})
}

func TestFlushDropsNoQueuedWrite(t *testing.T) {
	onOneServer(t, func(w *world) {
		a, _ := w.backlogs()
		one, two := w.client(1), w.client(2)
		one.Set("k", "v", 0)
		two.Set("k", "v", 0)
		a.add("j=1", "k=1")
		want(w, "the pending writes", must(w.b.Flush(w.Context(), 1, "flushall", "", list(shopID))), 2)
		want(w, "database 1", one.TTL("k"), persistent)

		want(w, "the pending writes", must(w.b.Flush(w.Context(), 1, "flushdb", "SYNC", list(backend.BacklogID{DB: 2, Rule: "idle"}))), 0)
		want(w, "database 1", one.TTL("k"), missing)
		want(w, "database 2", two.TTL("k"), persistent)

		a.settle(a.take(), "", "")
		want(w, "the pending writes", must(w.b.Flush(w.Context(), 1, "flushall", "", list(shopID))), 0)
		want(w, "database 2", two.TTL("k"), missing)
	})
}

// usual is the identity of a rule that is the same on all instances.
var usual = config.Identity{Definition: "usual", Target: "shop"}

func backlogOf(c backend.Cache, db int, rule string) backend.Backlog {
	return c.Backlog(backend.BacklogID{DB: db, Rule: rule}, usual)
}

func TestBacklogTakesNoWriteForAnotherTarget(t *testing.T) {
	onOneServer(t, func(w *world) {
		ctx, options := w.Context(), backend.AppendOptions{Limit: 9, TTL: long}
		first := backlogOf(w.a, 0, "shop")
		other := w.b.Backlog(backend.BacklogID{Rule: "shop"}, config.Identity{Definition: "other", Target: "store"})
		w.ok(first.Append(ctx, options, entries("k=1")))
		w.ok(first.Leave(ctx))
		want(w, "while a write waits", other.Append(ctx, options, entries("k=2")), backend.ErrOtherTarget)
		batch := must(other.Take(ctx, 9, long, nil))
		want(w, "its batch", []any{batch.OtherTarget, batch.Length, len(batch.Entries)}, []any{true, 1, 0})
		w.wantValue("k", "1")

		w.ok(first.Acknowledge(ctx, must(first.Take(ctx, 9, long, nil)), list("")))
		want(w, "while it is in use", other.Append(ctx, options, entries("k=2")), backend.ErrOtherTarget)
		w.ok(first.Leave(ctx))
		w.ok(other.Append(ctx, options, entries("k=2")))
		want(w, "once it has changed hands", first.Append(ctx, options, entries("k=3")), backend.ErrOtherTarget)
	})
}

func TestPollKeepsAnIdleBacklogFromAnotherTarget(t *testing.T) {
	onOneServer(t, func(w *world) {
		ctx, options := w.Context(), backend.AppendOptions{Limit: 9, TTL: long}
		idle, sibling := w.backlogs()
		other := w.b.Backlog(backend.BacklogID{Rule: "shop"}, config.Identity{Definition: "other", Target: "store"})
		idle.take()
		w.ok(sibling.Leave(ctx))
		want(w, "after a sibling has left", must(idle.Poll(ctx)).IsOwn, false)
		idle.take()
		for range 3 {
			time.Sleep(backend.BacklogKeptTime * 2 / 5)
			want(w, "while it polls", must(idle.Poll(ctx)).IsOwn, true)
		}
		want(w, "another's write", other.Append(ctx, options, entries("k=1")), backend.ErrOtherTarget)
		want(w, "another's poll", must(other.Poll(ctx)).IsOwn, false)
		time.Sleep(backend.BacklogKeptTime + brief)
		w.ok(other.Append(ctx, options, entries("k=1")))
	})
}

func TestDefinitionsOfOneTargetEachTakeTheirOwnWritesInOrder(t *testing.T) {
	onOneServer(t, func(w *world) {
		ctx, options := w.Context(), backend.AppendOptions{Limit: 9, TTL: long}
		old := backlogOf(w.a, 0, "shop")
		wider := w.b.Backlog(backend.BacklogID{Rule: "shop"}, config.Identity{Definition: "wider", Target: usual.Target})
		w.ok(old.Append(ctx, options, entries("k=1")))
		w.ok(wider.Append(ctx, options, entries("k=2", "k=3")))
		w.ok(old.Append(ctx, options, entries("k=4")))
		drain := func(b backend.Backlog) (values string) {
			batch := must(b.Take(ctx, 9, long, nil))
			for _, e := range batch.Entries {
				values += e.Value
			}
			if values != "" {
				w.ok(b.Acknowledge(ctx, batch, make([]string, len(batch.Entries))))
			}
			return values
		}
		want(w, "the turns", list(drain(wider), drain(old), drain(old), drain(wider), drain(wider), drain(old)), list("", "1", "", "23", "", "4"))
	})
}
