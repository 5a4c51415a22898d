package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"net"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	valueSize = 256
	keyCount  = 1000
	manyKeys  = 10_000
	// randomID becomes one of a workload's IDs, from firstID up. redis-benchmark
	// pads its number to 12 digits, and the 1 makes that a canonical integer.
	randomID       = "1__rand_int__"
	firstID  int64 = 1_000_000_000_000

	runTimeout = 5 * time.Minute
)

// A workload is the shape of one run.
type workload struct {
	clients  int
	pipeline int
	requests int
	// keys is 0 for keyCount, and at most manyKeys.
	keys int

	// These are set for a job, whose clients are threads. If shares is set, they have one connection.
	job      string
	distance distance
	shares   bool
}

func (w workload) String() string {
	text := fmt.Sprintf("%d clients", w.clients)
	if w.clients == 1 {
		text = "1 client"
	}
	if w.job != "" {
		text += ", " + w.job
	}
	if w.pipeline > 1 {
		text += fmt.Sprintf(", pipeline %d", w.pipeline)
	}
	if w.keys > 0 {
		text += fmt.Sprintf(", %d keys", w.keys)
	}
	return text
}

// sending returns a subject that has redis-benchmark send one command to addr.
// An error reply fails the run.
func (l *lab) sending(name, addr string, command ...string) subject {
	return subject{name, func(ctx context.Context, w workload) (sample, error) {
		host, port, err := net.SplitHostPort(addr)
		if err != nil {
			return sample{}, err
		}
		ctx, cancel := context.WithTimeout(ctx, runTimeout)
		defer cancel()
		return l.timed(w, func() (sample, error) {
			report, err := output(ctx, "redis-benchmark", append([]string{
				"--csv", "-h", host, "-p", port, "-r", strconv.Itoa(cmp.Or(w.keys, keyCount)),
				"-c", strconv.Itoa(w.clients), "-P", strconv.Itoa(w.pipeline), "-n", strconv.Itoa(w.requests),
			}, command...)...)
			if err != nil {
				return sample{}, err
			}
			return parseReport(report)
		})
	}}
}

func parseReport(report string) (sample, error) {
	rows, err := csv.NewReader(strings.NewReader(report)).ReadAll()
	if err == nil && len(rows) == 2 {
		field := func(name string) (float64, bool) {
			i := slices.Index(rows[0], name)
			if i < 0 {
				return 0, false
			}
			number, err := strconv.ParseFloat(rows[1][i], 64)
			return number, err == nil
		}
		perSecond, hasRate := field("rps")
		p99, hasP99 := field("p99_latency_ms")
		if hasRate && hasP99 {
			return sample{perSecond: perSecond, p99Millis: p99}, nil
		}
	}
	return sample{}, fmt.Errorf("no rate and p99 in %q; use redis-benchmark 6.2 or later", report)
}

func value() string { return strings.Repeat("v", valueSize) }

// keys returns every key that prefix+randomID can become.
func keys(prefix string) []string {
	all := make([]string, manyKeys)
	for i := range all {
		all[i] = prefix + strconv.FormatInt(firstID+int64(i), 10)
	}
	return all
}

// setKeys stores the value under every key of a prefix. With a ttl of 0, they never expire.
func setKeys(ctx context.Context, addr, prefix string, ttl time.Duration) error {
	client := redis.NewClient(&redis.Options{Addr: addr})
	defer client.Close()
	sets := client.Pipeline()
	for _, key := range keys(prefix) {
		sets.Set(ctx, key, value(), ttl)
	}
	_, err := sets.Exec(ctx)
	return err
}

// readKeys checks that every key of a prefix reads as the value, because
// redis-benchmark would count a nil reply as a success, and a fast one. It
// speaks RESP itself: twemproxy hangs up on a driver's HELLO.
func readKeys(ctx context.Context, addr, prefix string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(startTimeout)); err != nil {
		return err
	}
	replies := textproto.NewReader(bufio.NewReader(conn))
	for _, key := range keys(prefix) {
		if _, err := fmt.Fprintf(conn, "*2\r\n$3\r\nGET\r\n$%d\r\n%s\r\n", len(key), key); err != nil {
			return fmt.Errorf("GET %s: %w", key, err)
		}
		for _, want := range []string{"$" + strconv.Itoa(valueSize), value()} {
			got, err := replies.ReadLine()
			if err != nil {
				return fmt.Errorf("GET %s: %w", key, err)
			}
			if got != want {
				return fmt.Errorf("GET %s: got %q, want %q", key, got, want)
			}
		}
	}
	return nil
}
