package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"levee/backend/redis/cluster"
	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/backend/redis/slot"
	"levee/test/bubble"
	"levee/test/fake"
	"levee/wire"
	"levee/wire/command"
)

// A site is two scripted nodes, and one client's route to them. The first node has
// the keys tagged {b}, and the second those tagged {a}.
type site struct {
	t         *testing.T
	nodes     [2]*fake.Redis
	keys      [2]fake.StoreClient
	route     route.Route
	table     *command.Table
	failovers atomic.Int64
	lost      atomic.Bool
}

func (*site) Push([]byte)    {}
func (s *site) Lost()        { s.lost.Store(true) }
func (*site) Go(work func()) { go work() }

func slots(owners ...int) string {
	var ranges []string
	for i, owner := range owners {
		ranges = append(ranges, fake.Array(fake.Integer(i*slot.Count/2), fake.Integer((i+1)*slot.Count/2-1), fake.Array(fake.Bulk("node"), fake.Integer(owner))))
	}
	return fake.Array(ranges...)
}

func run(t *testing.T, test func(*site)) {
	t.Helper()
	bubble.Test(t, func(t *testing.T) {
		s := &site{t: t}
		for i := range s.nodes {
			store := fake.NewStore()
			s.nodes[i], s.keys[i] = fake.NewRedis(store), store.Client(0)
			s.nodes[i].Reply("CLUSTER", slots(0, 1))
			s.nodes[i].Reply("ASKING", wire.OK)
			defer s.nodes[i].Close()
		}
		c, err := cluster.Open(t.Context(), cluster.Options{
			Watch: relay.WatchOptions{NearClientLimit: func() bool { return false }, Log: slog.New(slog.DiscardHandler)},
			Seed:  "node:0", Timeout: 3 * time.Second, OnFailover: func() { s.failovers.Add(1) },
			Own: func() relay.Credentials { return relay.Credentials{} },
			Dial: func(ctx context.Context, addr string) (net.Conn, error) {
				n, _ := strconv.Atoi(strings.TrimPrefix(addr, "node:"))
				return s.nodes[n].Dial(ctx)
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		replies, err := c.Home().Pool.Shared(relay.Login{}, 0).DoAll(t.Context(), fake.Request("COMMAND"))
		if err == nil {
			s.table, err = command.ParseTable(replies[0], false)
		}
		if err != nil {
			t.Fatal(err)
		}
		s.route = c.Route(route.Options{Owner: s, Pause: new(route.Pause)})
		defer s.route.Close()
		test(s)
	})
}

func (s *site) parse(text string) *route.Command {
	c := &route.Command{Raw: fake.Request(text)}
	c.Args, _ = wire.AppendArgs(nil, c.Raw)
	c.Spec = s.table.Lookup(c.Args)
	return c
}

func (s *site) request(commands ...string) (*route.Request, <-chan error) {
	done := make(chan error, 1)
	request := &route.Request{CanServeOffline: func(int) bool { return false }}
	request.Exchange.Done = func(err error) { done <- err }
	for _, text := range commands {
		request.Add(s.parse(text))
	}
	return request, done
}

// send returns each command's reply, or the text of its error.
func (s *site) send(commands ...string) (results []string) {
	request, done := s.request(commands...)
	s.route.Send(request)
	request.Distribute(<-done)
	for _, c := range request.Commands {
		if c.Err != nil {
			results = append(results, c.Err.Error())
		} else {
			results = append(results, string(c.Reply))
		}
	}
	s.route.Answered(request)
	s.route.Release(strings.HasPrefix(commands[len(commands)-1], "WATCH"))
	return results
}

func (s *site) want(got []string, want ...string) {
	s.t.Helper()
	for i := range want {
		if !strings.HasPrefix(got[i], want[i]) {
			s.t.Errorf("command %d: got %q, want %q", i+1, got[i], want[i])
		}
	}
}

// once gives the next command of a name the reply.
func once(node *fake.Redis, name, reply string) {
	node.Script(name, func(*fake.RedisConn, []string) (next string) {
		next, reply = reply, ""
		return next
	})
}

func redirect(kind, key, addr string) string {
	return fmt.Sprintf("-%s %d %s\r\n", kind, slot.Of(key), addr)
}

func TestNodesLookLikeOneServer(t *testing.T) {
	run(t, func(s *site) {
		s.nodes[0].Script("MSET", func(_ *fake.RedisConn, args []string) string {
			if len(args) > 3 {
				return "-CROSSSLOT no\r\n"
			}
			return ""
		})
		s.want(s.send("MSET a 1 b 2", "INCR a", "MGET b missing a", "EXISTS a b c"),
			wire.OK, fake.Integer(2), fake.Array(fake.Bulk("2"), "$-1\r\n", fake.Bulk("2")), fake.Integer(2))
		s.want(s.send("DBSIZE"), fake.Integer(2))
		if first, second := s.keys[0].Keys(), s.keys[1].Keys(); len(first) != 1 || len(second) != 1 {
			s.t.Errorf("the nodes have %q and %q", first, second)
		}
	})
}

func TestScanGoesFromNodeToNode(t *testing.T) {
	run(t, func(s *site) {
		for i, node := range s.nodes {
			node.Reply("SCAN", fake.Array(fake.Bulk("0"), fake.Array(fake.Bulk(strconv.Itoa(i)))))
		}
		s.want(s.send("SCAN 0"), fake.Array(fake.Bulk("1"), fake.Array(fake.Bulk("0"))))
		s.want(s.send("SCAN 1"), fake.Array(fake.Bulk("0"), fake.Array(fake.Bulk("1"))))
	})
}

func TestRedirectedCommandRunsOnceWhereItIsSent(t *testing.T) {
	for _, kind := range []string{"MOVED", "ASK"} {
		run(t, func(s *site) {
			once(s.nodes[0], "INCR", redirect(kind, "b", "node:1"))
			s.want(s.send("INCR b"), fake.Integer(1))
			if asked := len(s.nodes[1].Received("ASKING")) == 1; len(s.keys[0].Keys()) > 0 || asked != (kind == "ASK") {
				s.t.Errorf("%s: the first node has %q, and the second was asked: %t", kind, s.keys[0].Keys(), asked)
			}
		})
	}
}

func TestCommandDoesNotOvertakeOneThatMustTryAgain(t *testing.T) {
	run(t, func(s *site) {
		once(s.nodes[1], "MSET", "-TRYAGAIN Multiple keys request during rehashing of slot\r\n")
		s.want(s.send("MSET {a}1 x {a}2 x", "SET {a}1 y"), wire.OK, wire.OK)
		s.want(s.send("GET {a}1"), fake.Bulk("y"))
	})
}

func TestScriptCannotFakeARedirect(t *testing.T) {
	run(t, func(s *site) {
		s.nodes[0].Reply("EVAL", redirect("MOVED", "b", "node:1"))
		s.want(s.send("EVAL script 1 b"), "-MOVED")
		if sent := s.nodes[1].Received("EVAL"); len(sent) > 0 {
			s.t.Error("the script ran twice")
		}
	})
}

func TestRedirectToAStrangerIsNotFollowed(t *testing.T) {
	run(t, func(s *site) {
		s.nodes[0].Reply("GET", redirect("MOVED", "b", "node:9"))
		s.want(s.send("GET b"), "-ERR levee: "+cluster.ErrMoved.Error())
	})
}

func TestTransactionRunsWholeOnTheNodeOfItsKeys(t *testing.T) {
	run(t, func(s *site) {
		const queued = "+QUEUED"
		s.want(s.send("WATCH a"), wire.OK)
		s.want(s.send("MULTI", "MULTI", "INCR a", "INCR {a}2", "EXEC"), wire.OK, "-ERR MULTI", queued, queued, fake.Array(fake.Integer(1), fake.Integer(1)))
		if watch, exec := s.nodes[1].Received("WATCH"), s.nodes[1].Received("EXEC"); watch[0].Conn != exec[0].Conn {
			s.t.Error("EXEC left the connection that watches")
		}
		s.want(s.send("MULTI", "INCR a", "INCR b", "EXEC", "GET a"), wire.OK, queued, "-CROSSSLOT", "-EXECABORT", fake.Bulk("1"))
		s.want(s.send("MULTI", "INCR a", "DISCARD", "GET a"), wire.OK, queued, wire.OK, fake.Bulk("1"))
	})
}

func TestRequestsOverlapUnlessOneWritesWhereTheOtherGoes(t *testing.T) {
	run(t, func(s *site) {
		s.send("MULTI", "INCR {a}n", "EXEC")
		held := s.nodes[1].Hold("GET {a}1")
		first, done := s.request("GET {a}1", "MULTI", "INCR {b}1", "EXEC")
		s.route.Send(first)
		for commands, want := range map[string]bool{
			"GET {a}2": true, "SET {c}1 v": true, "PING": true, "MULTI|INCR {c}1|EXEC": true,
			"SET {a}2 v": false, "GET {b}2": false, "MULTI|INCR {a}1|EXEC": false, "MULTI|INCR {c}1": false, "WATCH {c}1": false, "DBSIZE": false,
		} {
			if next, _ := s.request(strings.Split(commands, "|")...); s.route.CanSend(next) != want {
				t.Errorf("%s: may overlap is not %v", commands, want)
			}
		}
		held.Release()
		first.Distribute(<-done)
		s.route.Answered(first)
		if next, _ := s.request("SET {a}2 v"); !s.route.CanSend(next) {
			t.Error("a slot is still claimed")
		}
	})
}

func TestWholeTransactionIsSentOnceMoreOnlyWhereItIsRedirected(t *testing.T) {
	run(t, func(s *site) {
		s.send("MULTI", "INCR {b}n", "EXEC")
		sent := len(s.nodes[0].Received("MULTI")) + len(s.nodes[1].Received("MULTI"))
		once(s.nodes[0], "EXEC", redirect("MOVED", "{b}n", "node:1"))
		s.want(s.send("MULTI", "INCR {b}n", "EXEC", "GET {b}n"), wire.OK, "+QUEUED", fake.Array(fake.Integer(1)))
		if more := len(s.nodes[0].Received("MULTI")) + len(s.nodes[1].Received("MULTI")) - sent; more != 2 {
			t.Errorf("MULTI was sent %d times, want once to each node", more)
		}
	})
}

func TestOnlyAConnectionWithAWatchIsAnyLoss(t *testing.T) {
	run(t, func(s *site) {
		s.send("MULTI", "INCR {b}n", "EXEC")
		request, done := s.request("MULTI", "INCR {b}n", "EXEC")
		s.route.Send(request)
		request.Distribute(<-done)
		s.nodes[0].Kill()
		synctest.Wait()
		if s.lost.Load() {
			t.Error("the client was closed, though its transaction had ended")
		}
		s.route.Answered(request)
		s.route.Release(false)
		s.want(s.send("WATCH {a}n"), wire.OK)
		s.nodes[1].Kill()
		synctest.Wait()
		if !s.lost.Load() {
			t.Error("the client has lost its watch unnoticed")
		}
	})
}

func TestWatchFollowsNoNewLogin(t *testing.T) {
	run(t, func(s *site) {
		s.want(s.send("WATCH a"), wire.OK)
		s.route.SetLogin(relay.Login{RESP3: true}, relay.Labels{})
		s.want(s.send("MULTI", "INCR a", "EXEC"), wire.OK, "+QUEUED", "_\r\n")
	})
}

func TestWhatFollowsAFailedMULTIDoesNotRun(t *testing.T) {
	run(t, func(s *site) {
		s.nodes[0].Hold("MULTI")
		time.AfterFunc(time.Millisecond, s.nodes[0].Kill)
		s.want(s.send("MULTI", "INCR a"), relay.ErrLost.Error(), relay.ErrLost.Error())
		if sent := s.nodes[1].Received("INCR"); len(sent) > 0 {
			s.t.Error("the INCR ran by itself")
		}
	})
}

func TestDeadNodeFailsOnlyItsKeysUntilItIsReplaced(t *testing.T) {
	run(t, func(s *site) {
		s.nodes[0].Kill()
		synctest.Wait()
		s.want(s.send("INCR b", "INCR a"), relay.ErrUnreachable.Error(), fake.Integer(1))
		s.nodes[1].Reply("CLUSTER", slots(1, 1))
		time.Sleep(time.Second)
		s.want(s.send("INCR b"), fake.Integer(1))
		if n := s.failovers.Load(); n != 1 {
			s.t.Errorf("%d failovers were reported", n)
		}
	})
}

func TestWhatAClusterCannotOfferIsRefused(t *testing.T) {
	run(t, func(s *site) {
		for text, refused := range map[string]bool{"CLUSTER INFO": true, "WAIT 1 0": true, "CLIENT TRACKING ON": true, "GET a": false, "DBSIZE": false} {
			if err := s.route.Refusal(s.parse(text)); (err != nil) != refused {
				s.t.Errorf("%s: got %v", text, err)
			}
		}
		queued := s.parse("DBSIZE")
		queued.Queued = true
		if err := s.route.Refusal(queued); !errors.Is(err, wire.ErrNotInMulti) {
			s.t.Errorf("within MULTI: got %v", err)
		}
	})
}
