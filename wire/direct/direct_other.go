//go:build !linux

package direct

import (
	"net"
	"syscall"
)

// A Conn is a plain socket.
type Conn struct{ net.Conn }

// Wrap takes over a TCP or Unix socket.
func Wrap(conn net.Conn) *Conn { return &Conn{conn} }

// TryWrite leaves everything to Write.
func (*Conn) TryWrite([]byte) int { return 0 }

// IsQuiet reports whether the peer has neither sent anything nor left. If not, a byte may be lost.
func (c *Conn) IsQuiet() (isQuiet bool) {
	raw, err := c.Conn.(syscall.Conn).SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		_, err := syscall.Read(int(fd), make([]byte, 1))
		isQuiet = err == syscall.EAGAIN
		return true
	}) == nil && isQuiet
}
