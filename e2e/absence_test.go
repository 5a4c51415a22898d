package e2e

import "testing"

func TestAbsenceIsCachedUntilItsKeyIsWritten(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c, other := s.serve(shopRule).dial(), s.serve(shopRule).dial()
	s.exec("DELETE FROM shop WHERE id IN (1, 2)") // the index still admits them
	sql := s.meter()
	c.want(cmd("MGET shop:1 shop:2"), array(null, null))
	other.want(cmd("MGET shop:1 shop:2"), array(null, null))
	sql.wantLoads(1)
	c.want(cmd("EXISTS shop:1"), integer(0))

	s.exec(insertShops(1, 2, 1))
	other.want(cmd("DEL shop:1"), integer(0))
	c.want(getShop(1), shop(1))

	other.want(cmd("SET shop:2 mine"), ok)
	c.want(getShop(2), bulk("mine"))
	s.redis.do(cmd("DEL shop:2")) // as an eviction would
	c.want(getShop(2), shop(2))
}

func TestCachedAbsenceEndsWithItsTTL(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule + ", index: {enabled: false}, absent: {ttl: 300ms}").dial()
	c.want(getShop(11), null)
	s.exec(insertShops(11, 11, 1))
	eventually(t, "the row is served", func() bool { return c.do(getShop(11)) == shop(11) })
}

func TestAbsentReplyStandsForEveryKindOfAbsence(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule + `, absent: {reply: "*"}, ids: {id: {min: 1}}`).dial()
	s.exec("DELETE FROM shop WHERE id = 1")
	star := bulk("*")
	c.want(getShop(1), star)  // loaded
	c.want(getShop(1), star)  // cached
	c.want(getShop(99), star) // rejected by the index
	c.want(getShop(0), star)  // rejected by ids
	c.want(cmd("MGET shop:1 shop:2 missing"), array(star, shop(2), null))
}
