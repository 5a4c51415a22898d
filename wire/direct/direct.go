// Package direct gives sockets a write that never waits and, on Linux, makes
// their system calls without telling the Go scheduler.
//
// Those calls cannot block, but they wake the peer, which often takes the core.
// The scheduler then sees a long system call, and starts another thread to
// compete for the same cores.
package direct

import (
	"errors"
	"syscall"
)

// IsQuiet reports whether the peer has neither sent anything nor left. It does not wait for a Read that is under way.
func (c *Conn) IsQuiet() (isQuiet bool) {
	raw, err := c.Conn.(syscall.Conn).SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		isQuiet = errors.Is(err, syscall.EAGAIN)
	}) == nil && isQuiet
}

// CloseWrite closes the sending side.
func (c *Conn) CloseWrite() error {
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite()
}
