//go:build clients

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"levee/test/testserver"
)

func (b *tab) awaitTrouble(words string) {
	b.t.Helper()
	b.await(textOf("#state"), words)
	b.await("document.title", "⚠", words)
	b.await(textOf("#conditions"), words+"since ")
}

func (b *tab) awaitCalm() {
	b.t.Helper()
	b.await(`"<" + document.title + "|" + `+textOf("#state")+` + ">"`, "<Levee|Ready>")
}

func TestRealClientChromiumNamesEachServerThatIsStoppedOrFrozen(t *testing.T) {
	t.Parallel()
	mysql := testserver.NewMySQL(t)
	s := newStackOn(t, mysql, shopTable, insertShops(1, 10, 1))
	levee := s.follow(shopRule)
	page := levee.browse()
	page.awaitCalm()
	page.await(textOf("#conditions"), "Redis is up", "MySQL is up", "Binlog is followed")

	s.redis.server.Kill()
	page.awaitTrouble("Redis is down")
	check(t, s.redis.server.Restart())
	page.awaitCalm()

	mysql.Kill()
	page.awaitTrouble("MySQL is down")
	page.awaitTrouble("Binlog is lost")
	check(t, mysql.Restart())
	page.awaitCalm()

	s.redis.server.Freeze()
	page.awaitTrouble("Redis is silent")
	mysql.Freeze()
	s.redis.server.Thaw()
	page.awaitTrouble("MySQL is silent")
	mysql.Thaw()
	page.awaitCalm()

	levee.Kill()
	page.await(textOf("#state")+"+ document.title", "No answer from Levee since ", "⚠ No answer")
}

func TestRealClientChromiumShowsTrialsSavingsAndHistory(t *testing.T) {
	t.Parallel()
	s := newShops(t, 100)
	levee := s.serve(shopRule, `name: trial, key: "trial:{id}", table: shop, columns: [id, name], mode: shadow`,
		`name: off, key: "off:{id}", table: shop, columns: [id], mode: bypass`)
	c := levee.dial()
	c.want(cmd(`SET trial:1 {"id":1,"name":"other"}`), ok)
	traffic := slices.Repeat([]command{getShop(1)}, 500)
	for id := range 10 {
		traffic = append(traffic, cmd("GET trial:%d", id+1))
	}
	defer meanwhile(t, func() { c.pipeline(traffic...) })()

	page := levee.browse()
	page.await(`parseFloat(`+textOf("#saved dd")+`) > 90`, "true")
	page.await(textOf(`[data-mode="shadow"] .headlines`), "Would load", "1 of 1")
	page.await(`Math.abs(parseFloat(`+textOf(`[data-mode="shadow"] .headlines div:nth-child(2) dd`)+`) - 10) < 5`, "true")
	page.await(textOf(`[data-mode="bypass"]`), "off:{id}", "switched off")

	// A page that is opened later reads out a point from before then.
	const readout = `document.querySelector(".reads .u-value").innerText`
	page.await(readout, ":")
	first := page.eval(readout)
	page.await(fmt.Sprintf("%s !== %q", readout, first), "true")
	page.call("Page.reload", "{}")
	page.await(readout, ":")
	page.await(fmt.Sprintf(`(over => (over.dispatchEvent(new MouseEvent("mousemove", {clientX: over.getBoundingClientRect().left + 1,
		clientY: over.getBoundingClientRect().top + 9})), %s <= %q))(document.querySelector(".reads .u-over"))`, readout, first), "true")
}

func TestRealClientChromiumShowsKeyNamesAsText(t *testing.T) {
	t.Parallel()
	const script, image, value = "<script>document.title='ran'</script>", "<img src=x onerror=alert(1)>", "a private value"
	s := newStack(t, "CREATE TABLE coupon (code VARBINARY(40) PRIMARY KEY, name VARCHAR(50) NOT NULL)")
	s.exec("INSERT INTO coupon VALUES (?, ?)", script, value)
	levee := s.serve(couponRule)
	c := levee.dial()
	c.want(command{"SET", "coupon:" + image, value}, ok)
	c.want(command{"SET", "coupon:\xff\u202e券", value}, ok)
	page := levee.browse()
	page.awaitCalm()
	for _, code := range []string{script, image, "\xff\u202e券"} {
		c.pipeline(slices.Repeat([]command{{"GET", "coupon:" + code}}, 3000)...)
	}
	page.await(textOf(".hot"), "coupon:"+script, "coupon:"+image, `coupon:\xff\u202e券`)
	page.await(`[...document.querySelectorAll(".hot button")].map(b => b.value)`, `LEVEE.EXPLAIN "coupon:\xff\xe2\x80\xae\xe5\x88\xb8"`)
	page.await(textOf(".health"), "9K reads", "Opens while loads keep failing", "Of its room for IDs")
	page.awaitCalm()

	dom := page.eval(`document.documentElement.outerHTML`)
	_, data := levee.get("/status.json")
	for _, unwanted := range []string{script, image, value, s.dsn, "NaN", "undefined"} {
		if strings.Contains(dom, unwanted) || strings.Contains(data, unwanted) {
			t.Errorf("the page or its data holds %s", unwanted)
		}
	}
}

func TestRealClientChromiumShowsAPlainProxy(t *testing.T) {
	t.Parallel()
	page := newStack(t).serve().browse()
	page.awaitCalm()
	page.await(textOf("body"), "No rules are configured", "Redis is up")
}

func TestRealClientChromiumShowsWhatBecameOfTheApplicationsValues(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	l := s.follow(computedRule)
	c := l.dial()
	c.want(cmd("MGET shop:1 shop:2 shop:3"), array(null, null, null))
	s.changeShop(l, 1)
	c.want(cmd("MSET shop:1 v shop:2 v shop:3 v"), ok)
	l.browse().await(`document.querySelector("main").innerText.replaceAll("\n", " ")`, "fill client", "Computed, a second", "Values stored 2", "Dropped as overtaken 1")
}
