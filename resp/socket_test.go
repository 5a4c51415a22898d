package resp

import (
	"errors"
	"sync/atomic"
	"testing"

	"levee/resp/session"
)

func TestHeldRepliesCountTowardsTheLimitOfAllClients(t *testing.T) {
	var total atomic.Int64
	sockets := [3]socket{{total: &total}, {total: &total}, {total: &total}}
	if err := errors.Join(sockets[0].Hold(maxBacklog), sockets[1].Hold(maxBacklog), sockets[2].Hold(fairBacklog)); err != nil {
		t.Fatal(err)
	}
	if err := sockets[2].Hold(fairBacklog + 1); !errors.Is(err, session.ErrBacklog) {
		t.Errorf("past its fair share: got %v", err)
	}
	for i := range sockets {
		_ = sockets[i].Hold(0)
	}
	if total.Load() != 0 {
		t.Errorf("%d bytes are still counted", total.Load())
	}
}

func TestOneClientsBacklogIsBounded(t *testing.T) {
	s := socket{total: new(atomic.Int64), backlog: maxBacklog}
	if _, err := s.Write([]byte("+")); !errors.Is(err, session.ErrBacklog) {
		t.Errorf("past the limit: got %v", err)
	}
}
