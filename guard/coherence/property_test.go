package coherence_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"levee/backend"
	"levee/guard/coherence"
	"levee/test/bubble"
	"levee/test/fake"
)

var seeds = flag.Uint64("seeds", 300, "how many histories to try for each kind of feed")

const steps = 1500

// TestNoStaleKeyIsTrusted runs three instances on the fake Redis, which the contract tests hold to the
// real scripts. It picks their steps and faults at random, and checks the invariant after each.
func TestNoStaleKeyIsTrusted(t *testing.T) {
	for _, canRewind := range []bool{true, false} {
		for seed := range *seeds {
			bubble.Test(t, func(t *testing.T) {
				w := newWorld(t, seed, canRewind)
				for range steps {
					w.step()
					w.checkTrust()
				}
				w.checkConvergence()
			})
			if t.Failed() {
				return
			}
		}
	}
}

type world struct {
	*testing.T
	name      string
	random    *rand.Rand
	feed      *feed
	store     *fake.Store
	instances [3]*instance
	// faults has the ones that this history may have. Leaving some out lets the others go deeper.
	faults []func(*instance)
	// late has the heartbeats that their instances have given up on, and that may yet reach Redis.
	late []func()
}

func newWorld(t *testing.T, seed uint64, canRewind bool) *world {
	w := &world{
		T: t, name: fmt.Sprintf("seed %d, can rewind %v", seed, canRewind), random: rand.New(rand.NewPCG(seed, 0)),
		feed: &feed{canRewind: canRewind}, store: fake.NewStore(),
	}
	w.feed.commit(change{rule: "plain"})
	w.feed.commit(change{rule: "strong"})
	for i := range w.instances {
		w.instances[i] = &instance{}
		w.crash(w.instances[i])
	}
	for _, fault := range []func(*instance){w.crash, w.reload, w.loseBeat, w.loseBeat, w.delayBeat, w.loseRecord, w.refuseDelete, w.breakStream, w.purge, w.restartServer, w.stall, w.failSweep} {
		if w.oneIn(2) {
			w.faults = append(w.faults, fault)
		}
	}
	return w
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func pick[T any](w *world, all []T) T { return all[w.random.IntN(len(all))] }

func (w *world) step() {
	in := pick(w, w.instances[:])
	r := pick(w, in.rules)
	switch n := w.random.IntN(100); {
	case n < 4:
		w.feed.commit(change{rule: r.rule, isUnmapped: w.oneIn(5), isPartial: w.oneIn(3)})
	case n < 8 && w.faults != nil:
		pick(w, w.faults)(in)
	case n < 12:
		time.Sleep(100 * time.Millisecond)
	case n < 14 && !r.isTrusted && r.verifiedAt == never:
		r.verifiedAt = len(w.feed.changes)
	case n < 24:
		in.sweep(r)
	case n < 44:
		w.follow(in)
	default:
		w.talkToRedis(in, !w.oneIn(3))
	}
}

func (w *world) follow(in *instance) {
	switch {
	case in.isClaiming():
	case in.read == nil:
		in.open()
	default:
		in.readChange(false)
	}
}

// talkToRedis moves the instance's heartbeat on by one step.
func (w *world) talkToRedis(in *instance, claims bool) {
	switch {
	case in.beat == nil && claims && in.read != nil:
		in.beginBeat(in.lead.Claim(in.cursor.Resume))
	case in.beat == nil:
		in.beginBeat(nil)
	case in.beat.reply == nil:
		in.beat.reply = new(w.send(in.redis, in.beat.message))
	default:
		in.takeReply()
	}
}

func (w *world) finishBeat(in *instance) {
	for in.beat != nil {
		w.talkToRedis(in, false)
	}
}

func (w *world) send(redis *fake.Cache, message backend.Heartbeat) backend.BeatReply {
	reply, err := redis.Beat(w.Context(), 0, message)
	if err != nil {
		w.Fatal(err)
	}
	return reply
}

func (w *world) definition() string { return pick(w, []string{"usual", "usual", "usual", "canary"}) }

// crash replaces an instance by a new one, which may have other rules.
func (w *world) crash(in *instance) {
	*in = instance{feed: w.feed, redis: w.store.Instance(), machine: coherence.New()}
	in.setRules(newRule("plain", w.definition()), newRule("strong", "usual"))
}

// reload replaces one rule and the follower, and keeps the other rule and the place in the feed.
func (w *world) reload(in *instance) {
	w.finishBeat(in)
	if claim := in.lead.Resign(in.cursor.Resume); claim != nil {
		in.beginBeat(claim)
		w.finishBeat(in)
	}
	old, next := in.rules[0], newRule("plain", w.definition())
	if old.keySpace != next.keySpace || old.state.NeedsHandOver() {
		next.state.Request(backend.UrgentSweep, "a reload")
	}
	in.setRules(next, in.rules[1])
}

// loseBeat loses the message or the reply, whichever is on its way.
func (*world) loseBeat(in *instance) { in.dropBeat() }

func (w *world) delayBeat(in *instance) {
	if len(w.late) > 0 {
		w.late[0]()
		w.late = w.late[1:]
	}
	if redis, b := in.redis, in.beat; b != nil && b.reply == nil {
		w.late = append(w.late, func() { w.send(redis, b.message) })
		in.dropBeat()
	}
}

func (w *world) loseRecord(*instance) { w.store.Client(0).EvictRecord() }

func (w *world) refuseDelete(in *instance) {
	if in.read != nil && !in.isClaiming() {
		w.feed.commit(change{rule: pick(w, in.rules).rule, isPartial: w.oneIn(2)})
		in.readChange(true)
	}
}

func (*world) breakStream(in *instance) { in.read = nil }

func (w *world) purge(in *instance) { in.read, w.feed.oldest = nil, len(w.feed.changes) }

// restartServer loses a change that is in no log.
func (w *world) restartServer(in *instance) {
	w.feed.commit(change{rule: pick(w, in.rules).rule})
	w.feed.server++
	for _, other := range w.instances {
		other.read = nil
	}
}

// stall lets every claim expire.
func (*world) stall(*instance) { time.Sleep(4 * time.Second) }

func (w *world) failSweep(in *instance) { pick(w, in.rules).sweptFrom = never }

// checkTrust checks the invariant: if an instance serves a rule's keys, then every change that it
// answers for has had its key deleted, or was made before a sweep or a comparison began.
func (w *world) checkTrust() {
	for i, in := range w.instances {
		for _, r := range in.rules {
			r.carryOut()
			if !r.isTrusted && r.verifiedAt == never {
				continue
			}
			if n := w.feed.firstStale(r.keySpace, max(0, r.verifiedAt), in.answersFor(r)); n >= 0 {
				w.Fatalf("%s: instance %d trusts the keys of %v, but change %d has left one stale", w.name, i, r.keySpace, n)
			}
		}
	}
}

// checkConvergence ends the faults. Soon no key may be stale, and no sweep owed.
func (w *world) checkConvergence() {
	w.feed.commit(change{})
	for range 25 {
		time.Sleep(250 * time.Millisecond)
		for _, in := range w.instances {
			w.finishBeat(in)
			for in.read == nil || *in.read != w.feed.end() {
				w.follow(in)
			}
			w.talkToRedis(in, true)
			w.finishBeat(in)
			w.checkTrust()
			for _, r := range in.rules {
				in.sweep(r)
			}
		}
	}
	for i, in := range w.instances {
		for _, r := range in.rules {
			stale := w.feed.firstStale(r.keySpace, 0, len(w.feed.changes))
			if stale >= 0 || !r.isTrusted || !r.watch.IsCaughtUp() || in.lead.IsStuck() {
				w.Fatalf("%s: instance %d has not recovered for %v: stale change %d, trusted %v", w.name, i, r.keySpace, stale, r.isTrusted)
			}
		}
	}
}
