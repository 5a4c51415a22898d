package cache

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"levee/backend"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/config"
	"levee/test/fake"
)

// Package contract tests the cache on real servers. These are the races that the
// cache prevents itself, and not by a script.

// scripted returns a Cache whose Redis gives each command the next of the replies
// under its name.
func scripted(t *testing.T, replies map[string][]string) (*Cache, *fake.Redis) {
	peer := fake.NewRedis(fake.NewStore())
	t.Cleanup(peer.Close)
	for name, left := range replies {
		peer.Script(name, func(*fake.RedisConn, []string) (reply string) {
			reply, left = left[0], left[1:]
			return reply
		})
	}
	server := redis.Attach(peer.DialAddr, "redis:6379", relay.Credentials{AsConnected: true}, time.Minute)
	t.Cleanup(server.Close)
	return New(server), peer
}

func TestLeaseFromBeforeAFailoverFillsNothing(t *testing.T) {
	accepted := fake.Array(fake.Integer(0))
	c, peer := scripted(t, map[string][]string{"EVALSHA": {accepted, accepted}})
	before := c.NewToken()
	c.Drop()
	for i, fill := range []backend.Fill{{Token: before, Kind: backend.FillNothing}, {Token: c.NewToken(), Kind: backend.FillRow}} {
		_, err := c.Fill(t.Context(), 0, backend.FillOptions{}, []backend.Fill{{Key: "k", Token: fill.Token, Kind: backend.FillRow}})
		if sent := peer.Received("EVALSHA")[i].Text; err != nil || !strings.Contains(sent, fmt.Sprint(fill.Token, " ", fill.Kind)) {
			t.Errorf("sent %q and got %v, want the kind %d", sent, err, fill.Kind)
		}
	}
}

func TestEachBatchOfOneDrainerHasItsOwnClaim(t *testing.T) {
	zero, none := fake.Integer(0), fake.Array()
	empty := fake.Array(zero, zero, zero, none, none, none, zero, zero)
	c, _ := scripted(t, map[string][]string{"EVALSHA": {empty, empty}})
	backlog := c.Backlog(backend.BacklogID{Rule: "shop"}, config.Identity{})
	first, err1 := backlog.Take(t.Context(), 1, time.Second, nil)
	second, err2 := backlog.Take(t.Context(), 1, time.Second, nil)
	if err := errors.Join(err1, err2); err != nil || first.Claim.Token == second.Claim.Token {
		t.Errorf("got %v, %v and %v", first.Claim, second.Claim, err)
	}
}

func TestSnapshotOfAKeyThatWasWrittenBetweenItsReadsIsEmpty(t *testing.T) {
	c, _ := scripted(t, map[string][]string{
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
			c, _ := scripted(t, map[string][]string{"CLIENT": {tc.tracking}, "PTTL": {":-1\r\n"}, "GET": {tc.get}})
			tracker := c.Track(0, fetched)
			defer tracker.Close()
			tracker.Fetch("k", 1)
			if got := <-fetched; string(got) != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}
