//go:build unix

package resp

import (
	"net"
	"syscall"
)

// An eagerWriter writes as much as the kernel takes without waiting.
type eagerWriter struct {
	raw syscall.RawConn
	// attempt is bound once, and works on data and sent, so that a write
	// allocates nothing.
	attempt func(fd uintptr) bool
	data    []byte
	sent    int
}

func (w *eagerWriter) init(conn net.Conn) {
	w.raw, _ = conn.(syscall.Conn).SyscallConn()
	w.attempt = func(fd uintptr) bool {
		w.sent, _ = syscall.Write(int(fd), w.data)
		return true
	}
}

// write returns the number of bytes sent. A failure counts as none, and shows
// again when the rest is written.
func (w *eagerWriter) write(p []byte) int {
	w.data, w.sent = p, 0
	_ = w.raw.Write(w.attempt)
	w.data = nil
	return max(w.sent, 0)
}
