package direct

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// A Conn is a socket that one goroutine reads and one writes at a time.
type Conn struct {
	net.Conn
	raw        syscall.RawConn
	read, send transfer
}

// A transfer holds a system call's argument and results, so that its callback
// is bound once and a call allocates nothing.
type transfer struct {
	attempt func(fd uintptr) (done bool)
	data    []byte
	n       int
	errno   syscall.Errno
}

// Wrap takes over a TCP or Unix socket.
func Wrap(conn net.Conn) *Conn {
	c := &Conn{Conn: conn}
	c.raw, _ = conn.(syscall.Conn).SyscallConn()
	c.read.attempt = func(fd uintptr) bool {
		c.read.call(syscall.SYS_READ, fd)
		return c.read.errno != syscall.EAGAIN
	}
	c.send.attempt = func(fd uintptr) bool {
		c.send.call(syscall.SYS_WRITE, fd)
		return true
	}
	return c
}

func (t *transfer) call(trap, fd uintptr) {
	for t.errno = syscall.EINTR; t.errno == syscall.EINTR; {
		var n uintptr
		n, _, t.errno = syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(t.data))), uintptr(len(t.data)))
		t.n = max(int(n), 0)
	}
}

func (c *Conn) Read(p []byte) (int, error) {
	c.read.data = p
	err := c.raw.Read(c.read.attempt)
	c.read.data = nil
	switch {
	case err != nil:
		return 0, err
	case c.read.errno != 0:
		return 0, os.NewSyscallError("read", c.read.errno)
	case c.read.n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	return c.read.n, nil
}

// TryWrite returns how many bytes the kernel took at once. A failure counts as
// none, and shows again when the rest is written.
func (c *Conn) TryWrite(p []byte) int {
	c.send.data, c.send.n = p, 0
	_ = c.raw.Write(c.send.attempt)
	c.send.data = nil
	return c.send.n
}

func (c *Conn) Write(p []byte) (int, error) {
	sent := c.TryWrite(p)
	if sent == len(p) {
		return sent, nil
	}
	n, err := c.Conn.Write(p[sent:])
	return sent + n, err
}
