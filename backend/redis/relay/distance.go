package relay

import (
	"net"
	"sync/atomic"
	"time"
)

func isLoopback(addr net.Addr) bool {
	tcp, ok := addr.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// A tunnel is a loopback address that leads to another machine, as with stunnel or a service mesh. Every loopback
// address is taken for one until a ping is too quick to have left the machine.
type tunnel struct{ pinged, disproved atomic.Bool }

func (t *tunnel) notePing(took time.Duration) {
	const quick = 400 * time.Microsecond
	if took < quick {
		t.disproved.Store(true)
	}
	t.pinged.Store(true)
}

func (t *tunnel) isSuspected() bool { return t.pinged.Load() && !t.disproved.Load() }
