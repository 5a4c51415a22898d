package handler_test

import (
	"testing"
	"time"

	"levee/test/fake"
	"levee/test/rig"
)

func TestGuardedReadsOfAGrantedLoginGoOnWithoutRedis(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		old := granted(r, "")
		r.Redis.Kill()
		rig.Pass(time.Second)
		old.Send("GET shop:1", "MGET shop:2 shop:99", "PING", "GET other", "DEL shop:1", "GET shop:3")
		old.WantNext(rig.Shop(1), fake.Array(rig.Shop(2), null), "+PONG", failed, failed, rig.Shop(3))

		fresh := r.Connect()
		fresh.Send("HELLO 3 AUTH app pw", "CLIENT SETNAME x", "SELECT 0", "GETEX shop:99 EX 5")
		fresh.WantNext("%4", ok, ok, "_")
		r.Connect().Want("GET shop:1", failed)
		r.Connect().Want("AUTH app guess", failed)
	})
}

func TestSilentRedisHoldsAGuardedReadForAThirdOfItsTimeout(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		reader, writer := granted(r, ""), r.Login("default", "secret")
		r.Redis.Hold("")
		began := time.Now()
		reader.Send("GET shop:1")
		writer.Send("INCR n")
		reader.WantNext(rig.Shop(1))
		if waited := time.Since(began); waited > rig.RedisTimeout/2 || writer.HasReply() {
			r.T.Errorf("the read took %v", waited)
		}
		// The INCR may have run, so it is neither answered nor sent again.
		writer.WantNext(rig.Closed)
		if n := len(r.Redis.Received("INCR")); n != 1 {
			r.T.Errorf("INCR was sent %d times", n)
		}
	})
}

func TestLoadingRedisIsAMissForGuardedKeysOnly(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		r.Redis.Reply("GET", "-LOADING Redis is loading\r\n")
		c := r.Connect()
		c.Send("GET shop:1", "GET other")
		c.WantNext(rig.Shop(1), "-LOADING")
	})
}

func TestWhatFollowsAnUnsentChangeOfStateNeverRuns(t *testing.T) {
	for _, change := range []string{"MULTI", "SELECT 5"} {
		rig.Run(t, func(r *rig.Rig) {
			c := granted(r, "")
			r.Redis.Kill()
			rig.Pass(time.Second)
			c.Send(change, "GET shop:1")
			c.WantNext(failed, rig.Closed)
		})
	}
}

func TestStateThatRedisLostClosesItsClient(t *testing.T) {
	for _, command := range []string{"WATCH a", "MULTI", "SUBSCRIBE news", "CLIENT ID"} {
		rig.Run(t, func(r *rig.Rig) {
			r.Start("")
			c, idle := r.Connect(), r.Connect()
			c.Do(command)
			idle.Want("PING", "+PONG")
			r.Redis.Kill()
			c.WantNext(rig.Closed)
			r.Redis.Restart()
			rig.Pass(time.Second)
			idle.Want("INCR n", fake.Integer(1))
		})
	}
}

func TestLoginDuringAnOutageIsPutToRedisAfterwards(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		granted(r, "")
		r.Redis.SetUser("app", fake.RedisUser{Password: "new"})
		silence := r.Redis.Hold("")
		c := r.Login("app", "pw")
		silence.Release()
		rig.Pass(200 * time.Millisecond)
		c.Want("ACL WHOAMI", rig.Closed)
	})
}
