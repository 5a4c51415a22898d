package e2e

import "testing"

func TestNonCanonicalIntegerGetsRedissOwnAnswer(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(0, 10, 1))
	c := s.serve(shopRule + `, absent: {reply: "*"}`).dial()
	sql := s.meter()
	for _, id := range []string{"02", "2abc", "+2", "2 ", " 2", "2.0", "2e0", "0x2", "-0", "list", "", "2 OR 1=1", "２"} {
		c.want(command{"GET", "shop:" + id}, null)
	}
	c.want(cmd("SET shop:list mine"), ok)
	c.want(cmd("GET shop:list"), bulk("mine"))
	sql.wantNothing()
	c.want(getShop(2), shop(2))
}

func TestIntegerBeyondItsColumnIsAbsent(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	c := s.serve(shopRule + `, absent: {reply: "*"}`).dial()
	sql := s.meter()
	c.want(cmd("GET shop:9223372036854775808"), bulk("*"))
	c.want(cmd("GET shop:18446744073709551617"), bulk("*"))
	sql.wantNothing()
}

func TestStringKeyMatchesByteForByte(t *testing.T) {
	t.Parallel()
	for _, index := range []string{"true", "false"} {
		t.Run("index "+index, func(t *testing.T) {
			t.Parallel()
			s := newStack(t, couponTable, "INSERT INTO coupon VALUES ('ABC', 'the row')")
			c := s.serve(couponRule + ", index: {enabled: " + index + "}").dial()
			for _, code := range []string{"abc", "Abc", "ABC ", "ÁBC", "AB_", "%", "' OR ''='", "ABC\xff"} {
				c.want(command{"GET", "coupon:" + code}, null)
			}
			c.want(cmd("MGET coupon:aBC coupon:ABC coupon:ABc"), array(null, bulk("the row"), null))
		})
	}
}

func TestAnyTextCanBeAnID(t *testing.T) {
	t.Parallel()
	codes := []string{"o'brien", `back\slash`, "a b", "a:b", "优惠券", "🎟", "{tag}", "?", "line\r\nbreak"}
	s := newStack(t, couponTable)
	for _, code := range codes {
		s.exec("INSERT INTO coupon VALUES (?, ?)", code, "for "+code)
	}
	c := s.serve(couponRule).dial()
	for _, code := range codes {
		c.want(command{"GET", "coupon:" + code}, bulk("for "+code))
	}
}

func TestCompositeKeyNeedsEveryPart(t *testing.T) {
	t.Parallel()
	s := newStack(t,
		"CREATE TABLE stock (shop_id INT, sku VARCHAR(20), amount INT, PRIMARY KEY (shop_id, sku))",
		"INSERT INTO stock VALUES (1, 'tea', 5), (2, 'rice', 7)")
	c := s.serve(`name: stock, key: "stock:{shop_id}:{sku}", table: stock, columns: [amount]`).dial()
	c.want(cmd("MGET stock:1:tea stock:1:rice stock:2:tea stock:2:rice stock:01:tea stock:1:TEA"),
		array(bulk(`{"amount":5}`), null, null, bulk(`{"amount":7}`), null, null))
	s.exec("INSERT INTO stock VALUES (1, 'rice', 9)")
	c.want(cmd("GET stock:1:rice"), bulk(`{"amount":9}`))
}

func TestIDChecksAnswerAbsentAtNoCost(t *testing.T) {
	t.Parallel()
	s := newStack(t, shopTable, insertShops(1, 10, 1),
		couponTable, "INSERT INTO coupon VALUES ('ABC', 'passes'), ('ABCD', 'fails')")
	c := s.serve(shopRule+", ids: {id: {min: 3, max: 5}}", couponRule+`, ids: {code: {pattern: "[A-Z]{3}"}}`).dial()
	sql := s.meter()
	c.want(cmd("MGET shop:2 shop:6 coupon:ABCD"), array(null, null, null))
	sql.wantNothing()
	c.want(cmd("MGET shop:3 shop:5 coupon:ABC"), array(shop(3), shop(5), bulk("passes")))
}

func TestWideningAKeyColumnHidesNoRow(t *testing.T) {
	t.Parallel()
	s := newStack(t, "CREATE TABLE shop (id TINYINT PRIMARY KEY, name VARCHAR(50) NOT NULL)", insertShops(1, 3, 1))
	c := s.serve(shopRule + ", index: {enabled: false}, absent: {ttl: 0}").dial()
	c.want(cmd("MGET shop:1 shop:300 shop:5000000000"), array(shop(1), null, null))
	s.exec("ALTER TABLE shop MODIFY id BIGINT")
	s.exec(insertShops(300, 300, 1))
	c.want(getShop(300), shop(300))
}
