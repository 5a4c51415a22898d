package testserver

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// reservations keeps the sockets of reserve from being collected, which would close them.
var reservations sync.Map

// FreeAddr returns a loopback address on which nothing listens, and which stays free while a
// server is starting or down. No other call returns it while this program runs, in any
// process, and its port lies below the range that kernels give to outgoing connections.
func FreeAddr() (addr string, err error) {
	const lowest, count, attempts = 10000, 22000, 100
	for range attempts {
		addr = "127.0.0.1:" + strconv.Itoa(lowest+rand.IntN(count))
		if err = reserve(addr); err == nil {
			return addr, nil
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

// reserve claims a TCP port by holding the UDP port of the same number. Only one socket on
// the machine can do so, and the kernel releases it when this program ends.
func reserve(addr string) error {
	claim, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	reservations.Store(addr, claim)
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return l.Close()
}

// FreePort returns the port of a FreeAddr.
func FreePort(t testing.TB) string {
	t.Helper()
	addr, err := FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	return portOf(addr)
}

func portOf(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }
