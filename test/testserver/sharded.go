package testserver

import (
	"context"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/redcon"
)

// A ShardedRedis makes one Redis act as a sharded service behind one address does, such as
// Redis Enterprise: it refuses a script whose keys are of several slots, and nothing else.
type ShardedRedis struct {
	// Addr is where clients connect in place of the server.
	Addr string
	// IsWhole has it refuse nothing, as before the service was sharded.
	IsWhole atomic.Bool

	slotOf func(key string) int
	stop   context.CancelFunc
	relays sync.WaitGroup
}

// NewShardedRedis starts one that lasts as long as the test, and places keys by slotOf.
func NewShardedRedis(t testing.TB, upstream string, slotOf func(key string) int) *ShardedRedis {
	t.Helper()
	s := &ShardedRedis{slotOf: slotOf}
	var err error
	s.Addr, s.stop, err = serve(&s.relays, func(ctx context.Context, client net.Conn) { s.relay(ctx, client, upstream) })
	return forTest(t, s, err)
}

// Close closes its connections.
func (s *ShardedRedis) Close() {
	s.stop()
	s.relays.Wait()
}

func (s *ShardedRedis) relay(ctx context.Context, client net.Conn, upstream string) {
	server, err := new(net.Dialer).DialContext(ctx, "tcp", upstream)
	if err != nil {
		return
	}
	defer server.Close()
	s.relays.Go(func() { _, _ = io.Copy(client, server) })
	for commands := redcon.NewReader(client); err == nil; {
		var command redcon.Command
		command, err = commands.ReadCommand()
		if err == nil && !s.IsWhole.Load() && s.spansSlots(command.Args) {
			command.Raw = []byte(`EVAL "return redis.error_reply('CROSSSLOT The keys are not of one slot')" 0` + "\r\n")
		}
		if err == nil {
			_, err = server.Write(command.Raw)
		}
	}
}

func (s *ShardedRedis) spansSlots(args [][]byte) bool {
	if !strings.HasPrefix(strings.ToUpper(string(args[0])), "EVAL") {
		return false
	}
	n, _ := strconv.Atoi(string(args[2]))
	keys := args[3 : 3+n]
	return slices.ContainsFunc(keys, func(key []byte) bool { return s.slotOf(string(key)) != s.slotOf(string(keys[0])) })
}
