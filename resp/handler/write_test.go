package handler_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"levee/test/fake"
	"levee/test/rig"
)

// overtake has write run while a load of shop 1 has read the old row, and wants that
// row never to be served again.
func overtake(r *rig.Rig, write func()) {
	r.T.Helper()
	reader, load := r.Connect(), r.DB.HoldAfter("Load")
	reader.Send("GET shop:1")
	load.Wait()
	r.Shops.Put(rig.Row(1, "new"), "1")
	write()
	load.Release()
	reader.Receive()
	reader.Want("GET shop:1", fake.Bulk(rig.Row(1, "new")))
}

func TestFillAfterAClientsDeleteIsRefused(t *testing.T) {
	for _, writes := range [][]string{{"DEL shop:1"}, {"MULTI", "DEL shop:1", "EXEC"}, {"EVAL script 1 shop:1"}, {"UNHEARD.OF shop:1"}} {
		rig.Run(t, func(r *rig.Rig) {
			r.Start("")
			overtake(r, func() {
				writer := r.Connect()
				writer.Send(writes...)
				for range writes {
					writer.Receive()
				}
			})
		})
	}
}

func TestTransactionVoidsAtItsEnd(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		writer := r.Connect()
		writer.Send("MULTI", "DEL shop:1")
		writer.WantNext(ok, queued)
		rig.Pass(time.Minute)
		overtake(r, func() { writer.Want("EXEC", "*1") })
	})
}

func TestWriteWaitsForItsVoidAndFailsWithIt(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.SeparateUsers()
		r.Start("")
		c, void := r.Connect(), r.Cache.HoldBefore("Void")
		c.Send("SET shop:1 mine")
		void.Wait()
		synctest.Wait()
		r.WantCached("shop:1", "")
		void.Release()
		c.WantNext(ok)

		r.Cache.FailNext("Void", errors.New("no"))
		c.Send("SET shop:1 lost", "SET other kept")
		c.WantNext(failed, ok)
		r.WantCached("shop:1", "mine")
	})
}

func TestRefusedWriteVoidsNothing(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.RequirePassword()
		r.Redis.SetUser("reader", fake.RedisUser{Password: "pw", ReadOnly: true})
		r.Start("")
		r.Connect().Want("DEL shop:1", "-NOAUTH")
		r.Login("reader", "pw").Want("DEL shop:1", "-NOPERM")
		if n := r.Cache.Count("Void") + len(r.Redis.Received("DEL levee:")); n != 0 {
			r.T.Errorf("%d voids", n)
		}
	})
}

func TestWriteThatRunsAgainstRedissWordStillVoids(t *testing.T) {
	for _, writes := range [][]string{{"DEL shop:1"}, {"MULTI", "DEL shop:1", "EXEC"}} {
		rig.Run(t, func(r *rig.Rig) {
			r.Start("")
			r.Redis.Reply("ACL", fake.Bulk("no permissions"))
			overtake(r, func() {
				writer := r.Connect()
				writer.Send(writes...)
				for range writes {
					writer.Receive()
				}
			})
		})
	}
}

func TestStreamedClientStillVoidsAndCannotLogIn(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		c := r.Connect()
		c.Want("SYNC", "-ERR unknown command")
		overtake(r, func() { c.Want("DEL shop:1", fake.Integer(0)) })
		c.Want("AUTH x", failed+"a connection that has sent SYNC")
	})
}

func TestSetOfAWritingRuleReachesTheRowOrNothing(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Redis.SetUser("reader", fake.RedisUser{Password: "pw", ReadOnly: true})
		r.Start("write: through")
		c, row := r.Connect(), func(id int) string { return rig.Row(id, "set") }
		c.Send("SET shop:1 "+row(1), "SETEX shop:2 9 "+row(2), "MSET shop:3 "+row(3)+" shop:4 "+row(4), "MGET shop:1 shop:2 shop:3 shop:4")
		c.WantNext(ok, ok, ok, fake.Array(fake.Bulk(row(1)), fake.Bulk(row(2)), fake.Bulk(row(3)), fake.Bulk(row(4))))

		for _, refused := range []string{"SET shop:5 " + row(5) + " NX", "INCR shop:5", "MSET shop:5 " + row(5) + " other 1", "SWAPDB 0 1"} {
			c.Want(refused, failed)
		}
		c.Send("MULTI", "SET shop:5 "+row(5), "EXEC")
		c.WantNext(ok, failed, "-EXECABORT")
		r.Login("reader", "pw").Want("SET shop:5 "+row(5), "-NOPERM")
		for _, unclear := range []string{"+MAYBE\r\n", "-ERR unknown command\r\n"} {
			r.Redis.Reply("ACL", unclear)
			c.Want("SET shop:5 "+row(5), failed+"cannot tell")
		}
		c.Want("GET shop:5", rig.Shop(5))
	})
}

func TestUserWhoWasMadeAnewWritesNoRowOnItsOldPassword(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Redis.SetUser("app", fake.RedisUser{Password: "old"})
		r.Start("write: through")
		c := r.Login("app", "old")
		r.Redis.Kill()
		r.Redis.SetUser("app", fake.RedisUser{Password: "new"})
		r.Redis.Restart()
		rig.Pass(time.Second)
		c.Want("SET shop:1 "+rig.Row(1, "stolen"), failed+"login refused")
	})
}

func TestQueuedWritesAreSafeFromClients(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("write: behind")
		c, stall := r.Connect(), r.DB.Stall("Apply")
		c.Want("SET shop:1 "+rig.Row(1, "set"), ok)
		c.Want("FLUSHALL", failed+"that would drop 1 writes")
		c.Want("DEL levee:behind:shop", failed+"keys that start with")
		stall.Release()
		rig.Pass(time.Second)
		c.Want("FLUSHALL", ok)
		c.Want("GET shop:1", fake.Bulk(rig.Row(1, "set")))
	})
}

func TestWAITCoversWritesOnOtherConnections(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.RequirePassword()
		r.Redis.SetUser("app", fake.RedisUser{Password: "pw", Prefix: "app:"})
		r.Start("")
		c := r.Login("app", "pw")
		c.Send("SET app:1 x", "WAIT 1 0", "ACL WHOAMI")
		c.WantNext(ok, fake.Integer(0), fake.Bulk("app"))
		if cover := r.Redis.Received("SET levee:wait"); len(cover) != 1 || cover[0].Conn != r.Redis.Received("WAIT")[0].Conn {
			r.T.Errorf("the writes before WAIT are %v", cover)
		}
	})
}
