package e2e

import (
	"testing"

	"levee/test/testserver"
)

// Redis 8.4 brought DELEX, and Valkey 9.0 DELIFEQ. So make test-latest and make test-builds
// each see one of them work, and a server that lacks one must be the one to say so.

// A deletion is a command that deletes a string if it has the given value, or any value.
type deletion func(key, value string) command

func deletions() map[string]deletion {
	return map[string]deletion{
		"DELEX":      func(key, _ string) command { return command{"DELEX", key} },
		"DELEX IFEQ": func(key, value string) command { return command{"DELEX", key, "IFEQ", value} },
		"DELIFEQ":    func(key, value string) command { return command{"DELIFEQ", key, value} },
	}
}

// has reports whether the server knows a command.
func (r *topology) has(c command) bool {
	r.t.Helper()
	return dial(r.t, r.server.Addr).do(command{"COMMAND", "INFO", c[0]}) != array(null)
}

// wantDeletion sends a delete, which must remove n keys unless the server lacks the command.
// It reports whether the server has it.
func (s *stack) wantDeletion(c *client, del command, n int) bool {
	s.t.Helper()
	if !s.redis.has(del) {
		c.wantPrefix(del, "-ERR unknown command")
		return false
	}
	c.want(del, integer(n))
	return true
}

func TestNewerDeletesAreTakenUnderEveryRuleOfStrings(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s := newWritableShops(t)
		settingsOf := map[string]string{"shop": "consistency: strong", "plain": "local: {max_bytes: 1MiB}", "through": "write: through"}
		if s.redis.servers == nil {
			settingsOf["behind"] = "write: behind" // a cluster has no backlog
		}
		var rules []string
		for name, settings := range settingsOf {
			rules = append(rules, `name: `+name+`, key: "`+name+`:{id}", table: shop, columns: [id, name], `+settings)
		}
		c, value := s.follow(rules...).dial(), shop(1).body()
		for name := range settingsOf {
			key := name + ":1"
			cache := func() {
				eventually(t, key+" is cached", func() bool { return c.do(cmd("GET %s", key)) == shop(1) && c.number(cmd("PTTL %s", key)) > 1000 })
			}
			for _, del := range deletions() {
				cache()
				if miss := del(key, "other"); len(miss) > 2 && s.wantDeletion(c, miss, 0) {
					s.redis.wantCached(key, shop(1))
				}
				if !s.wantDeletion(c, del(key, value), 1) {
					continue
				}
				s.redis.wantCached(key, null)
				cache()
				if got := c.pipeline(cmd("MULTI"), del(key, value), cmd("EXEC"))[2]; got != array(integer(1)) {
					t.Errorf("%s within MULTI: got %q", del(key, value), got)
				}
				s.redis.wantCached(key, null)
			}
		}
		if got := s.rows(1, 1); got != array(shop(1)) {
			t.Errorf("the row is %q", got)
		}
	})
}

func TestNewerDeleteVoidsALoadEvenIfItFindsNothing(t *testing.T) {
	t.Parallel()
	for name, del := range deletions() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newWritableShops(t)
			gate := s.gate()
			levee := s.serve(throughRule)
			s.writeDuringLoad(gate, levee.dial(), func() { s.wantDeletion(levee.dial(), del("shop:1", shop(1).body()), 0) })
		})
	}
}

func TestConditionOfADeleteSeesNoOldRowUnderAStrongRule(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	_, c := s.followStrongly(strongRule)
	for round := range 20 {
		old := c.do(getShop(1)).body()
		s.rename(1, shopName(100+round))
		s.wantDeletion(c, deletions()[[]string{"DELEX IFEQ", "DELIFEQ"}[round%2]]("shop:1", old), 0)
	}
}

func TestDeleteThatMakesRoomInAFullRedisBeginsTheTwoSecondRuleFirst(t *testing.T) {
	t.Parallel()
	s := newShops(t, 1)
	s.redis = &topology{t: t, server: testserver.NewRedis(t)}
	c, direct := s.serve(shopRule).dial(), dial(t, s.redis.server.Addr)
	direct.want(cmd("SETRANGE shop:1 9000000 x"), integer(9000001))
	direct.want(cmd("CONFIG SET maxmemory 8000000"), ok)
	direct.wantPrefix(cmd("SET other 1"), "-OOM")
	replies := c.pipeline(cmd("DEL shop:1"), cmd("KEYS levee:settling:*"))
	if replies[0] != integer(1) || len(replies[1].elements()) != 1 {
		t.Errorf("got %q", replies)
	}
}

func TestNewerDeletesNeedNoScriptOnHashesCollectionsAndFilters(t *testing.T) {
	t.Parallel()
	s := newStack(t, itemTable, "INSERT INTO item VALUES (1, 1, 'old', 1, 2, 3)")
	s.redis.configure(cmd("ACL SETUSER app on >pw +@all -@scripting ~*"))
	var rules []string
	for _, h := range shapes() {
		rules = append(rules, "name: "+h.kind+", "+h.rule)
	}
	levee := s.serve(rules...)
	c, app, direct := levee.dial(), levee.login("app"), s.redis.dial()
	keys := []string{"seen"}
	c.want(cmd("BF.ADD seen a"), integer(1))
	for _, h := range shapes() {
		c.wantName(h.read(1), "old")
		keys = append(keys, h.key(1))
	}
	for _, key := range keys {
		// A condition fails, or is an error on these types.
		for _, del := range []command{{"DELEX", key, "IFEQ", "x"}, {"DELIFEQ", key, "x"}} {
			app.want(del, direct.do(del))
		}
		direct.want(cmd("EXISTS %s", key), integer(1))
		if s.wantDeletion(app, cmd("DELEX %s", key), 1) {
			direct.want(cmd("EXISTS %s", key), integer(0))
		}
	}
}
