package testserver

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// SentinelMaster is the name by which sentinels know the primary.
const SentinelMaster = "main"

func (r *Redis) do(t testing.TB, args ...any) string {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: r.Addr})
	defer client.Close()
	reply, err := client.Do(t.Context(), args...).Result()
	if err != nil {
		t.Fatalf("%v: %v", args, err)
	}
	return fmt.Sprint(reply)
}

// waitFor repeats a command until its reply has text at least n times.
func (r *Redis) waitFor(t testing.TB, n int, text string, args ...any) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); strings.Count(r.do(t, args...), text) < n; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%v never said %q", args, text)
		}
	}
}

// NewReplica starts a replica of primary, and waits until it is in step.
func NewReplica(t testing.TB, primary *Redis) *Redis {
	t.Helper()
	primary.do(t, "CONFIG", "SET", "repl-diskless-sync-delay", "0")
	replica := NewRedis(t, "--replicaof", "127.0.0.1", portOf(primary.Addr))
	replica.waitFor(t, 1, "master_link_status:up", "INFO", "replication")
	return replica
}

// NewSentinel starts a lone sentinel, which has the given password and fails
// primary over after half a second of silence.
func NewSentinel(t testing.TB, primary *Redis, password string) *Redis {
	t.Helper()
	s, err := newServer(`\+monitor master`, searchPath(), "redis-server")
	if err == nil {
		file := filepath.Join(s.Dir, "sentinel.conf")
		s.args = []string{file, "--sentinel"}
		err = os.WriteFile(file, fmt.Appendf(nil, "bind 127.0.0.1\nport %s\nrequirepass %s\nsentinel monitor %[3]s 127.0.0.1 %[4]s 1\n"+
			"sentinel down-after-milliseconds %[3]s 500\n", portOf(s.Addr), password, SentinelMaster, portOf(primary.Addr)), 0o600)
	}
	if err == nil {
		err = s.Restart()
	}
	return forTest(t, &Redis{s}, err)
}

// NewCluster starts three primaries that share the slots evenly, in order, and
// then the given number of replicas of the first.
func NewCluster(t testing.TB, replicas int, args ...string) []*Redis {
	t.Helper()
	const primaries, slots = 3, 16384
	var nodes []*Redis
	for i := range primaries + replicas {
		bus := FreePort(t)
		node := NewRedis(t, append([]string{"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "1500", "--repl-diskless-sync-delay", "0"}, args...)...)
		if i < primaries {
			node.do(t, "CLUSTER", "SET-CONFIG-EPOCH", i+1)
			node.do(t, "CLUSTER", "ADDSLOTSRANGE", i*slots/primaries, (i+1)*slots/primaries-1)
		}
		host, port, _ := net.SplitHostPort(node.Addr)
		for _, other := range nodes {
			other.do(t, "CLUSTER", "MEET", host, port, bus)
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		node.waitFor(t, 1, "cluster_state:ok", "CLUSTER", "INFO")
	}
	for _, replica := range nodes[primaries:] {
		replica.do(t, "CLUSTER", "REPLICATE", nodes[0].do(t, "CLUSTER", "MYID"))
		replica.waitFor(t, 1, "master_link_status:up", "INFO", "replication")
	}
	for _, node := range nodes {
		node.waitFor(t, replicas, "slave", "CLUSTER", "NODES")
	}
	return nodes
}
