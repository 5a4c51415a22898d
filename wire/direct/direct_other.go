//go:build !linux

package direct

import "net"

// A Conn is a plain socket.
type Conn struct{ net.Conn }

// Wrap takes over a TCP or Unix socket.
func Wrap(conn net.Conn) *Conn { return &Conn{conn} }

// TryWrite leaves everything to Write.
func (*Conn) TryWrite([]byte) int { return 0 }
