package e2e

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// floodWithMisses has 40 clients miss for two seconds, on a new key each time: half ask
// for rows and half for IDs in the gaps. It calls watch over and over meanwhile.
func floodWithMisses(t *testing.T, l *instance, watch func()) {
	t.Helper()
	clients := forIDs(1, 40, func(int) *client { return l.dial() })
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	var turn, served atomic.Int64
	var running sync.WaitGroup
	defer running.Wait()
	for i, c := range clients {
		running.Go(func() {
			for ctx.Err() == nil && !t.Failed() {
				id := 2 * int(turn.Add(1)%floodedRows+1)
				want := shop(id)
				if i%2 == 1 {
					id, want = id-1, null
				}
				switch got := c.do(getShop(id)); {
				case got == shop(id):
					served.Add(1)
				case got != want && !got.isLeveeError():
					t.Errorf("shop %d: got %q, want %q or an error", id, got, want)
				}
			}
		})
	}
	eventually(t, "the time is up and rows were served", func() bool {
		watch()
		return ctx.Err() != nil && served.Load() > 0
	})
}

const floodedRows = 20_000

func newStackWithGaps(t *testing.T) *stack {
	t.Helper()
	return newStack(t, shopTable, insertShops(2, 2*floodedRows, 2))
}

func TestStatementsStayWithinMaxQPS(t *testing.T) {
	t.Parallel()
	const maxQPS = 50
	s := newStackWithGaps(t)
	s.budgets = "max_qps: 50, timeout: 1s"
	l := s.serve(shopRule)
	sql := s.meter()
	start := time.Now()
	floodWithMisses(t, l, func() {})
	got := len(sql.statements())
	elapsed := time.Since(start)
	// The budget that was unspent before the start may add one second's worth.
	if limit := int(maxQPS * (elapsed.Seconds() + 1)); got > limit {
		t.Errorf("MySQL received %d statements in %v, want at most %d", got, elapsed, limit)
	}
}

func TestConnectionsStayWithinMaxConns(t *testing.T) {
	t.Parallel()
	s := newStackWithGaps(t)
	proxy := s.proxy()
	s.budgets = "max_conns: 2, timeout: 20s"
	l := s.serve(shopRule)
	check(t, proxy.SetLatency(30*time.Millisecond))
	peak := 0
	floodWithMisses(t, l, func() { peak = max(peak, s.db.Connections(t)) })
	if peak < 1 || peak > 2 {
		t.Errorf("MySQL saw up to %d connections, want 1 or 2", peak)
	}
}
