package redis_test

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/test/bubble"
	"levee/test/fake"
)

// A network has two servers, and a name that leads to one of them.
type network struct {
	t       *testing.T
	servers [2]*fake.Redis
	leadsTo atomic.Int32
	// isVirtual is set if the name is an address, which the servers take turns to have.
	isVirtual bool
	server    *redis.Server
}

type addressedConn struct {
	net.Conn
	addr string
}

func (c addressedConn) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(c.addr))
}

func (n *network) dial(ctx context.Context, addr string) (net.Conn, error) {
	addrs, i := []string{"192.0.2.1:6379", "192.0.2.2:6379"}, int(n.leadsTo.Load())
	if known := slices.Index(addrs, addr); n.isVirtual {
		addrs[1] = addrs[0]
	} else if known >= 0 {
		i = known
	}
	conn, err := n.servers[i].Dial(ctx)
	return addressedConn{conn, addrs[i]}, err
}

// runOnNames runs a test with a DNS name and with a virtual address.
func runOnNames(t *testing.T, hasInfo bool, test func(*network)) {
	t.Helper()
	for name, isVirtual := range map[string]bool{"DNS": false, "virtual": true} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				n := &network{t: t, isVirtual: isVirtual}
				for i, name := range []string{"old", "new"} {
					n.servers[i] = fake.NewRedis(fake.NewStore())
					defer n.servers[i].Close()
					n.servers[i].Reply("ECHO", fake.Bulk(name))
					if hasInfo {
						n.servers[i].Reply("INFO", fake.Bulk("# Server\r\nrun_id:"+name+"\r\n"))
					}
				}
				n.server = redis.Attach(n.dial, "redis:6379", relay.Credentials{AsConnected: true}, 3*time.Second)
				defer n.server.Close()
				monitor, err := n.server.Watch(redis.MonitorOptions{Preflight: func(context.Context) error { return nil }, Log: slog.New(slog.DiscardHandler)})
				if err != nil {
					t.Fatal(err)
				}
				defer monitor.Close()
				defer n.server.Home().Join(n.server.Login(0)).Leave()
				n.wantAfter(2*time.Second, "old")
				test(n)
			})
		})
	}
}

func (n *network) wantAfter(d time.Duration, want string) {
	n.t.Helper()
	time.Sleep(d + time.Millisecond)
	ctx, cancel := context.WithTimeout(n.t.Context(), time.Second)
	defer cancel()
	if got, err := n.server.Ask(ctx, 0, "ECHO", "who"); string(got.Text()) != want {
		n.t.Errorf("reached %q (%v), want the %s server", got.Text(), err, want)
	}
}

func TestNameIsFollowedFromADemotedServer(t *testing.T) {
	for _, hasInfo := range []bool{true, false} {
		runOnNames(t, hasInfo, func(n *network) {
			era := n.server.Era()
			n.servers[0].SetReplica(true)
			n.wantAfter(time.Minute, "old")
			n.leadsTo.Store(1)
			n.wantAfter(time.Second, "new")
			if n.server.Era() == era {
				n.t.Error("leases from before the failover can still fill")
			}
		})
	}
}

func TestNameIsFollowedFromAServerThatIsSilentOrStillAPrimary(t *testing.T) {
	for _, isSilent := range []bool{true, false} {
		runOnNames(t, true, func(n *network) {
			if isSilent {
				n.servers[0].Hold("")
			}
			n.leadsTo.Store(1)
			n.wantAfter(4*time.Second, "new")
		})
	}
}

func TestNameThatWaversOrLeadsToAReplicaCostsNoConnection(t *testing.T) {
	runOnNames(t, true, func(n *network) {
		link := n.server.Home().Open(n.server.Login(0))
		for i := range 20 {
			n.wantAfter(time.Second, "old")
			n.leadsTo.Store(int32(i % 2))
		}
		n.servers[1].SetReplica(true)
		n.wantAfter(time.Minute, "old")
		if _, err := redis.Ask(n.t.Context(), link, "PING"); err != nil {
			n.t.Error(err)
		}
		// Only with a name of its own can a new connection keep to the server.
		if got, _ := redis.Ask(n.t.Context(), n.server.Home().Open(n.server.Login(0)), "ECHO", "who"); !n.isVirtual && string(got.Text()) != "old" {
			n.t.Errorf("a new connection reached %q", got)
		}
	})
}

func TestClientThatComesRightAfterARestartKeepsItsConnection(t *testing.T) {
	runOnNames(t, true, func(n *network) {
		old := n.servers[0]
		old.Kill()
		old.Reply("INFO", fake.Bulk("# Server\r\nrun_id:restarted\r\n"))
		old.Restart()
		link := n.server.Home().Open(n.server.Login(0))
		n.wantAfter(time.Minute, "old")
		if _, err := redis.Ask(n.t.Context(), link, "PING"); err != nil {
			n.t.Error(err)
		}
	})
}

func TestNothingWatchesTheOldServerIfTheNameMovesJustAfterLostConnections(t *testing.T) {
	runOnNames(t, true, func(n *network) {
		old := n.servers[0]
		old.Kill()
		old.Restart()
		n.wantAfter(500*time.Millisecond, "old")
		old.SetReplica(true)
		n.leadsTo.Store(1)
		n.wantAfter(2*time.Second, "new")
		before := len(old.Received(""))
		n.wantAfter(time.Minute, "new")
		if later := old.Received("")[before:]; len(later) > 0 {
			n.t.Errorf("the old server got %d more commands", len(later))
		}
		if len(n.servers[1].Received("COMMAND")) == 0 {
			n.t.Error("the new server has had no handshake")
		}
	})
}
