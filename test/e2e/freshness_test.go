package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"
)

const renameShop1 = "UPDATE shop SET name = 'new' WHERE id = 1"

func TestOvertakenLoadNeverBringsTheOldRowBack(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		writes []command
		want   reply
	}{
		"DEL":         {[]command{cmd("DEL shop:1")}, shopNamed(1, "new")},
		"UNLINK":      {[]command{cmd("UNLINK shop:1")}, shopNamed(1, "new")},
		"SET":         {[]command{cmd("SET shop:1 mine")}, bulk("mine")},
		"SET and DEL": {[]command{cmd("SET shop:1 mine"), cmd("DEL shop:1")}, shopNamed(1, "new")},
		"MULTI":       {[]command{cmd("MULTI"), cmd("DEL shop:1"), cmd("EXEC")}, shopNamed(1, "new")},
		"script":      {[]command{cmd("EVAL redis.call('DEL',KEYS[1]) 1 shop:1")}, shopNamed(1, "new")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShops(t, 10)
			other := s.serve(shopRule)
			gate := s.gate()
			slow := s.serve(shopRule)

			hold := gate.Hold(shopName(1))
			early := slow.dial()
			early.send(getShop(1))
			hold.Wait(t)
			s.exec(renameShop1)
			for _, got := range other.dial().pipeline(tc.writes...) {
				if got.startsWith("-") {
					t.Fatalf("the write failed: %q", got)
				}
			}

			late := slow.dial()
			misses := s.redis.misses()
			late.send(getShop(1))
			eventually(t, "the late reader has been to Redis", func() bool {
				return s.redis.misses() > misses || slow.reads("hit") > 0
			})
			hold.Release()

			late.wantNext(tc.want)
			if got := early.receive(); got != shop(1) && got != tc.want {
				t.Errorf("the early reader got %q, want the old or the new value", got)
			}
			early.want(getShop(1), tc.want)
			other.dial().want(getShop(1), tc.want)
		})
	}
}

func TestFillAfterDeleteIsRefused(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	writer := s.serve(shopRule).dial()
	gate := s.gate()
	reader := s.serve(shopRule).dial()

	hold := gate.Hold(shopName(1))
	reader.send(getShop(1))
	hold.Wait(t)
	s.exec(renameShop1)
	writer.want(cmd("DEL shop:1"), integer(0))
	hold.Release()
	reader.receive()
	writer.want(getShop(1), shopNamed(1, "new"))
}

func TestDeleteBeforeCommitLeavesNoOldRow(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule).dial()
	c.want(getShop(1), shop(1))

	tx := s.uncommitted(renameShop1)
	c.want(cmd("DEL shop:1"), integer(1))
	c.want(getShop(1), shop(1))
	s.redis.wantCached("shop:1", null)
	check(t, tx.Commit())
	c.want(getShop(1), shopNamed(1, "new"))
}

func TestDeleteBeforeUpdateHealsWithinThreeSeconds(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	writer, reader := s.serve(shopRule).dial(), s.serve(shopRule).dial()
	reader.want(getShop(1), shop(1))

	writer.want(cmd("DEL shop:1"), integer(1))
	reader.want(getShop(1), shop(1))
	s.exec(renameShop1)
	within(t, 3*time.Second, "the new row is served", func() bool { return reader.do(getShop(1)) == shopNamed(1, "new") })
	eventually(t, "fills last their whole TTL again", func() bool {
		reader.want(getShop(1), shopNamed(1, "new"))
		return reader.number(cmd("TTL shop:1")) > 60
	})
}

func TestLockedRowIsServedButOnlyItsBatchIsCached(t *testing.T) {
	t.Parallel()
	s := newShops(t, 3)
	c := s.serve(shopRule).dial()
	tx := s.uncommitted(renameShop1)
	c.want(cmd("MGET shop:1 shop:2 shop:3"), array(shop(1), shop(2), shop(3)))
	s.redis.wantCached("shop:1", null)
	s.redis.wantCached("shop:2", shop(2))
	s.redis.wantCached("shop:3", shop(3))
	check(t, tx.Commit())
	c.want(getShop(1), shopNamed(1, "new"))
}

func TestSlidingExpiryDoesNotProlongAProvisionalFill(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule).dial()
	c.do(cmd("DEL shop:1"))
	c.want(cmd("GETEX shop:1 EX 1800"), shop(1))
	s.exec("UPDATE shop SET name = 'new' WHERE id = 1")
	eventually(t, "the new row is read", func() bool { return c.do(cmd("GETEX shop:1 EX 1800")) == shopNamed(1, "new") })
}

func TestReadThatDeletesSeesTheFillBeforeIt(t *testing.T) {
	t.Parallel()
	wantEitherWay(t, serveShops,
		exchange{getShop(1), shop(1)}, exchange{cmd("GETEX shop:1 PXAT 1"), shop(1)}, exchange{cmd("EXISTS shop:1"), integer(0)})
}

// plantOldRows leaves provisional fills of the shops from 1 to n, with their expiry
// extended, and then changes the rows.
func (s *stack) plantOldRows(c *client, n int) {
	s.t.Helper()
	for id := 1; id <= n; id++ {
		c.pipeline(cmd("DEL shop:%d", id), getShop(id), cmd("EXPIRE shop:%d 1800", id))
	}
	s.exec("UPDATE shop SET name = 'new'")
}

func TestWritesThatChangeNothingDoNotProlongAProvisionalFill(t *testing.T) {
	t.Parallel()
	// KEY stands for a key of the sequence's own.
	sequences := []string{
		"SET KEY x NX", "SETNX KEY x", "MSETNX KEY x", "EVAL return(0) 1 KEY", "PERSIST KEY; SET KEY x NX", "SET KEY x NX; GETEX KEY EX 1800",
		"SETEX KEY 0 x", "MSET KEY x KEY", "GETDEL KEY extra", "MULTI; DEL KEY; DISCARD", "MULTI; SET KEY x; DISCARD",
	}
	s := newShops(t, len(sequences))
	filler, other := s.serve(shopRule).dial(), s.serve(shopRule).dial()
	s.plantOldRows(filler, len(sequences))
	for i, sequence := range sequences {
		for text := range strings.SplitSeq(strings.ReplaceAll(sequence, "KEY", shopKey(i+1)), ";") {
			other.do(strings.Fields(text))
		}
	}
	deadline := time.Now().Add(3 * time.Second)
	for i, sequence := range sequences {
		within(t, time.Until(deadline), "the new row is served after "+sequence, func() bool { return other.do(getShop(i+1)) == shopNamed(i+1, "new") })
	}
}

func TestProvisionalFillEndsThoughSettlingTimesKeepBeginning(t *testing.T) {
	t.Parallel()
	s := newShops(t, 1)
	c := s.serve(shopRule).dial()
	s.plantOldRows(c, 1)
	within(t, 3*time.Second, "the new row is served", func() bool {
		return c.pipeline(getShop(1), cmd("EVAL return(0) 1 shop:1"), cmd("PERSIST shop:1"))[0] == shopNamed(1, "new")
	})
}

func TestProvisionalFillEndsThoughItsInstanceDies(t *testing.T) {
	t.Parallel()
	s := newShops(t, 1)
	filler, other := s.serve(shopRule), s.serve(shopRule).dial()
	s.plantOldRows(filler.dial(), 1)
	deadline := time.Now().Add(3 * time.Second)
	within(t, time.Second, "the fill is listed", func() bool { return s.redis.do(cmd("EXISTS levee:provisional")) == integer(1) })
	filler.Kill()
	within(t, time.Until(deadline), "the new row is served", func() bool { return other.do(getShop(1)) == shopNamed(1, "new") })
}

func TestLastInstanceToStopLeavesNoProvisionalFill(t *testing.T) {
	t.Parallel()
	s := newShops(t, 2)
	levee := s.serve(shopRule)
	c := levee.dial()
	s.plantOldRows(c, 2)
	c.want(cmd("SET shop:2 mine"), ok)
	levee.Signal(syscall.SIGTERM)
	levee.Wait()
	s.redis.wantCached("shop:1", null)
	s.redis.wantCached("shop:2", bulk("mine"))
}
