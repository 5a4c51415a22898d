package e2e

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"levee/test/testserver"
)

const wrongType reply = "-WRONGTYPE Operation against a key holding the wrong kind of value\r\n"

func failure(text string) reply { return reply("-" + text + "\r\n") }

func TestFilterCommandsAnswerAsRedisBloomDoes(t *testing.T) {
	t.Parallel()
	yes, no := integer(1), integer(0)
	wantEitherWay(t, func(t *testing.T) *client { return newStack(t).serve().dial() },
		exchange{cmd("BF.EXISTS f a"), no},
		exchange{cmd("BF.CARD f"), integer(0)},
		exchange{cmd("BF.INFO f"), failure("ERR not found")},
		exchange{cmd("BF.INSERT f NOCREATE ITEMS a"), failure("ERR not found")},
		exchange{cmd("bf.add f a"), yes},
		exchange{cmd("SCRIPT FLUSH"), ok},
		exchange{cmd("BF.MADD f a b"), array(no, yes)},
		exchange{cmd("BF.MEXISTS f a c"), array(yes, no)},
		exchange{cmd("BF.INFO f"), array("+Capacity\r\n", integer(100), "+Size\r\n", integer(190), "+Number of filters\r\n", integer(1),
			"+Number of items inserted\r\n", integer(2), "+Expansion rate\r\n", integer(2))},
		exchange{cmd("BF.RESERVE f 0.01 10"), failure("ERR item exists")},
		exchange{cmd("RENAME f g"), ok},
		exchange{cmd("BF.CARD g"), integer(2)},

		exchange{cmd("BF.INSERT n CAPACITY 2 ERROR 0.0001 NONSCALING ITEMS a b a c d"), array(yes, yes, no, failure("ERR non scaling filter is full"))},
		exchange{cmd("BF.ADD n c"), failure("ERR non scaling filter is full")},
		exchange{cmd("BF.INFO n expansion"), array(null)},

		exchange{cmd("BF.RESERVE x high 10"), failure("ERR bad error rate")},
		exchange{cmd("BF.RESERVE x 1 10"), failure("ERR error rate must be in the range (0.000000, 1.000000)")},
		exchange{cmd("BF.RESERVE x 0.1 ten"), failure("ERR bad capacity")},
		exchange{cmd("BF.RESERVE x 0.1 0"), failure("ERR capacity must be in the range [1, 1073741824]")},
		exchange{cmd("BF.RESERVE x 0.1 10 EXPANSION 32769"), failure("ERR expansion must be in the range [0, 32768]")},
		exchange{cmd("BF.RESERVE x 0.1 10 EXPANSION 2 NONSCALING"), failure("Nonscaling filters cannot expand")},
		exchange{cmd("BF.RESERVE x 0.01 1073741824"), failure("ERR levee: the filter would be larger than a Redis string can be")},
		exchange{cmd("BF.ADD x"), failure("ERR wrong number of arguments for 'bf.add' command")},
		exchange{cmd("BF.INSERT x CAPACITY 0 ITEMS a"), failure("Bad capacity")},
		exchange{cmd("BF.INSERT x NOC I a"), failure("ERR not found")},
		exchange{cmd("BF.RESERVE y 0.1 10 OTHER"), ok},
		exchange{cmd("BF.INSERT x CAPACITY 5 ITEMS"), failure("ERR wrong number of arguments for 'bf.insert' command")},
		exchange{withItems(cmd("BF.INSERT x CAPACITY 1 EXPANSION 1 ITEMS"), "", 1, 2000),
			failure("ERR levee: too many items for a filter with so many layers; split the call")},
		exchange{cmd("EXISTS x"), integer(0)},

		exchange{command{"MSET", "empty", "", "text", strings.Repeat("t", 190)}, ok},
		exchange{cmd("RPUSH list a"), integer(1)},
		exchange{cmd("BF.ADD empty a"), wrongType},
		exchange{cmd("BF.ADD text a"), wrongType},
		exchange{cmd("BF.CARD list"), wrongType},
		exchange{cmd("BF.EXISTS list a"), no},
		exchange{cmd("GET text"), bulk(strings.Repeat("t", 190))},

		exchange{cmd("MULTI"), ok},
		exchange{cmd("SCRIPT FLUSH"), queued},
		exchange{cmd("BF.ADD g z"), queued},
		exchange{cmd("BF.RESERVE x 2 10"), queued},
		exchange{cmd("SELECT 1"), queued},
		exchange{cmd("BF.EXISTS g z"), queued},
		exchange{cmd("EXEC"), array(ok, yes, failure("ERR error rate must be in the range (0.000000, 1.000000)"), ok, no)},
	)
}

func TestFilterRepliesInRESP3(t *testing.T) {
	t.Parallel()
	c := newStack(t).serve().dial()
	c.do(cmd("HELLO 3"))
	c.want(cmd("BF.INSERT f NONSCALING ITEMS a a"), array("#t\r\n", "#f\r\n"))
	c.want(cmd("BF.EXISTS f a"), "#t\r\n")
	c.want(cmd("BF.INFO f EXPANSION"), "%1\r\n+Expansion rate\r\n_\r\n")
	c.wantPrefix(cmd("BF.INFO f"), "%5\r\n+Capacity\r\n:100\r\n")
}

// version1 is a stored filter: BF.RESERVE f 0.01 2, then alice, bob and 店.
// Every later release must read it, and this one must write it.
const version1 = "894c5642460d0a0100080002000200000002000000013031323334353637383902008010040019088090780000000000000005820008400032"

func TestStoredFilterFormatIsVersion1(t *testing.T) {
	t.Parallel()
	golden, err := hex.DecodeString(version1)
	check(t, err)
	c := newStack(t).serve().dial()
	c.pipeline(cmd("BF.RESERVE f 0.01 2"), cmd("BF.MADD f alice bob 店"), cmd("SETRANGE f 22 0123456789"))
	if got := hex.EncodeToString([]byte(c.do(cmd("GET f")).body())); got != version1 {
		t.Errorf("stored %s", got)
	}
	c.want(command{"SET", "old", string(golden)}, ok)
	c.want(cmd("BF.MEXISTS old alice bob 店 carol"), array(integer(1), integer(1), integer(1), integer(0)))
	c.want(cmd("BF.CARD old"), integer(3))

	c.do(command{"SETRANGE", "old", "7", "\x02"})
	c.want(cmd("BF.EXISTS old alice"), failure("ERR levee: this filter needs a newer Levee"))
}

func withItems(start command, prefix string, first, last int) command {
	return append(start, forIDs(first, last, func(n int) string { return prefix + strconv.Itoa(n) })...)
}

func TestOverfilledFilterKeepsEveryItemAndItsErrorRate(t *testing.T) {
	t.Parallel()
	const capacity, items, probes = 200, 50 * 200, 50_000
	s := newStack(t)
	clients := []*client{s.serve().dial(), s.serve().dial()}
	for _, rate := range []float64{0.01, 0.001} {
		key, c := fmt.Sprint("f", rate), clients[0]
		c.want(cmd("BF.RESERVE %s %v %d", key, rate, capacity), ok)
		var adders sync.WaitGroup
		for i, c := range clients {
			adders.Go(func() {
				for first := 100 * i; first < items; first += 200 {
					c.wantPrefix(withItems(command{"BF.MADD", key}, "in", first, first+99), "*100\r\n")
				}
			})
		}
		adders.Wait()
		found := func(prefix string, n int) (count int) {
			for first := 0; first < n; first += 5000 {
				count += strings.Count(string(c.do(withItems(command{"BF.MEXISTS", key}, prefix, first, first+4999))), ":1")
			}
			return count
		}
		kept, wrong := found("in", items), float64(found("out", probes))/probes
		t.Logf("at rate %v: %v", rate, wrong)
		if kept != items || wrong > rate {
			t.Errorf("at rate %v: kept %d of %d items, and erred at %v", rate, kept, items, wrong)
		}
	}
}

func TestDumpRoundTripsBetweenLevees(t *testing.T) {
	t.Parallel()
	from, to := newStack(t).serve().dial(), newStack(t).serve().dial()
	from.pipeline(cmd("BF.RESERVE f 0.001 100 EXPANSION 9000"), withItems(cmd("BF.MADD f"), "in", 1, 200))
	chunks := 0
	for iterator := "0"; !t.Failed(); chunks++ {
		next := from.do(command{"BF.SCANDUMP", "f", iterator}).elements()
		iterator = strings.Trim(string(next[0]), ":\r\n")
		if iterator == "0" {
			break
		}
		to.want(command{"BF.LOADCHUNK", "f", iterator, next[1].body()}, ok)
	}
	for _, question := range []command{cmd("BF.INFO f"), withItems(cmd("BF.MEXISTS f"), "in", 1, 400)} {
		to.want(question, from.do(question))
	}
	if chunks < 3 {
		t.Errorf("the dump had only %d chunks", chunks)
	}
	to.want(cmd("BF.LOADCHUNK f 999999999 data"), failure("ERR received bad data"))
	to.wantPrefix(command{"BF.LOADCHUNK", "theirs", "1", strings.Repeat("\x01", 73)}, "-ERR received bad data: ")
}

func TestFilterObeysKeyACLs(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.configure(cmd("ACL SETUSER reader on >pw +@all %%R~f"))
	s.redis.requirePassword("secret")
	levee := s.serve()
	levee.dial().pipeline(cmd("AUTH secret"), cmd("BF.ADD f a"), cmd("BF.ADD other a"))
	c := levee.dial()
	c.wantPrefix(cmd("BF.EXISTS f a"), "-NOAUTH")
	c.want(cmd("AUTH reader pw"), ok)
	c.want(cmd("BF.EXISTS f a"), integer(1))
	c.wantPrefix(cmd("BF.ADD f b"), "-NOPERM")
	c.wantPrefix(cmd("BF.EXISTS other a"), "-NOPERM")
}

func TestNativeFiltersAreRelayedAndLeveesKeepWorking(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.serve().dial().want(cmd("BF.ADD old a"), integer(1))
	stored := s.redis.do(cmd("GET old")).body()

	// Set commands stand in for the module's.
	s.redis = &topology{t: t, server: testserver.NewRedis(t, "--rename-command", "SADD", "BF.ADD", "--rename-command", "SISMEMBER", "BF.EXISTS")}
	s.redis.configure(command{"SET", "old", stored})
	c := s.serve().dial()
	got := c.pipeline(cmd("BF.ADD new a"), cmd("TYPE new"), cmd("BF.EXISTS new a"), cmd("RENAME old moved"), cmd("BF.EXISTS moved a"), cmd("BF.ADD moved b"))
	if want := array(integer(1), "+set\r\n", integer(1), ok, integer(1), integer(1)); array(got...) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

const seededRule = shopRule + ", index: {filter: ids, confirm: false}"

func TestAnnouncedRowIsFoundOnEveryInstanceEvenIfTheFilterIsLost(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	a, b := s.serve(seededRule).dial(), s.serve(seededRule).dial()
	for i, lose := range []func(){
		func() {},
		func() { a.want(cmd("FLUSHALL"), ok) },
		func() { s.redis.do(cmd("DEL ids")); a.do(cmd("BF.ADD ids 999")) },
	} {
		id := 100 - i
		s.exec(insertShops(id, id, 1))
		a.want(cmd("BF.ADD ids %d", id), integer(1))
		lose()
		b.want(getShop(id), shop(id))
	}
	b.want(cmd("BF.MEXISTS ids 3 4000"), array(integer(1), integer(0)))
}

func TestRestartFromAnOlderSnapshotHidesNoAnnouncedRow(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(seededRule).dial()
	c.want(cmd("SAVE"), ok)
	s.exec(insertShops(50, 50, 1))
	c.want(cmd("BF.ADD ids 50"), integer(1))
	check(t, s.redis.server.Restart())
	eventually(t, "Redis is back", func() bool { return c.do(cmd("EXISTS ids")) == integer(1) })
	c.want(getShop(50), shop(50))
}

func TestSeededRejectionsCostNoSQL(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	levee := s.serve(seededRule)
	c := levee.dial()
	free := func() bool {
		sql := s.meter()
		c.pipeline(forIDs(1000, 1100, getShop)...)
		return len(sql.statements().ForRules()) == 0
	}
	if !free() {
		t.Error("rejections cost SQL")
	}
	c.want(cmd("FLUSHALL"), ok)
	if free() {
		t.Error("a lost filter was trusted")
	}
	eventually(t, "the new filter is trusted", free)
}

func TestAnnouncementEndsCachedAbsence(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(seededRule).dial()
	s.exec("DELETE FROM shop WHERE id = 3")
	c.want(getShop(3), null)
	s.exec(insertShops(3, 3, 1))
	c.do(cmd("BF.ADD ids 3"))
	c.want(getShop(3), shop(3))
}

func TestFewItemsAreTestedWithoutAScriptAndAsTheScriptWould(t *testing.T) {
	onBothTopologies(t, func(t *testing.T) {
		s := newStack(t)
		c := s.serve().dial()
		// In a transaction, every test is a script.
		compare := func(key string) {
			t.Helper()
			tests := []command{withItems(cmd("BF.MEXISTS %s", key), "in", 28, 31)}
			for i := range 60 {
				tests = append(tests, cmd("BF.EXISTS %s in%d", key, i))
			}
			replies := c.pipeline(slices.Concat([]command{cmd("MULTI")}, tests, []command{cmd("EXEC")})...)
			for i, want := range replies[len(replies)-1].elements() {
				c.want(tests[i], want)
			}
		}
		for _, options := range []string{"0.2 100", "0.1 4 EXPANSION 3", "0.25 40 NONSCALING", "0.01 1 EXPANSION 1", "0.001 5000000"} {
			c.pipeline(cmd("DEL f"), cmd("BF.RESERVE f %s", options), withItems(cmd("BF.MADD f"), "in", 0, 3))
			compare("f")
			c.do(withItems(cmd("BF.MADD f"), "in", 4, 29))
			compare("f")
		}
		c.pipeline(cmd("SET text %s", strings.Repeat("\xff", 999)), cmd("LPUSH list a"))
		for _, key := range []string{"text", "list", "missing"} {
			compare(key)
		}

		c.pipeline(cmd("BF.ADD g a"), cmd("BF.EXISTS g a"))
		scripts := func() []string {
			return regexp.MustCompile(`evalsha_ro:calls=\d+`).FindAllString(s.redis.fromAll(cmd("INFO commandstats")), -1)
		}
		before := scripts()
		c.want(cmd("BF.MEXISTS g a b"), array(integer(1), integer(0)))
		if after := scripts(); !slices.Equal(before, after) {
			t.Errorf("Redis counts %s, after %s", after, before)
		}
	})
}

func TestFilterNeedsNoRightToBitfieldRO(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.configure(cmd("ACL SETUSER app on >pw ~* +@all -bitfield_ro"))
	s.redis.configure(cmd("ACL SETUSER plain on >pw ~* +@all -@scripting"))
	c := s.serve().dial()
	c.pipeline(cmd("BF.ADD f a"), cmd("BF.EXISTS f a"), cmd("AUTH app pw"))
	c.want(cmd("BF.EXISTS f a"), integer(1))
	if log := s.redis.do(cmd("ACL LOG")); log != array() {
		t.Errorf("Redis has logged %q", log)
	}
	c = s.serve().dial()
	c.want(cmd("AUTH plain pw"), ok)
	c.wantPrefix(cmd("BF.EXISTS missing a"), "-NOPERM")
}

func TestRefusedReadOfBitsIsNotTriedAgain(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.configure(cmd("ACL SETUSER app on >pw ~* +@all -bitfield_ro"))
	s.redis.configure(cmd("ACL SETUSER default -acl|dryrun"))
	c := s.serve().dial()
	c.pipeline(cmd("BF.ADD f a"), cmd("AUTH app pw"))
	for range 5 {
		c.want(cmd("BF.EXISTS f a"), integer(1))
	}
	stats := regexp.MustCompile(`cmdstat_bitfield_ro:.*rejected_calls=\d+`).FindString(s.redis.fromAll(cmd("INFO commandstats")))
	if !strings.HasSuffix(stats, "rejected_calls=1") {
		t.Errorf("Redis counts %q", stats)
	}
}

func TestSubscriberCannotTestAFilter(t *testing.T) {
	t.Parallel()
	c := newStack(t).serve().dial()
	c.pipeline(cmd("BF.ADD f a"), cmd("BF.EXISTS f a"), cmd("SUBSCRIBE news"))
	c.wantPrefix(cmd("BF.EXISTS f a"), "-ERR Can't execute")
}
