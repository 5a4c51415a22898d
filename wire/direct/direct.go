// Package direct gives sockets a write that never waits and, on Linux, makes
// their system calls without telling the Go scheduler.
//
// Those calls cannot block, but they wake the peer, which often takes the core.
// The scheduler then sees a long system call, and starts another thread to
// compete for the same cores.
package direct

// CloseWrite closes the sending side.
func (c *Conn) CloseWrite() error {
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite()
}
