package relay

import (
	"testing"
	"time"
)

func TestOneQuickPingShowsThatLoopbackIsNoTunnel(t *testing.T) {
	var tun tunnel
	for i, step := range []struct {
		took      time.Duration
		suspected bool
	}{{time.Millisecond, true}, {2 * time.Millisecond, true}, {100 * time.Microsecond, false}, {time.Second, false}} {
		if tun.notePing(step.took); tun.isSuspected() != step.suspected {
			t.Errorf("after ping %d, a tunnel is suspected: %t", i, tun.isSuspected())
		}
	}
}
