package main

import (
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/test/pipe"
	"levee/test/testserver"
)

// lockScript is like those of Redisson's locks: it looks at a key, writes it and gives it a TTL.
const lockScript = `redis.call('HINCRBY', KEYS[1], 'count', 1) redis.call('PEXPIRE', KEYS[1], 30000) return #ARGV[1]`

const largeValue = 16 << 10

// A relayed is a Redis at both distances, and an instance without rules before each.
type relayed struct{ direct, levee [distances]endpoint }

// sending returns a job that sends the same commands either way. They go to the node of the key.
func (r *relayed) sending(name string, cost int, prefix string, commands func(key string) [][]byte) job {
	request := func(_ context.Context, to servers) error {
		key := hotKey(prefix)
		reply, err := to.of(key).Do(commands(key)...)
		if err == nil && reply.IsNull() {
			err = fmt.Errorf("%s is missing", key)
		}
		return err
	}
	return job{
		name: name, cost: cost,
		without: way{at: r.direct, request: request},
		levee:   way{at: r.levee, request: request},
	}
}

func one(words ...string) [][]byte { return [][]byte{command(words...)} }

func get(key string) [][]byte { return one("GET", key) }

func setTo(size int) func(string) [][]byte {
	value := strings.Repeat("v", size)
	return func(key string) [][]byte { return one("SET", key, value) }
}

func lockWith(size int) func(string) [][]byte {
	sha, argument := fmt.Sprintf("%x", sha1.Sum([]byte(lockScript))), strings.Repeat("a", size)
	return func(key string) [][]byte { return one("EVALSHA", sha, "1", key, argument) }
}

func transactionOf(commands int) func(string) [][]byte {
	return func(key string) [][]byte {
		return slices.Concat(one("MULTI"), slices.Repeat(one("INCR", key), commands), one("EXEC"))
	}
}

// ofMany returns a command with n of a prefix's keys, after the given words.
func ofMany(n int, prefix string, words ...string) func(string) [][]byte {
	return func(string) [][]byte {
		all := slices.Clone(words)
		for range n {
			all = append(all, hotKey(prefix))
		}
		return one(all...)
	}
}

// seed stores the values that the jobs read, and loads their script.
func seed(ctx context.Context, levee endpoint) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	p, err := pipe.Dial(ctx, levee.addrs[0], levee.security)
	if err != nil {
		return err
	}
	commands := append(one("SCRIPT", "LOAD", lockScript), command("BF.RESERVE", "filter", "0.01", "10000"))
	for id := range keyCount {
		commands = append(commands, slices.Concat(setTo(valueSize)(fmt.Sprint("small:", id)), setTo(largeValue)(fmt.Sprint("large:", id)))...)
	}
	_, err = p.Do(commands...)
	return err
}

// startRelayed puts an instance before the first node, as it is from each distance.
func (l *lab) startRelayed(ctx context.Context, direct [distances]endpoint, config func(redis string) string) (*relayed, error) {
	r := &relayed{direct: direct}
	for d, to := range direct {
		instance, err := l.startLeveeWith(ctx, config(to.addrs[0]))
		if err != nil {
			return nil, err
		}
		r.levee[d] = endpoint{[]string{instance.addr}, to.security}
		if err := seed(ctx, r.levee[d]); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// relayedSuite compares each kind of command that no rule guards with direct Redis. That has no
// BF.* commands, so the plain command of the same size stands in for each.
func relayedSuite(ctx context.Context, l *lab) (comparison, error) {
	redis, err := l.startRedis()
	if err != nil {
		return comparison{}, err
	}
	farRedis, err := l.startLatency(redis)
	if err != nil {
		return comparison{}, err
	}
	r, err := l.startRelayed(ctx, plain([...]string{redis, farRedis}), redisAt)
	if err != nil {
		return comparison{}, err
	}
	eight := r.sending("GET, 8 threads", 1, "small:", get)
	eight.threads = 8
	filter := func(name string, cost int, plain, filtered func(string) [][]byte) job {
		j := r.sending(name, cost, "small:", plain)
		j.levee = r.sending(name, cost, "small:", filtered).levee
		return j
	}
	return l.jobComparison("Commands that no rule guards, against direct Redis", []job{
		r.sending("GET", 1, "small:", get), eight,
		r.sending("GET of 16 KiB", 2, "large:", get),
		r.sending("SET", 1, "small:", setTo(valueSize)),
		r.sending("SET of 16 KiB", 2, "large:", setTo(largeValue)),
		r.sending("Script", 1, "lock:", lockWith(40)),
		r.sending("Script with 16 KiB", 2, "lock:", lockWith(largeValue)),
		r.sending("MULTI of 2", 1, "count:", transactionOf(2)),
		r.sending("MULTI of 50", 4, "count:", transactionOf(50)),
		filter("BF.ADD, against SET", 2, setTo(valueSize), ofMany(1, "", "BF.ADD", "filter")),
		filter("BF.EXISTS, against GET", 1, get, ofMany(1, "", "BF.EXISTS", "filter")),
		filter("BF.MEXISTS of 100, against MGET", 10, ofMany(100, "small:", "MGET"), ofMany(100, "", "BF.MEXISTS", "filter")),
	}), nil
}

// tlsSuite has TLS on every connection.
func tlsSuite(ctx context.Context, l *lab) (comparison, error) {
	cert, err := testserver.WriteCertificate(l.dir)
	addr, addrErr := testserver.FreeAddr()
	if err := errors.Join(err, addrErr); err != nil {
		return comparison{}, err
	}
	_, err = l.startRedis("--tls-port", portOf(addr), "--tls-cert-file", cert.CertFile, "--tls-key-file", cert.KeyFile, "--tls-auth-clients", "no")
	farAddr, addrErr := l.startLatency(addr)
	if err := errors.Join(err, addrErr); err != nil {
		return comparison{}, err
	}
	direct := [...]endpoint{{[]string{addr}, cert.Client}, {[]string{farAddr}, cert.Client}}
	r, err := l.startRelayed(ctx, direct, func(redis string) string {
		return fmt.Sprintf("tls: {cert: %[1]q, key: %[2]q}\nredis: {url: %[3]q, tls: {ca: %[1]q}}\n", cert.CertFile, cert.KeyFile, "rediss://"+redis)
	})
	if err != nil {
		return comparison{}, err
	}
	return l.jobComparison("With TLS, against direct Redis", []job{
		r.sending("TLS: GET", 1, "small:", get), r.sending("TLS: GET of 16 KiB", 2, "large:", get),
	}), nil
}

// clusterSuite compares with a client that knows the slots, and connects to each node.
func clusterSuite(ctx context.Context, l *lab) (comparison, error) {
	var direct [distances]endpoint
	for d := range direct {
		nodes, err := l.startCluster(ctx, distance(d))
		if err != nil {
			return comparison{}, err
		}
		direct[d].addrs = nodes
	}
	r, err := l.startRelayed(ctx, direct, redisAt)
	if err != nil {
		return comparison{}, err
	}
	return l.jobComparison("Over a cluster, against a cluster client", []job{
		r.sending("Cluster: GET", 1, "small:", get),
		r.sending("Cluster: GET of 16 KiB", 2, "large:", get),
		r.sending("Cluster: SET", 1, "small:", setTo(valueSize)),
		r.sending("Cluster: script", 1, "lock:", lockWith(40)),
		r.sending("Cluster: MULTI of 2", 10, "count:", transactionOf(2)),
	}), nil
}

// startCluster returns three nodes, which announce the addresses that they have from a distance.
func (l *lab) startCluster(ctx context.Context, d distance) (announced []string, err error) {
	const nodes = 3
	ctx, hangUp := context.WithTimeout(ctx, startTimeout)
	defer hangUp()
	var pipes []*pipe.Pipe
	var meetings [][]byte
	for i := range nodes {
		bus, busErr := testserver.FreeAddr()
		addr, err := l.startRedis("--cluster-enabled", "yes", "--cluster-port", portOf(bus))
		p, dialErr := pipe.Dial(ctx, addr, nil)
		if err := errors.Join(busErr, err, dialErr); err != nil {
			return nil, err
		}
		meeting := command("CLUSTER", "MEET", "127.0.0.1", portOf(addr), portOf(bus))
		if d == far {
			if addr, err = l.startLatency(addr); err != nil {
				return nil, err
			}
		}
		firstSlot := func(node int) int { return (node*clusterSlots + nodes - 1) / nodes }
		_, err = p.Do(slices.Concat(one("CONFIG", "SET", "cluster-announce-port", portOf(addr)), one("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1)), meetings,
			one("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(firstSlot(i)), strconv.Itoa(firstSlot(i+1)-1)))...)
		if err != nil {
			return nil, err
		}
		announced, pipes, meetings = append(announced, addr), append(pipes, p), append(meetings, meeting)
	}
	for len(pipes) > 0 {
		info, err := pipes[0].Do(command("CLUSTER", "INFO"))
		if err != nil {
			return nil, err
		}
		if strings.Contains(string(info), "cluster_state:ok") {
			pipes = pipes[1:]
		}
		time.Sleep(20 * time.Millisecond)
	}
	return announced, nil
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
