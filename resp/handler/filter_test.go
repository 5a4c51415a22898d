package handler_test

import (
	"strings"
	"testing"

	"levee/test/fake"
	"levee/test/rig"
)

// forgetful makes Redis run only the scripts that come with their source.
func forgetful(r *rig.Rig, reply string) {
	for _, suffix := range []string{"", "_RO"} {
		r.Redis.Reply("EVALSHA"+suffix, "-NOSCRIPT No matching script\r\n")
		r.Redis.Reply("EVAL"+suffix, reply)
	}
}

func TestForgottenScriptIsSentAgainWithoutReorderingCommands(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("")
		forgetful(r, fake.Array(fake.Integer(1)))
		c := r.Connect()
		c.Send("BF.ADD seen a", "ECHO between", "BF.EXISTS seen a", "BF.ADD")
		c.WantNext(fake.Integer(1), fake.Bulk("between"), fake.Integer(1), "-ERR wrong number")
		c.Want("BF.EXISTS seen a", fake.Integer(1))
		var order []string
		for _, command := range r.Redis.Received("E") {
			order = append(order, strings.Fields(command.Text)[0])
		}
		if got := strings.Join(order, " "); got != "EVAL ECHO EVAL_RO EVALSHA_RO EVAL_RO" {
			r.T.Errorf("Redis received %s", got)
		}
	})
}

func TestAnnouncementVoidsItsRowsKey(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Start("index: {filter: ids}")
		forgetful(r, fake.Array(fake.Integer(1)))
		overtake(r, func() { r.Connect().Want("BF.ADD ids 1", fake.Integer(1)) })
	})
}

func TestNativeFilterIsRelayedUnlessLeveeMadeIt(t *testing.T) {
	rig.Run(t, func(r *rig.Rig) {
		r.Redis.Script("COMMAND", func(_ *fake.RedisConn, args []string) string {
			if len(args) > 1 {
				return fake.Array(fake.Array(fake.Bulk("bf.add")))
			}
			return ""
		})
		r.Redis.Script("TYPE", func(_ *fake.RedisConn, args []string) string {
			return map[string]string{"levees": "+string\r\n", "native": "+MBbloom--\r\n", "hidden": "-NOPERM no\r\n"}[args[1]]
		})
		r.Redis.Reply("BF.ADD", "+native\r\n")
		forgetful(r, fake.Array(fake.Integer(1)))
		r.Start("")
		c := r.Connect()
		c.Send("BF.ADD native a", "BF.ADD levees a", "BF.ADD hidden a")
		c.WantNext("+native", fake.Integer(1), failed+"cannot tell whose filter")
	})
}
