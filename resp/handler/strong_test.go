package handler_test

import (
	"errors"
	"testing"
	"time"

	"levee/test/fake"
	"levee/test/rig"
)

// strongClient returns a client of a strong rule that has row 1 cached, also locally.
func strongClient(r *rig.Rig) *rig.Client {
	r.Log = fake.NewFeed(r.DB)
	r.Start("consistency: strong, local: {max_bytes: 1MiB}")
	rig.Pass(time.Second)
	c := r.Connect()
	copied(r, c)
	return c
}

func TestNoKindOfReadSeesARowFromBeforeACommit(t *testing.T) {
	fresh := fake.Bulk(rig.Row(1, "new"))
	for name, test := range map[string]struct {
		before, after []string
		wants         []string
	}{
		"GET":               {after: []string{"GET shop:1"}, wants: []string{fresh}},
		"MGET":              {after: []string{"MGET shop:2 shop:1"}, wants: []string{fake.Array(rig.Shop(2), fresh)}},
		"MULTI":             {after: []string{"MULTI", "GET shop:1", "EXEC"}, wants: []string{ok, "+QUEUED", fake.Array(fresh)}},
		"an earlier MULTI":  {before: []string{"MULTI", "GET shop:1"}, after: []string{"EXEC"}, wants: []string{fake.Array(fresh)}},
		"WATCH":             {before: []string{"WATCH other"}, after: []string{"GET shop:1"}, wants: []string{fresh}},
		"a peek":            {after: []string{"EXISTS shop:1"}, wants: []string{fake.Integer(0)}},
		"a peek in a MULTI": {before: []string{"MULTI", "EXISTS shop:1"}, after: []string{"EXEC"}, wants: []string{fake.Array(fake.Integer(0))}},
	} {
		for _, logCatchesUp := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				rig.Run(t, func(r *rig.Rig) {
					c := strongClient(r)
					for _, command := range test.before {
						c.Want(command, "+")
					}
					resume := r.Log.Delay()
					r.Shops.Put(rig.Row(1, "new"), "1")
					c.Send(test.after...)
					rig.Pass(time.Millisecond)
					if logCatchesUp {
						resume()
					}
					c.WantNext(test.wants...)
				})
			})
		}
	}
}

func TestPipelineOfStrongHitsCostsOneStatement(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		c := strongClient(r)
		ends, gets := r.Log.Count("End"), len(r.Redis.Received("GET"))
		c.Send("GET shop:1", "MGET shop:1 shop:1", "GET shop:1")
		c.WantNext(rig.Shop(1), "*2", rig.Shop(1))
		if r.Log.Count("End") != ends+1 || len(r.Redis.Received("GET")) != gets {
			r.T.Error("the hits were not local, behind one barrier")
		}
	})
}

func TestAnswerFromBeforeAFailoverOfRedisDoesNotCount(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		c, read := strongClient(r), r.Redis.Hold("GET")
		c.Send("GET shop:2")
		read.Wait()
		r.Keys.Set("shop:2", rig.Row(2, "older"), 0)
		r.Store.Failover()
		read.Release()
		c.WantNext(rig.Shop(2))
	})
}

func TestPeekFailsIfItsOldValueCannotBeDeleted(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		c := strongClient(r)
		r.Log.Delay()
		r.Shops.Delete("1")
		r.Cache.Fail("Invalidate", errors.New("refused"))
		c.Send("EXISTS shop:1", "INCR n", "MULTI", "EXISTS shop:1", "INCR n", "EXEC", "INCR n")
		const why = "rule shop is strong, and cannot delete a value that may be old"
		c.WantNext("-ERR levee: "+why, fake.Integer(1), ok, "-ERR levee: "+why, "+QUEUED", "-EXECABORT", fake.Integer(2))
	})
}

func TestClientsValueIsNeverStoredUnderAStrongRule(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		c := strongClient(r)
		c.Want("SET shop:1 planted EX 60", ok)
		c.Want("GET shop:1", rig.Shop(1))
		c.Want("SET shop:2 planted NX", "-ERR levee: rule shop is strong")
		c.Want("INCR shop:2", "-ERR levee: rule shop is strong")
		r.WantCached("shop:2", "")
		c.Want("DEL shop:1", fake.Integer(1))
	})
}

func TestKeyThatNoRowCanHaveStaysTheApplications(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Log = fake.NewFeed(r.DB)
		r.Start("consistency: strong, ids: {id: {max: 100}}")
		c := r.Connect()
		r.Log.Delay()
		r.Shops.Delete("1")
		c.Want("SET shop:101 mine", ok)
		c.Want("MSET shop:2 old shop:101 lost", "-ERR levee: an MSET")
		c.Want("EXISTS shop:1 shop:101", fake.Integer(1))
		c.Want("MGET shop:1 shop:101", fake.Array("$-1\r\n", fake.Bulk("mine")))
	})
}
