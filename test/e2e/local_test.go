package e2e

import (
	"strconv"
	"testing"
)

const localRule = shopRule + ", local: {max_bytes: 1MiB}"

// readUntilLocal repeats a read until the local cache answers it.
func readUntilLocal(l *instance, c *client, read command, want reply) {
	l.t.Helper()
	before := l.reads("local")
	eventually(l.t, "the read is answered locally", func() bool {
		c.want(read, want)
		return l.reads("local") > before || l.t.Failed()
	})
}

func TestHotKeyHardlyTouchesRedis(t *testing.T) {
	t.Parallel()
	levee := newShops(t, 10).serve(localRule)
	c := levee.dial()
	for range 1000 {
		c.want(getShop(1), shop(1))
	}
	if local := levee.reads("local"); local < 900 {
		t.Errorf("%d of 1000 reads were local", local)
	}
	readUntilLocal(levee, c, cmd("MGET shop:1 shop:2"), array(shop(1), shop(2)))
	got := c.pipeline(getShop(1), cmd("ECHO a"), getShop(1), cmd("SET shop:1 b"), getShop(1))
	if want := array(shop(1), bulk("a"), shop(1), ok, bulk("b")); array(got...) != want {
		t.Errorf("a pipeline got %q", got)
	}
}

func TestWriteThroughAnInstanceIsSeenThereAtOnce(t *testing.T) {
	t.Parallel()
	levee := newShops(t, 10).serve(localRule)
	reader, writer := levee.dial(), levee.dial()
	for i := range 300 {
		writer.want(cmd("SET shop:1 %d", i), ok)
		for range 1 + i%6 {
			reader.want(getShop(1), bulk(strconv.Itoa(i)))
		}
	}
	readUntilLocal(levee, reader, getShop(1), bulk("299"))
	writer.want(cmd("SWAPDB 0 1"), ok)
	reader.want(getShop(1), shop(1))
}

func TestLocalCopyEndsWithAnyChangeInRedis(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	levee := s.serve(localRule)
	c := levee.dial()
	for i, before := range []command{cmd("PING"), cmd("CLIENT KILL TYPE normal")} {
		s.redis.configure(cmd("SET shop:1 old"))
		eventually(t, "the old value shows", func() bool { return c.do(getShop(1)) == bulk("old") })
		readUntilLocal(levee, c, getShop(1), bulk("old"))
		s.redis.dial().pipeline(before, cmd("SET shop:1 %d", i))
		eventually(t, "the write shows", func() bool { return c.do(getShop(1)) == bulk(strconv.Itoa(i)) })
	}
	c.want(cmd("PEXPIRE shop:1 1500"), integer(1))
	readUntilLocal(levee, c, getShop(1), bulk("1"))
	eventually(t, "the key expires", func() bool { return s.redis.do(cmd("EXISTS shop:1")) == integer(0) })
	c.want(getShop(1), shop(1))
}

func TestLocalCacheBypassesNeitherACLsNorTracking(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis.configure(cmd("ACL SETUSER app on >pw +@all ~shop:*"))
	s.redis.configure(cmd("ACL SETUSER stranger on >pw +@all ~other:*"))
	s.redis.requirePassword("secret")
	levee := s.serve(localRule)
	app, other := levee.dial(), levee.dial()
	app.want(cmd("AUTH app pw"), ok)
	readUntilLocal(levee, app, getShop(1), shop(1))
	other.wantPrefix(getShop(1), "-NOAUTH")
	other.want(cmd("AUTH stranger pw"), ok)
	other.wantPrefix(getShop(1), "-NOPERM")

	other.pipeline(cmd("HELLO 3 AUTH app pw"), cmd("CLIENT TRACKING ON"), getShop(1))
	app.do(cmd("DEL shop:1"))
	other.wantNext(push(bulk("invalidate"), array(bulk("shop:1"))))

	readUntilLocal(levee, app, getShop(2), shop(2))
	s.redis.configure(cmd("ACL SETUSER app resetkeys"))
	eventually(t, "the grant lapses", func() bool { return app.do(getShop(2)).startsWith("-NOPERM") })
}
