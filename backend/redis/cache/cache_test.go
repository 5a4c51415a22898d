package cache

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"levee/backend/redis"
	"levee/backend/redis/relay"
)

// Package contract tests the cache on real servers. These are the races between two
// commands of one round trip, which a real server cannot be made to have.

// scripted returns a Cache whose Redis gives each command the next of the replies
// under its name, or OK.
func scripted(t *testing.T, replies map[string][]string) *Cache {
	var mu sync.Mutex // guards replies
	next := func(name string) string {
		mu.Lock()
		defer mu.Unlock()
		if len(replies[name]) == 0 {
			return "+OK\r\n"
		}
		reply := replies[name][0]
		replies[name] = replies[name][1:]
		return reply
	}
	server := redis.Attach(func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			for commands := redcon.NewReader(far); ; {
				command, err := commands.ReadCommand()
				if err != nil {
					return
				}
				fmt.Fprint(far, next(string(command.Args[0])))
			}
		}()
		return near, nil
	}, relay.Credentials{AsConnected: true}, time.Minute)
	t.Cleanup(server.Close)
	return New(server)
}

func TestSnapshotOfAKeyThatWasWrittenBetweenItsReadsIsEmpty(t *testing.T) {
	c := scripted(t, map[string][]string{
		"PEXPIRETIME": {":5\r\n", ":5\r\n", ":5\r\n", ":6\r\n"},
		"GET":         {"$1\r\nv\r\n", "$1\r\nv\r\n"},
	})
	got, err := c.Snapshots(t.Context(), 0, []string{"still", "written"})
	if err != nil || string(got[0].Value) != "v" || got[1].Value != nil {
		t.Errorf("got %v, %v; want a value for the first key alone", got, err)
	}
}

// A fetchMirror passes on the values that are fetched.
type fetchMirror chan []byte

func (m fetchMirror) Fetched(_ string, _ uint64, value []byte, _ time.Time) { m <- slices.Clone(value) }
func (fetchMirror) Invalidate(string)                                       {}
func (fetchMirror) InvalidateAll()                                          {}

func TestTrackerKeepsOnlyAValueWhoseNextChangeWillBeReported(t *testing.T) {
	const value, invalidation = "$1\r\nv\r\n", ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n"
	for _, tc := range []struct{ name, tracking, get, want string }{
		{"undisturbed", "+OK\r\n", value, "v"},
		{"written between PTTL and GET", "+OK\r\n", invalidation + value, ""},
		{"tracking is refused", "-NOPERM\r\n", value, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			fetched := make(fetchMirror, 1)
			tracker := scripted(t, map[string][]string{"CLIENT": {tc.tracking}, "PTTL": {":-1\r\n"}, "GET": {tc.get}}).Track(0, fetched)
			defer tracker.Close()
			tracker.Fetch("k", 1)
			if got := <-fetched; string(got) != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}
