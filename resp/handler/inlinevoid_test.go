package handler_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"levee/backend"
	"levee/test/fake"
	"levee/test/rig"
)

// refuseSideKeys has Redis refuse a command on Levee's own keys.
func refuseSideKeys(r *rig.Rig, command, refusal string) {
	r.Redis.Script(command, func(_ *fake.RedisConn, args []string) string {
		if strings.HasPrefix(args[1], "levee:") {
			return refusal
		}
		return ""
	})
}

func TestVoidTravelsInFrontOfItsWrite(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c, void := r.Connect(), r.Redis.Hold("DEL levee:lease:")
		c.Send("SET shop:1 mine")
		void.Wait()
		synctest.Wait()
		sent := append(r.Redis.Received("DEL levee:lease:"), r.Redis.Received("SET shop:1")...)
		if len(sent) != 2 || sent[0].Conn != sent[1].Conn || r.Cache.Count("Void") != 0 {
			r.T.Errorf("Redis has got %v, and the cache %d voids", sent, r.Cache.Count("Void"))
		}
		void.Release()
		c.WantNext(ok)
	})
}

func TestClientWhoseConnectionCannotCarryAVoidWaitsForIt(t *testing.T) {
	for _, before := range []string{"AUTH app pw", "CLIENT TRACKING ON"} {
		rig.Run(t, func(r *rig.Rig) {
			r.Redis.SetUser("app", fake.RedisUser{Password: "pw", Prefix: "shop:"})
			r.Start("")
			writer := r.Connect()
			writer.Want(before, ok)
			overtake(r, func() { writer.Want("DEL shop:1", ":0") })
			if sent := r.Redis.Received("DEL levee:"); len(sent) > 0 {
				r.T.Errorf("after %s, Redis has got %v", before, sent)
			}
		})
	}
}

func TestWriteThatRunsWithoutItsInlineVoidClosesTheClient(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		refuseSideKeys(r, "DEL", "-BUSY a script is running\r\n")
		overtake(r, func() {
			writer := r.Connect()
			writer.Send("PING", "DEL shop:1", "PING")
			writer.WantNext("+PONG", rig.Closed)
		})
		r.Connect().Want("DEL shop:1", ":1")
		rig.Pass(time.Minute)
		r.Redis.Reply("DEL", "")
		r.Connect().Want("DEL shop:1", ":0")
		if n := len(r.Redis.Received("DEL levee:")); n != 2 {
			r.T.Errorf("%d voids went inline, want the first and the last", n)
		}
	})
}

func TestWriteThatRedisRefusesWithItsVoidGetsRedissError(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		r.Redis.Reply("DEL", "-BUSY a script is running\r\n")
		c := r.Connect()
		c.Send("DEL shop:1", "PING")
		c.WantNext("-BUSY", "+PONG")
	})
}

func TestInlineVoidBeginsTheTwoSecondRule(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c := r.Connect()
		c.Send("DEL shop:1", "GET shop:1")
		c.WantNext(":0", rig.Shop(1))
		rig.Pass(3 * time.Second)
		r.WantCached("shop:1", "")
	})
}

func TestNoLeaseIsReservedWhileAnInlineVoidMayEndIt(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c := r.Connect()
		c.Want("GET shop:2", rig.Shop(2))
		rig.Pass(time.Second) // for the grant that a reservation needs
		leases, void := r.Cache.Count("Lease"), r.Redis.Hold("EVAL")
		c.Send("DEL shop:1", "GET shop:3", "GET shop:1")
		void.Wait()
		synctest.Wait()
		if r.Cache.Count("Lease") == leases {
			r.T.Fatal("the lease of the other key has not been reserved")
		}
		other := r.Store.Instance()
		claims := []backend.LeaseRequest{{Key: "shop:1", Mode: backend.ToFill}}
		if got, _ := other.Lease(r.T.Context(), 0, other.NewToken(), time.Millisecond, claims); got[0].Status != backend.Leased {
			r.T.Errorf("the deleted key's lease has the status %d", got[0].Status)
		}
		void.Release()
		c.WantNext(":0", rig.Shop(3), rig.Shop(1))
	})
}
