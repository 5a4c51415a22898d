package soak

import (
	"context"
	"net"
	"sync"

	"levee/test/pipe"
	"levee/wire"
)

// A sharing puts all the connections of a go-redis client on one, as Lettuce does its threads.
type sharing struct {
	mu     sync.Mutex // guards shared
	shared *pipe.Pipe
}

func (s *sharing) dial(_ context.Context, _, addr string) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.shared == nil || s.shared.IsBroken() {
		// It ends with its instance.
		shared, err := pipe.Dial(context.Background(), addr, nil)
		if err != nil {
			return nil, err
		}
		s.shared = shared
	}
	client, thread := net.Pipe()
	go forward(thread, s.shared)
	return client, nil
}

// forward takes each of the thread's writes for whole commands, which small ones are.
func forward(thread net.Conn, shared *pipe.Pipe) {
	defer thread.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := thread.Read(buf)
		if err != nil {
			return
		}
		var commands [][]byte
		for command := range wire.Frames(buf[:n]) {
			commands = append(commands, command)
		}
		replies, err := shared.DoAll(commands...)
		if err != nil {
			return
		}
		for _, reply := range replies {
			_, _ = thread.Write(reply) // a thread that has left fails the next read
		}
	}
}
