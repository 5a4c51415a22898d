package e2e

import (
	"strings"
	"sync"
	"testing"
)

func TestNewPasswordLocksOutNewClientsOnly(t *testing.T) {
	t.Parallel()
	s := newShops(t, 10)
	levee := s.serve(shopRule)
	old := levee.dial()
	old.want(getShop(1), shop(1))
	s.redis.requirePassword("pw")

	old.want(getShop(1), shop(1))
	c := levee.dial()
	for _, command := range []command{getShop(1), cmd("MULTI"), cmd("SELECT 1"), cmd("HELLO 3"), cmd("DEL shop:1")} {
		c.wantPrefix(command, "-NOAUTH")
	}
	c.want(cmd("AUTH pw"), ok)
	c.want(getShop(1), shop(1))
	c.want(cmd("RESET"), "+RESET\r\n")
	c.wantPrefix(getShop(1), "-NOAUTH")
}

func TestChangedPasswordAndDeletedUserActAsInRedis(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.configure(cmd("ACL SETUSER alice on >old +@all ~*"))
	levee := s.serve()
	c := levee.dial()
	c.want(cmd("AUTH alice old"), ok)

	s.redis.configure(cmd("ACL SETUSER alice resetpass >new"))
	levee.dial().wantPrefix(cmd("AUTH alice old"), "-WRONGPASS")
	levee.dial().want(cmd("AUTH alice new"), ok)
	c.want(cmd("ACL WHOAMI"), bulk("alice"))
	c.want(cmd("MULTI"), ok)
	c.want(cmd("EXEC"), array())

	s.redis.do(cmd("ACL DELUSER alice"))
	c.send(cmd("PING"))
	c.wantClosed()
}

func TestBurstOfLoginsLosesNoClient(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.requirePassword("pw")
	levee := s.serve()
	var logins sync.WaitGroup
	for _, c := range forIDs(1, 300, func(int) *client { return levee.dial() }) {
		logins.Go(func() { c.wantPrefix(cmd("HELLO 3 AUTH default pw"), "%") })
	}
	logins.Wait()
}

func TestLimitsAreLowerBeforeAUTH(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.requirePassword("pw")
	levee := s.serve()
	for input, want := range map[string]reply{
		"*11\r\n":          "-ERR Protocol error: unauthenticated multibulk length\r\n",
		"*2\r\n$16385\r\n": "-ERR Protocol error: unauthenticated bulk length\r\n",
	} {
		for _, c := range []*client{s.redis.dialAnonymously(), levee.dial()} {
			c.sendRaw(input)
			c.wantNext(want)
			c.wantClosed()
		}
	}
	large := strings.Repeat("x", 20_000)
	if got := levee.dial().pipeline(cmd("AUTH pw"), command{"ECHO", large}); got[1] != bulk(large) {
		t.Errorf("a large command behind AUTH got %.100q", got[1])
	}
}

func (r *topology) dialAnonymously() *client { return dial(r.t, r.server.Addr) }
