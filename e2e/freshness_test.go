package e2e

import (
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
