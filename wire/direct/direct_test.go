package direct

import (
	"bytes"
	"io"
	"net"
	"testing"
)

// dialEcho returns a connection to a peer that sends everything back.
func dialEcho(t testing.TB) net.Conn {
	t.Helper()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ln.Close() })
	go func() {
		if peer, err := ln.Accept(); err == nil {
			_, _ = io.Copy(struct{ io.Writer }{peer}, struct{ io.Reader }{peer})
			_ = peer.Close()
		}
	}()
	conn, err := net.Dial("tcp", ln.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestMoreThanTheKernelTakesArrivesWhole(t *testing.T) {
	conn, want := Wrap(dialEcho(t)), bytes.Repeat([]byte("0123456789"), 2<<20)
	go func() {
		_, _ = conn.Write(want)
		_ = conn.CloseWrite()
	}()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d of %d bytes, %v", len(got), len(want), err)
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for name, conn := range map[string]net.Conn{"net": dialEcho(b), "direct": Wrap(dialEcho(b))} {
		b.Run(name, func(b *testing.B) {
			for buf := make([]byte, 256); b.Loop(); {
				_, _ = conn.Write(buf)
				if _, err := io.ReadFull(conn, buf); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
