package fake

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"levee/backend"
	"levee/test/bubble"
)

var errTest = errors.New("made to fail")

func TestHoldDecidesWhetherACallHasHadItsEffect(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		store := NewStore()
		cache, app := store.Instance(), store.Client(0)
		app.Set("k", "v", 0)
		before, after := cache.HoldBefore("Invalidate"), cache.HoldAfter("Invalidate")
		done := make(chan error, 1)
		go func() { done <- cache.Invalidate(t.Context(), 0, []string{"k"}) }()

		before.Wait()
		if len(app.Keys()) == 0 || after.Reached() {
			t.Error("the call went past the hold before its effect")
		}
		before.Release()
		synctest.Wait()
		if len(app.Keys()) > 0 || len(done) > 0 {
			t.Error("the call is not held after its effect")
		}
		after.Release()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func TestStalledCallEndsWithItsContextOrADrop(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		cache := NewStore().Instance()
		cache.Stall(AnyMethod)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := cache.Release(ctx, 0, nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want a timeout", err)
		}
		time.AfterFunc(time.Second, cache.Drop)
		if err := cache.Release(t.Context(), 0, nil); !errors.Is(err, ErrDropped) {
			t.Errorf("got %v, want ErrDropped", err)
		}
	})
}

func TestOnlyALostReplyHasItsEffect(t *testing.T) {
	store := NewStore()
	cache, app := store.Instance(), store.Client(0)
	invalidate := func(wanted error, left int) {
		t.Helper()
		app.Set("k", "v", 0)
		err := cache.Invalidate(t.Context(), 0, []string{"k"})
		if !errors.Is(err, wanted) || len(app.Keys()) != left {
			t.Errorf("got %v and the keys %q, want %v and %d", err, app.Keys(), wanted, left)
		}
	}
	mend := cache.Fail("Invalidate", errTest)
	invalidate(errTest, 1)
	invalidate(errTest, 1)
	mend()
	cache.FailNext("Invalidate", errTest)
	invalidate(errTest, 1)
	cache.LoseReply("Invalidate", errTest)
	invalidate(errTest, 0)
	invalidate(nil, 0)
	if n := cache.Count("Invalidate"); n != 5 {
		t.Errorf("counted %d calls, want 5", n)
	}
}

type mirrorLog []string

var _ backend.Mirror = new(mirrorLog)

func (m *mirrorLog) Fetched(_ string, _ uint64, value []byte, _ time.Time) {
	*m = append(*m, string(value))
}
func (m *mirrorLog) Invalidate(key string) { *m = append(*m, "invalidate "+key) }
func (m *mirrorLog) InvalidateAll()        { *m = append(*m, "invalidate all") }

func TestDelayedTrackingKeepsItsOrder(t *testing.T) {
	store, told := NewStore(), mirrorLog{}
	cache, app := store.Instance(), store.Client(0)
	app.Set("k", "old", 0)
	resume := cache.DelayTracking()
	cache.Track(0, &told).Fetch("k", 1)
	app.Set("k", "new", 0)
	if len(told) > 0 {
		t.Errorf("told %q too soon", told)
	}
	resume()
	if !slices.Equal(told, mirrorLog{"old", "invalidate k"}) {
		t.Errorf("told %q", told)
	}
}
