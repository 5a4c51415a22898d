//go:build !unix

package resp

import "net"

// An eagerWriter leaves every write to the socket's flusher, on systems where
// Go has no write that does not wait.
type eagerWriter struct{}

func (eagerWriter) init(net.Conn) {}

func (eagerWriter) write([]byte) int { return 0 }
