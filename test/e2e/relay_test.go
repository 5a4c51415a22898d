package e2e

import (
	"strings"
	"testing"
)

func TestRelayedRepliesAreRedissOwn(t *testing.T) {
	t.Parallel()
	script := []command{
		cmd("PING"), cmd("GET missing"), cmd("GET"), cmd("NOSUCHCOMMAND a"),
		{"SET", "binary", "\x00\r\n\xff"}, cmd("GET binary"), cmd("INCR binary"),
		{"SET", "large", strings.Repeat("x", 1<<20)}, cmd("GET large"),
		cmd("HSET hash a 1"), cmd("HGETALL hash"), cmd("GET hash"),
		cmd("ZADD scores 1.5 a"), cmd("ZRANGE scores 0 -1 WITHSCORES"),
		cmd("SADD set a"), cmd("SMEMBERS set"),
		cmd("CLIENT SETNAME app"), cmd("SELECT 3"), cmd("RPUSH list a"),
		cmd("BLPOP list 1"), cmd("CLIENT GETNAME"), cmd("EXISTS binary"),
		cmd("MULTI"), cmd("INCR n"), cmd("LPOP n"), cmd("EXEC"),
		cmd("SUBSCRIBE news"), cmd("UNSUBSCRIBE news"), cmd("GET n"),
	}
	for _, protocol := range []string{"2", "3"} {
		t.Run("RESP"+protocol, func(t *testing.T) {
			t.Parallel()
			redis := newTopology(t).dial()
			redis.do(command{"HELLO", protocol})
			var exchanges []exchange
			for _, command := range script {
				exchanges = append(exchanges, exchange{command, redis.do(command)})
			}
			wantEitherWay(t, func(t *testing.T) *client {
				c := newStack(t).serve().dial()
				c.do(command{"HELLO", protocol})
				return c
			}, exchanges...)
		})
	}
}

func TestClientThatRedisRefusesReachesNoRow(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	s.redis.configure(cmd("ACL SETUSER stranger on >pw +@all ~other:*"))
	s.redis.configure(cmd("ACL SETUSER app on >pw +@all ~shop:*"))
	s.redis.requirePassword("redis-s3cret")
	c := s.serve(shopRule).dial()
	sql := s.meter()

	if got := c.do(getShop(1)); !got.startsWith("-NOAUTH") {
		t.Errorf("before AUTH: got %q", got)
	}
	c.want(cmd("AUTH stranger pw"), ok)
	if got := c.do(getShop(1)); !got.startsWith("-NOPERM") {
		t.Errorf("as a user of other keys: got %q", got)
	}
	if got := c.do(cmd("DEL shop:1")); !got.startsWith("-NOPERM") || len(s.redis.keys()) > 0 {
		t.Errorf("a refused write: got %q, and Redis has %q", got, s.redis.keys())
	}
	sql.wantNothing()

	c.want(cmd("AUTH app pw"), ok)
	c.want(getShop(1), shop(1))
	c.want(cmd("DEL shop:1"), integer(1))
}
