package handler_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/test/fake"
	"levee/test/rig"
	"levee/wire"
)

func field(reply, name string) string { return string(wire.Frame(reply).Field(name).Text()) }

func TestLeveesCommandsDescribeAndActOnARule(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Shops.SetWarm(backend.ID{"1"})
		r.Start(`warm: "SELECT 1"`)
		c := r.Connect()
		r.Shops.Put(rig.Row(1, "new"), "1")
		if got := c.Do("LEVEE.EXPLAIN shop:1"); field(got, "database") != "differs" || field(got, "differences") != "name" {
			r.T.Errorf("got %q", got)
		}
		c.Want("LEVEE.EXPLAIN other", "*4\r\n"+fake.Bulk("rule")+fake.Bulk(""))
		c.Want("LEVEE.WARM shop", fake.Integer(1))
		c.Want("LEVEE.REBUILD shop", ok)
		c.Want("LEVEE.REBUILD other", failed+"no such rule")
		c.Want("LEVEE.DEAD shop", failed+"the rule does not write behind")
		c.Want("LEVEE.HELP me", "-ERR wrong number")
		c.Want("HELLO 3", "%")
		c.Want("LEVEE.STATS", "%1\r\n"+fake.Bulk("shop")+"%")
	})
}

func TestLeveesCommandsNeedRedissYes(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Redis.SetUser("narrow", fake.RedisUser{Password: "pw", Prefix: "shop:l"})
		r.Redis.SetUser("reader", fake.RedisUser{Password: "pw", ReadOnly: true})
		r.Start("")
		for _, command := range []string{"LEVEE.EXPLAIN shop:1", "LEVEE.STATS", "LEVEE.WARM shop"} {
			r.Login("narrow", "pw").Want(command, "-NOPERM")
		}
		r.Login("reader", "pw").Want("LEVEE.REBUILD shop", "-NOPERM")
		r.Redis.Disable("ACL")
		r.Connect().Want("LEVEE.STATS", failed+"cannot tell")
	})
}

func TestDeadLettersAreListedRetriedAndDiscarded(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		clash := errors.New("clash")
		r.Shops = r.DB.CreateTable("shop", fake.Schema{Constraint: func(_ backend.ID, value string) error {
			if strings.Contains(value, "bad") {
				return clash
			}
			return nil
		}})
		r.Keys.AddUntrackedLetter("shop", "shop:4", rig.Row(4, "inherited"), "clash")
		r.Start("write: behind")
		c := r.Connect()
		for _, set := range []string{"shop:1 " + rig.Row(1, "bad"), "shop:2 " + rig.Row(2, "bad"), "shop:2 " + rig.Row(2, "later")} {
			c.Want("SET "+set, ok)
			rig.Pass(time.Second)
		}
		letters := wire.Frame(c.Do("LEVEE.DEAD shop")).Elements()
		if len(letters) != 3 {
			r.T.Fatalf("the letters are %q", letters)
		}
		clash = nil
		c.Want("LEVEE.RETRY shop", failed+"queued 1, and left 2, of which 1 have no record")
		c.Want("LEVEE.RETRY shop "+field(string(letters[0]), "id"), fake.Integer(1))
		c.Want("LEVEE.RETRY shop", failed+"queued 0, and left 1 whose keys have been written since")
		c.Want("LEVEE.DISCARD shop "+field(string(letters[2]), "id"), fake.Integer(1))
		rig.Pass(time.Second)
		c.Want("MGET shop:1 shop:2 shop:4", fake.Array(fake.Bulk(rig.Row(1, "bad")), fake.Bulk(rig.Row(2, "later")), fake.Bulk(rig.Row(4, "inherited"))))
		c.Want("LEVEE.DEAD shop", "*0")
	})
}
