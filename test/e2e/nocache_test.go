package e2e

import (
	"context"
	"strings"
	"sync"
	"testing"
)

func TestRowsOfAnotherTypeFailTheCheckAndAreNotServed(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		a := newAdopter(t, shopTable, insertShops(1, 10, 1))
		a.redis.dial().pipeline(cmd("HSET shop:1 name a"), cmd("HSET shop:2 name b"), cmd("ZADD shop:3 1 c"))
		yaml := a.init(a.redis.server.URL(), "shop", "shop:{id}")
		wantPhrases(t, yaml, "mode: shadow", "type: hash", "Do not serve", `zset (1 key, such as "shop:3")`)
		a.check(a.config(shopRule), 1, "FAIL  keys that stand for rows hold another type", `hash (2 keys, such as "shop:1")`, `zset (1 key, such as "shop:3")`)
	})
}

func TestApplicationsOwnKeysAreNamedAndKeepInitFromServing(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, userTable, userRows)
	a.redis.do(cmd("RPUSH user:queue job"))
	yaml := a.init(a.redis.server.URL(), "user", "user:{name}")
	wantPhrases(t, yaml, "mode: shadow")
	a.check(yaml, 0, "warn  keys of other types match the rule", `list (1 key, such as "user:queue")`)
}

func TestInitDoesNotServeKeysThatItCouldNotLookFor(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, shopTable, insertShops(1, 10, 1))
	fill := command{"EVAL", "for i = ARGV[1], ARGV[1] + 99999 do redis.call('SET', i, '') end", "0"}
	for _, first := range strings.Fields("0 1e5 2e5 3e5 4e5 5e5 6e5 7e5 8e5 9e5 1e6") {
		a.redis.do(append(fill, first))
	}
	yaml := a.init(a.redis.server.URL(), "shop", "shop:{id}")
	wantPhrases(t, yaml, "mode: shadow", "too many to look at all")
	a.check(yaml, 0, "warn  no cached value was found to compare")
}

const (
	stockTable = "CREATE TABLE stock (id INT PRIMARY KEY, n INT NOT NULL)"
	stockRows  = "INSERT INTO stock VALUES (1, 1000), (2, 1000)"
	stockRule  = `name: stock, key: "stock:{id}", table: stock, value: {column: n}`
	sellOne    = "if tonumber(redis.call('GET', KEYS[1])) > 0 then return redis.call('DECRBY', KEYS[1], 1) end"
	editsSeen  = `levee_changed_in_place_total{rule="stock"}`
)

// meanwhile repeats step until stop is called.
func meanwhile(t *testing.T, step func()) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			step()
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

func TestCheckNoticesKeysThatAreChangedInPlace(t *testing.T) {
	t.Parallel()
	for name, set := range map[string]string{"for ever": "SET stock:1 1000000000", "with a TTL": "SET stock:1 1000000000 EX 600"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newAdopter(t, stockTable, stockRows)
			c := a.redis.dial()
			c.do(strings.Fields(set))
			a.check(a.config(stockRule), 0, "warn  numbers that never expire or differ from their row may be counters", "no cache")
			defer meanwhile(t, func() { c.do(command{"EVAL", sellOne, "1", "stock:1"}) })()
			a.check(a.config(stockRule), 1, `FAIL  values are changed in place (1 key, such as "stock:1"): these are no cache`)
		})
	}
}

func TestCheckAcceptsNumbersThatFollowTheirRow(t *testing.T) {
	t.Parallel()
	a := newAdopter(t, stockTable, stockRows)
	c, n := a.redis.dial(), 1000
	c.do(cmd("SET stock:1 1000 EX 600"))
	if out := a.check(a.config(stockRule), 0); strings.Contains(out, "no cache") {
		t.Errorf("check raised an alarm:\n%s", out)
	}
	defer meanwhile(t, func() {
		n++
		if _, err := a.db.Admin.Exec("UPDATE stock SET n = ? WHERE id = 1", n); err != nil {
			t.Error(err)
		}
		c.do(cmd("SET stock:1 %d EX 600", n))
	})()
	a.check(a.config(stockRule), 0)
}

func TestRuleSaysThatKeysChangedInPlaceAreNoCache(t *testing.T) {
	t.Parallel()
	script := func(source string) func(*client) command {
		return func(c *client) command {
			return command{"EVALSHA", c.do(command{"SCRIPT", "LOAD", source}).body(), "1", "stock:1"}
		}
	}
	plain := func(text string) func(*client) command {
		return func(*client) command { return strings.Fields(text) }
	}
	for name, test := range map[string]struct {
		mode  string
		write func(direct *client) command
	}{
		"DECRBY":           {"shadow", plain("DECRBY stock:1 2")},
		"APPEND":           {"shadow", plain("APPEND stock:1 0")},
		"SETRANGE":         {"serve", plain("SETRANGE stock:1 0 2")},
		"script":           {"shadow", script(sellOne)},
		"cluster/script":   {"serve", script(sellOne)},
		"script that SETs": {"serve", script("redis.call('SET', KEYS[1], redis.call('GET', KEYS[1]) - 1)")},
		"script's source":  {"shadow", plain("EVAL redis.call('setrange',KEYS[1],0,'x') 1 stock:1")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, stockTable, stockRows)
			levee, direct := s.serve(stockRule+", mode: "+test.mode), s.redis.dial()
			if test.mode == "shadow" {
				direct.want(cmd("SET stock:1 1000"), ok)
			}
			c := levee.dial()
			c.want(cmd("GET stock:1"), bulk("1000"))
			c.do(test.write(direct))
			eventually(t, "the change is counted", func() bool { return levee.metric(editsSeen) == 1 })
			_, err := levee.WaitForLog(`in place, so these are no cache.* key=stock:1 `)
			check(t, err)
		})
	}
}

func TestShadowNoticesAScriptThatBuildsItsOwnKey(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s := newStack(t, stockTable, stockRows)
		s.redis.dial().want(cmd("SET stock:1 1000000"), ok)
		levee := s.serve(stockRule + ", mode: shadow")
		c := levee.dial()
		defer meanwhile(t, func() {
			c.do(command{"EVAL", "return redis.call('DECR', 'stock:' .. ARGV[1])", "1", "{stock:1}orders", "1"})
		})()
		_, err := levee.WaitForLog(`in place, so these are no cache.* key=stock:1 command=unseen`)
		check(t, err)
	})
}

func TestReplacingDeletingAndTheApplicationsCountersRaiseNoAlarm(t *testing.T) {
	t.Parallel()
	for name, writes := range map[string][]command{
		"delete":      {cmd("EVAL redis.call('DEL',KEYS[1]);redis.call('INCR',KEYS[2]) 2 stock:1 deletes"), cmd("GET stock:1")},
		"replace":     {cmd("EVAL redis.call('SET',KEYS[1],ARGV[1]) 1 stock:1 7")},
		"constant":    {cmd("EVAL redis.call('SET',KEYS[1],'7') 1 stock:1")},
		"read":        {cmd("EVAL return(redis.call('GET',KEYS[1])) 1 stock:1"), cmd("SET stock:1 7")},
		"own counter": {cmd("INCR stock:99")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, stockTable, stockRows)
			levee := s.serve(stockRule)
			c := levee.dial()
			c.want(cmd("GET stock:1"), bulk("1000"))
			s.exec("UPDATE stock SET n = 999")
			for _, write := range writes {
				c.do(write)
			}
			// Writes are judged in turn, and only the first alarm is logged.
			eventually(t, "a true change is logged", func() bool {
				c.do(cmd("INCR stock:2"))
				return strings.Contains(levee.Log(), "no cache")
			})
			wantPhrases(t, levee.Log(), "key=stock:2 command=incr")
		})
	}
}

func TestShadowTellsTheFillOfACollectionFromAChangeInPlace(t *testing.T) {
	t.Parallel()
	for kind, test := range map[string]struct{ value, fill, change string }{
		"hash": {"columns: [n]", "HMSET stock:1 n 1000", "HINCRBY stock:2 n -1"},
		"list": {"value: {column: n}", "RPUSH stock:1 1000", "RPUSH stock:2 1000"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, stockTable, stockRows)
			levee := s.serve(`name: stock, key: "stock:{id}", table: stock, mode: shadow, type: ` + kind + ", " + test.value)
			c := levee.dial()
			c.do(strings.Fields(test.fill))
			// Writes are judged in turn, and only the first alarm is logged.
			eventually(t, "a true change is logged", func() bool {
				c.do(strings.Fields(test.change))
				return strings.Contains(levee.Log(), "no cache")
			})
			wantPhrases(t, levee.Log(), "key=stock:2 ")
		})
	}
}
