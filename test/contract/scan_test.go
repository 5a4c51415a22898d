package contract

import (
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"levee/backend/redis/cluster"
	"levee/backend/redis/slot"
)

func TestScanMissesNoKeyThatMovesToANodeThatItHasPassed(t *testing.T) {
	for name, hidesCounters := range map[string]bool{"it fails": false, "without INFO, it looks twice": true} {
		t.Run(name, func(t *testing.T) {
			onRedis(t, newCluster, func(w *world, c redisClient) {
				keys := list("a", "b", "c") // one on each node
				for _, key := range keys {
					c.Set(key, "row", long)
					if hidesCounters {
						c.on(c.nodeOf(key), "ACL", "SETUSER", "default", "-info")
					}
				}
				var seen []string
				moved := ""
				err := w.a.ScanKeys(w.Context(), 0, "", func(page []string, _ time.Duration) error {
					seen = append(seen, page...)
					if moved == "" {
						moved = keys[(slices.Index(keys, page[0])+1)%len(keys)]
						c.migrate(moved, c.nodeOf(page[0]))
					}
					return nil
				})
				if hidesCounters {
					w.ok(err)
					want(w, "the key that has moved is seen", slices.Contains(seen, moved), true)
					return
				}
				want(w, "the scan knows that it may have missed it", errors.Is(err, cluster.ErrMoved), true)
				wantList(w, "the next scan", w.scan(w.a.ScanKeys, ""), keys...)
			})
		})
	}
}

// migrate moves one key, and leaves its slot on the move.
func (c redisClient) migrate(key string, to int) {
	from := c.nodeOf(key)
	c.on(to, "CLUSTER", "SETSLOT", slot.Of(key), "IMPORTING", c.on(from, "CLUSTER", "MYID"))
	c.on(from, "CLUSTER", "SETSLOT", slot.Of(key), "MIGRATING", c.on(to, "CLUSTER", "MYID"))
	host, port, _ := net.SplitHostPort(c.nodes[to].Options().Addr)
	c.on(from, "MIGRATE", host, port, key, 0, slack.Milliseconds())
}
