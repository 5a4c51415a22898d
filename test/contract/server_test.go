package contract

import (
	"crypto/sha1"
	"errors"
	"fmt"
	"testing"
	"time"

	"levee/backend"
	"levee/backend/redis/slot"
	"levee/test/testserver"
)

// These cases are about what the fake does not have: memory, nodes and stored formats.

func onRedis(t *testing.T, start func(*testing.T) *redisStore, test func(*world, redisClient)) {
	if testing.Short() {
		t.Skip("needs Redis")
	}
	t.Parallel()
	s := start(t)
	test(newWorld(t, s), s.dial(0))
}

func newCluster(t *testing.T) *redisStore {
	return &redisStore{t: t, nodes: testserver.NewCluster(t, 0, "--cluster-require-full-coverage", "no")}
}

func TestFullRedisStillVoidsInvalidatesAndDrains(t *testing.T) {
	onRedis(t, newStandalone, func(w *world, c redisClient) {
		a, _ := w.backlogs()
		a.add("queued=1")
		w.del("invalidated")
		w.fillProvisionally("retracted")
		w.app.Set("retracted", "mine", 0)
		w.del("released")
		w.lease("released")
		c.on(0, "CONFIG", "SET", "maxmemory", "1")

		w.del("cold")
		w.ok(w.a.Release(w.Context(), 0, list("released")))
		w.ok(w.a.Invalidate(w.Context(), 0, list("invalidated")))
		w.ok(w.a.NotifyTracking(w.Context(), 0, list("cold")))
		w.retract(true, "retracted")

		_, isRefusal := errors.AsType[backend.Refusal](a.Append(w.Context(), roomy, entries("refused=1")))
		want(w, "a write is refused", isRefusal, true)
		w.wantMissing("refused")
		a.settle(a.take(), "clash")
		w.wantWrites("the letters", a.letters(), "queued=1")
	})
}

func TestScriptsThatRedisForgotAreSentAgain(t *testing.T) {
	onRedis(t, newStandalone, func(w *world, c redisClient) {
		w.lease("k")
		c.on(0, "SCRIPT", "FLUSH")
		w.wantStatus("k", backend.Held)
	})
}

func TestHiddenEvictionPolicyIsNoGuess(t *testing.T) {
	onRedis(t, newStandalone, func(w *world, c redisClient) {
		c.on(0, "ACL", "SETUSER", "default", "-info", "-config")
		_, err := w.a.EvictionPolicy(w.Context())
		w.wantError(err, backend.ErrPolicyHidden)
	})
}

// Instances of different releases share these keys during an upgrade.
func TestClaimsKeepTheirStoredForms(t *testing.T) {
	onRedis(t, newStandalone, func(w *world, c redisClient) {
		a, _ := w.backlogs()
		a.add("k=1")
		c.Set("levee:warm:shop", "another", long)
		c.do("HSET", "levee:rules", "leader:usual", "another", "until:usual", time.Now().Add(long).UnixMilli(), "length:usual", long.Milliseconds(), "checkpoint:usual", "1")
		c.do("HSET", "levee:behind:shop:state", "drainer", "another", "until", time.Now().Add(slack).UnixMilli()-1)
		w.wantTurn(w.a, "warm:shop", slack, false)
		want(w, "the lead", w.lead(w.a, slack, "1", "2"), leadResult{false, "1"})
		w.wantWrites("the batch", a.take().Entries)

		c.Del("levee:warm:shop")
		w.wantTurn(w.a, "warm:shop", long, true)
		w.wantLeft("the turn", c.TTL("levee:warm:shop"), long)
		instance, _ := c.Get("levee:warm:shop")

		c.do("HSET", "levee:rules", "until:usual", 1)
		w.lead(w.a, long, "1", "2")
		want(w, "the leader and its progress", c.do("HMGET", "levee:rules", "leader:usual", "checkpoint:usual"), any([]any{instance, "2"}))
		w.wantLeft("the lead", time.Until(time.UnixMilli(must(c.nodes[0].HGet(w.Context(), "levee:rules", "until:usual").Int64()))), long)
		want(w, "the TTL of the progress", c.TTL("levee:rules"), persistent)

		c.do("HSET", "levee:behind:shop:state", "until", 1)
		token := a.take().Claim.Token
		want(w, "the drainer", c.do("HGET", "levee:behind:shop:state", "drainer"), any(token))
	})
}

func TestEntryWithoutOriginOrOrderIsGivenBoth(t *testing.T) {
	onRedis(t, newStandalone, func(w *world, c redisClient) {
		a, _ := w.backlogs()
		c.do("XADD", "levee:behind:shop", "5-1", "v", "1", "key", "k", "value", "1")
		c.do("XADD", "levee:behind:shop", "5-2", "v", "1", "key", "k", "value", "1")
		got := a.take().Entries
		want(w, "the order", got[0].Order, backend.WriteOrder{Earliest: 5000, Latest: 5999})
		// The database has this on record, so it must never change.
		want(w, "the origin", got[0].Origin, backend.Origin{Writer: "13da795932e21c3bcdd2cbb3f9ff477d", Number: 1})
		want(w, "the origins differ", got[0].Origin != got[1].Origin, true)
	})
}

func TestPendingMarkWithoutAnEntryIsDropped(t *testing.T) {
	onRedis(t, newStandalone, func(w *world, c redisClient) {
		a, _ := w.backlogs()
		a.add("k=1")
		c.Del("levee:behind:shop")
		c.Del("k")
		wantList(w, "pending", must(a.Pending(w.Context(), list("k"))), nil)
		w.wantAccepted(behind, w.lease("k"))
	})
}

func TestKeyIsVoidedAndInvalidatedWhileItsSlotMoves(t *testing.T) {
	onRedis(t, newCluster, func(w *world, c redisClient) {
		w.wantAccepted(refreshed, w.lease("k"))
		w.beginRefresh(refreshed, "k")
		from := c.nodeOf("k")
		to := (from + 1) % len(c.nodes)
		c.migrate("k", to)

		want(w, "the claim", w.claim(w.b, w.b.NewToken(), backend.LeaseRequest{Key: "k", Mode: backend.ToFill}).Status, backend.Unleased)
		wantList(w, "the strings", must(w.b.Values(w.Context(), 0, "", list("k"))), backend.CachedValue{Key: "k", Value: []byte("row")})
		w.ok(w.b.Invalidate(w.Context(), 0, list("k")))
		want(w, "the keys that have moved", c.on(to, "DBSIZE"), any(int64(0)))
		want(w, "the leases", len(w.scan(leasesIn(w.a), "")), 0)
		w.void(backend.KeyWrite{Key: "k", Deletes: true})
		c.on(to, "CLUSTER", "SETSLOT", slot.Of("k"), "NODE", c.on(to, "CLUSTER", "MYID"))
		c.on(from, "CLUSTER", "SETSLOT", slot.Of("k"), "NODE", c.on(to, "CLUSTER", "MYID"))
		w.wantLeft("the settling time", w.describe("k").Provisional, backend.ProvisionalTime)
	})
}

func TestClusterEndsTheLeaseBeforeItDeletesTheValue(t *testing.T) {
	onRedis(t, newCluster, func(w *world, c redisClient) {
		f := w.lease("k")
		c.on(c.nodeOf("k"), "ACL", "SETUSER", "default", "-type") // which stops it between the steps
		want(w, "Invalidate fails", w.b.Invalidate(w.Context(), 0, list("k")) != nil, true)
		w.wantRefused(plain, f)
	})
}

func TestNodeThatRefusesTroublesOnlyItsOwnKeys(t *testing.T) {
	onRedis(t, newCluster, func(w *world, c redisClient) {
		const bad, good = "a", "b" // on different nodes
		c.on(c.nodeOf(bad), "ACL", "SETUSER", "default", "-@scripting", "-del")
		token := w.a.NewToken()
		claims := []backend.LeaseRequest{{Key: bad, Mode: backend.ToFill}, {Key: good, Mode: backend.ToFill}}
		leases := must(w.a.Lease(w.Context(), 0, token, long, claims))
		want(w, "the refused lease has a cause", leases[0].Err != nil, true)
		wantList(w, "the leases", leases, backend.LeaseResult{Status: backend.Unleased, Err: leases[0].Err}, backend.LeaseResult{Status: backend.Leased})
		fills, err := w.a.Fill(w.Context(), 0, refreshed, list(rowFill(bad, token), rowFill(good, token)))
		want(w, "the refused fill has a cause", err != nil, true)
		wantList(w, "the fills", fills, backend.FillResult{Provisional: backend.ProvisionalTime}, backend.FillResult{Accepted: true})
		waits, err := w.a.Due(w.Context(), 0, backend.RefreshQuery{Stale: refreshed.Stale, Keys: list(bad, good), Ahead: long})
		want(w, "the refused look has a cause", err != nil, true)
		wantList(w, "the waits", waits, 100*time.Millisecond, 0)

		failed, err := w.a.Void(w.Context(), 0, []backend.KeyWrite{{Key: bad}, {Key: good}})
		want(w, "Void fails", err != nil, true)
		wantList(w, "the keys that failed", failed, true, false)
		remaining, err := w.a.Retract(w.Context(), 0, list(bad, good), true)
		want(w, "Retract fails", err != nil, true)
		wantList(w, "the fills that remain", remaining, backend.ProvisionalFill{Key: bad})
	})
}

func TestSideKeysOfTheFirstReleaseDoNoHarm(t *testing.T) {
	onRedis(t, newStandalone, func(w *world, c redisClient) {
		later := time.Now().Add(time.Hour).UnixMilli()
		for _, key := range list("k", "old") {
			c.do("HSET", sideKey("", key), "token", "theirs", "leased", later, "absent", later, "settling", 0, "digest", "", "kept", 0, "fresh", 0)
		}
		w.wantAccepted(refreshed, w.lease("k"))

		c.Set("old", "row", long)
		c.do("HSET", sideKey("", "old"), "digest", fmt.Sprintf("%x", sha1.Sum([]byte("row"))), "fresh", 1)
		w.beginRefresh(refreshed, "old")
	})
}
