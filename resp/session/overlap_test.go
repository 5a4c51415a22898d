package session_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"levee/test/fake"
	"levee/test/rig"
	"levee/wire"
)

// trickle sends each command as a batch of its own, and lets each get as far as it can.
func trickle(c *rig.Client, commands ...string) {
	for _, command := range commands {
		c.Send(strings.Split(command, ";")...)
		rig.Pass(0)
	}
}

func wantSent(r *rig.Rig, prefix string, want int) {
	r.T.Helper()
	if got := len(r.Redis.Received(prefix)); got != want {
		r.T.Errorf("Redis has been sent %s %d times, want %d", prefix, got, want)
	}
}

func TestCommandsBehindAMissRunAndTheirRepliesWait(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c, load := r.Connect(), r.DB.HoldAfter("Load")
		trickle(c, "GET shop:1", "INCR n", "MULTI;INCR n;EXEC", "GET shop:2", "DEL shop:3", "INCR n")
		wantSent(r, "INCR", 3)
		r.WantCached("shop:2", rig.Row(2, "old"))
		if c.HasReply() {
			r.T.Error("the miss was overtaken")
		}
		load.Release()
		c.WantNext(rig.Shop(1), fake.Integer(1), wire.OK, "+QUEUED", fake.Array(fake.Integer(2)), rig.Shop(2), fake.Integer(0), fake.Integer(3))
	})
}

func TestCommandThatCouldSeeAnEarlierMissWaitsWithAllBehindIt(t *testing.T) {
	for _, command := range []string{"DEL shop:1", "MULTI;DEL shop:1;EXEC", "FLUSHALL", "WATCH shop:1"} {
		rig.Run(t, func(r *rig.Rig) {
			r.Start("")
			c, load := r.Connect(), r.DB.HoldAfter("Load")
			trickle(c, "GET shop:1", command, "INCR n")
			for _, prefix := range []string{"DEL", "FLUSHALL", "WATCH", "INCR"} {
				wantSent(r, prefix, 0)
			}
			load.Release()
			rig.Pass(0)
			wantSent(r, "INCR", 1)
		})
	}
}

func TestMissIsAnsweredBeforeItsFillAndOnlyItsKeyWaitsForThat(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		reader, other, fill := r.Connect(), r.Connect(), r.Cache.HoldBefore("Fill")
		began := time.Now()
		reader.Want("GET shop:1", rig.Shop(1))
		other.Want("DEL shop:2", fake.Integer(0))
		trickle(other, "DEL shop:1")
		if time.Since(began) > 0 || other.HasReply() {
			r.T.Error("a command waited for another key's fill, or overtook its own")
		}
		fill.Release()
		other.WantNext(fake.Integer(1))
	})
}

func TestMissesOfOneConnectionShareOneTimeout(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		r.DB.Stall("Load")
		c, began := r.Connect(), time.Now()
		for id := range 10 {
			trickle(c, fmt.Sprint("GET shop:", 1+id%9))
			rig.Pass(time.Millisecond)
		}
		c.Send("ECHO unrelated")
		for range 10 {
			c.WantNext("-ERR levee: ")
		}
		c.WantNext(fake.Bulk("unrelated"))
		if took := time.Since(began); took > 1100*time.Millisecond {
			r.T.Errorf("the last reply took %v", took)
		}
	})
}

func TestVoidsOverlapAndTheirWritesKeepTheirOrder(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.SeparateUsers()
		r.Start("")
		c, load := r.Connect(), r.DB.HoldAfter("Load")
		trickle(c, "GET shop:9")
		void := r.Cache.HoldBefore("Void")
		trickle(c, "SET shop:1 first", "SET shop:1 second", "INCR n")
		if voids := r.Cache.Count("Void"); voids != 2 {
			r.T.Errorf("%d voids have begun, want 2", voids)
		}
		wantSent(r, "SET", 0)
		wantSent(r, "INCR", 0)
		void.Release()
		load.Release()
		c.WantNext(rig.Shop(9), wire.OK, wire.OK, fake.Integer(1))
		r.WantCached("shop:1", "second")
	})
}

func TestLocalCopyIsNotServedBehindAnUnfinishedWrite(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("local: {max_bytes: 1MiB}")
		c := r.Connect()
		for r.Stat("local") == "0" {
			c.Want("GET shop:1", rig.Shop(1))
			rig.Pass(time.Millisecond)
		}
		write := r.Redis.Hold("SET shop:1")
		trickle(c, "SET shop:1 mine", "GET shop:1")
		write.Release()
		c.WantNext(wire.OK, fake.Bulk("mine"))
	})
}

func TestNothingFollowsAWriteThatMayBeLost(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c, load := r.Connect(), r.DB.HoldAfter("Load")
		r.Redis.Hold("INCR first")
		trickle(c, "GET shop:1", "INCR first", "GET shop:2", "MULTI;INCR second;EXEC")
		r.Redis.Kill()
		r.Redis.Restart()
		rig.Pass(0)
		load.Release()
		c.WantNext(rig.Shop(1), rig.Closed)
		wantSent(r, "INCR second", 0)
	})
}

func TestReadBehindAStalledWriteIsNotServedFromTheDatabase(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c := r.Connect()
		c.Want("SET shop:2 warm", wire.OK)
		rig.Pass(100 * time.Millisecond)
		write := r.Redis.Hold("SET shop:1")
		trickle(c, "SET shop:1 mine", "GET shop:1")
		stall := r.Redis.Hold("")
		rig.Pass(rig.RedisTimeout / 2)
		stall.Release()
		write.Release()
		c.WantNext(wire.OK, fake.Bulk("mine"))
	})
}

func TestBatchesBehindAMissAreBounded(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		r.Keys.Set("large", strings.Repeat("v", 100<<10), 0)
		c, load := r.Connect(), r.DB.HoldAfter("Load")
		received := c.CountBytes()
		trickle(c, "GET shop:1")
		for range 50 {
			trickle(c, "GET large")
		}
		if sent := len(r.Redis.Received("GET large")); sent < 30 || sent > 42 {
			r.T.Errorf("%d reads have been sent, want about 4 MiB of them", sent)
		}
		load.Release()
		rig.Pass(0)
		if received.Load() < 50*100<<10 {
			r.T.Errorf("the client got %d bytes", received.Load())
		}
	})
}

func TestLeaseOfALikelyMissGoesOutBesideTheRead(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c := r.Connect()
		c.Want("GET shop:1", rig.Shop(1))
		rig.Pass(100 * time.Millisecond)
		wantCalls := func(leases, loads int) {
			r.T.Helper()
			if got := [2]int{r.Cache.Count("Lease"), r.DB.Count("Load")}; got != [2]int{leases, loads} {
				r.T.Errorf("leases and loads: got %v, want %d and %d", got, leases, loads)
			}
		}
		c.Want("GET shop:1", rig.Shop(1))
		wantCalls(1, 1)

		read := r.Redis.Hold("GET shop:2")
		trickle(c, "GET shop:2")
		wantCalls(2, 1)
		read.Release()
		c.WantNext(rig.Shop(2))
		rig.Pass(0)
		wantCalls(2, 2)
		r.WantCached("shop:2", rig.Row(2, "old"))

		// A read that Redis refuses after all loads nothing, and its lease ends.
		r.Redis.Reply("GET", "-ERR refused\r\n")
		c.Want("GET shop:3", "-ERR refused")
		rig.Pass(100 * time.Millisecond)
		wantCalls(3, 2)
		if fills := r.Cache.Count("Fill"); fills != 3 {
			r.T.Errorf("%d leases have ended, want 3", fills)
		}
	})
}

func TestStrongReadGoesOutBesideItsBarrier(t *testing.T) {
	for _, settings := range []string{"consistency: strong", "consistency: strong, local: {max_bytes: 1MiB}"} {
		rig.Run(t, func(r *rig.Rig) {
			r.Log = fake.NewFeed(r.DB)
			r.Start(settings)
			rig.Pass(time.Second)
			c := r.Connect()
			for range 6 {
				c.Want("MGET shop:1 shop:2", fake.Array(rig.Shop(1), rig.Shop(2)))
				rig.Pass(time.Millisecond)
			}
			resume, barrier, loads := r.Log.Delay(), r.Log.HoldBefore("End"), r.DB.Count("Load")
			r.Shops.Put(rig.Row(1, "new"), "1")
			trickle(c, "MGET shop:1 shop:2", "INCR n")
			wantSent(r, "INCR", 1)
			barrier.Release()
			resume()
			c.WantNext(fake.Array(fake.Bulk(rig.Row(1, "new")), rig.Shop(2)), fake.Integer(1))
			if more := r.DB.Count("Load") - loads; more != 1 {
				r.T.Errorf("%d loads, want that of the changed row", more)
			}
		})
	}
}

func TestLongPipelineLeavesTheSharedConnection(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c, first := r.Connect(), r.Redis.Hold("ECHO first")
		long := "ECHO " + strings.Repeat("x", 40<<10)
		trickle(c, "ECHO first", long, long, "ECHO last")
		first.Release()
		c.WantNext("$5", "$40960", "$40960", "$4")
		r.Connect().Want("ECHO other", "$5")
		if conn := func(text string) int { return r.Redis.Received(text)[0].Conn }; conn("ECHO last") == conn("ECHO other") {
			r.T.Error("the pipeline has stayed on the shared connection")
		}
	})
}

func TestRepliesThatHaveArrivedOutlastAStop(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c, load := r.Connect(), r.DB.HoldAfter("Load")
		trickle(c, "GET shop:1", "INCR n")
		c.Stop()
		load.Release()
		c.WantNext(rig.Shop(1), fake.Integer(1), rig.Closed)
	})
}

// Threads that share a connection get their replies together, so its queue is often empty for a moment.
func TestFilterWritesKeepOverlappingOnceTheyHave(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Redis.Reply("EVAL", fake.Array(fake.Integer(1)))
		r.Redis.Reply("EVALSHA", fake.Array(fake.Integer(1)))
		r.Start("")
		c := r.Connect()
		for _, wantArrived := range []int{1, 4} {
			first := r.Redis.Hold("EVAL")
			trickle(c, "BF.ADD seen a", "BF.ADD seen b")
			wantSent(r, "EVAL", wantArrived)
			first.Release()
			c.WantNext(fake.Integer(1), fake.Integer(1))
			rig.Pass(0)
		}
	})
}
