package e2e

import "testing"

func TestReadsInsideMULTIReadThrough(t *testing.T) {
	t.Parallel()
	wantEitherWay(t, serveShops,
		exchange{cmd("MULTI"), ok},
		exchange{getShop(1), queued},
		exchange{cmd("INCR visits"), queued},
		exchange{cmd("MGET shop:2 missing shop:99"), queued},
		exchange{cmd("EXEC"), array(shop(1), integer(1), array(shop(2), null, null))},
		exchange{cmd("EXISTS shop:1 shop:2"), integer(2)},
	)
}

func TestKeyThatATransactionWritesIsNotFilled(t *testing.T) {
	t.Parallel()
	wantEitherWay(t, serveShops,
		exchange{cmd("MULTI"), ok},
		exchange{getShop(1), queued},
		exchange{cmd("SET shop:1 v"), queued},
		exchange{getShop(1), queued},
		exchange{getShop(2), queued},
		exchange{cmd("DEL shop:2"), queued},
		exchange{cmd("EXEC"), array(shop(1), ok, bulk("v"), shop(2), integer(0))},
		exchange{getShop(1), bulk("v")},
		exchange{cmd("EXISTS shop:2"), integer(0)},
	)
}

func TestReadThroughDoesNotAbortAWatch(t *testing.T) {
	t.Parallel()
	wantEitherWay(t, serveShops,
		exchange{cmd("WATCH shop:1"), ok},
		exchange{getShop(1), shop(1)},
		exchange{cmd("MULTI"), ok},
		exchange{cmd("SET shop:1 v"), queued},
		exchange{cmd("EXEC"), array(ok)},
		exchange{getShop(1), bulk("v")},
	)
}

func TestAbortedTransactionLoadsNothing(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	l := s.serve(shopRule)
	c := l.dial()
	sql := s.meter()

	c.want(cmd("MULTI"), ok)
	c.want(getShop(1), queued)
	c.want(cmd("DISCARD"), ok)

	c.want(cmd("WATCH shop:2"), ok)
	l.dial().want(cmd("SET shop:2 theirs"), ok)
	c.want(cmd("MULTI"), ok)
	c.want(getShop(1), queued)
	c.want(cmd("EXEC"), "*-1\r\n")
	sql.wantNothing()
}
