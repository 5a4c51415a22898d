package e2e

import "testing"

func TestRetryUndoesNoChangeToTheRowHoweverItWasMade(t *testing.T) {
	t.Parallel()
	s := newWritableShops(t)
	levee := s.serve(behindRule)
	c := levee.dial()
	c.wantAllOK(setShop(1, shopName(2)), setShop(3, shopName(4)), setShop(5, shopName(6)), setShop(50, shopName(7)))
	s.waitUntilDrained()

	levee.reload(s.config(throughRule), "msg=reloaded")
	c.want(setShop(1, "through"), ok)
	levee.reload(s.config(behindRule), "msg=reloaded")
	s.rename(3, "by SQL")
	s.exec("DELETE FROM shop WHERE id IN (2, 4, 6, 7); INSERT INTO shop VALUES (50, 'inserted')")

	c.wantPrefix(cmd("LEVEE.RETRY shop"), "-ERR levee: queued 1, and left 3 ")
	s.wantDrainedTo(1, array(shopNamed(1, "through"), null, shopNamed(3, "by SQL"), null, shopNamed(5, shopName(6))))
	s.wantDrainedTo(50, array(shopNamed(50, "inserted")))
}
