// Package pipe is a Redis client whose threads may share one connection, as they do with Lettuce
// or ioredis. Each writes its commands at once, whatever the others are waiting for.
package pipe

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"

	"levee/wire"
)

const maxThreads, maxReply = 1024, 64 << 20

var errClosed = errors.New("the connection has closed")

// A Pipe is one connection.
type Pipe struct {
	conn    net.Conn
	writing sync.Mutex
	// waiting has the calls that have been written, in order.
	waiting chan call
	// broken is closed once no more replies will come.
	broken chan struct{}
}

type call struct {
	commands int
	replies  chan []wire.Frame
}

// Dial returns a Pipe that lasts until ctx ends. It uses TLS unless security is nil.
func Dial(ctx context.Context, addr string, security *tls.Config) (*Pipe, error) {
	dial := new(net.Dialer).DialContext
	if security != nil {
		dial = (&tls.Dialer{Config: security}).DialContext
	}
	conn, err := dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	p := &Pipe{conn: conn, waiting: make(chan call, maxThreads), broken: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	go func() {
		p.read()
		stop()
		_ = conn.Close()
		close(p.broken)
	}()
	return p, nil
}

// IsBroken reports whether every call will fail.
func (p *Pipe) IsBroken() bool {
	select {
	case <-p.broken:
		return true
	default:
		return false
	}
}

// DoAll sends commands together, and returns their replies.
func (p *Pipe) DoAll(commands ...[]byte) ([]wire.Frame, error) {
	c := call{len(commands), make(chan []wire.Frame, 1)}
	if err := p.write(c, bytes.Join(commands, nil)); err != nil {
		return nil, err
	}
	select {
	case replies := <-c.replies:
		return replies, nil
	case <-p.broken:
		return nil, errClosed
	}
}

// Do is DoAll for the last reply. It fails if that is an error.
func (p *Pipe) Do(commands ...[]byte) (wire.Frame, error) {
	replies, err := p.DoAll(commands...)
	if err != nil {
		return nil, err
	}
	last := replies[len(replies)-1]
	if last.IsError() {
		return nil, fmt.Errorf("%.60q: %s", commands[len(commands)-1], last.Text())
	}
	return last, nil
}

func (p *Pipe) write(c call, request []byte) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	select {
	case p.waiting <- c:
	case <-p.broken:
		return errClosed
	}
	_, err := p.conn.Write(request)
	return err
}

func (p *Pipe) read() {
	frames := bufio.NewScanner(p.conn)
	frames.Buffer(make([]byte, 64<<10), maxReply)
	frames.Split(splitReplies())
	for frames.Scan() {
		c := <-p.waiting
		replies := append(make([]wire.Frame, 0, c.commands), bytes.Clone(frames.Bytes()))
		for len(replies) < c.commands {
			if !frames.Scan() {
				return
			}
			replies = append(replies, bytes.Clone(frames.Bytes()))
		}
		c.replies <- replies
	}
}

func splitReplies() bufio.SplitFunc {
	var scanner wire.ReplyScanner
	scanned := 0
	return func(data []byte, _ bool) (int, []byte, error) {
		n, isWhole, err := scanner.Scan(data[scanned:])
		scanned += n
		if !isWhole {
			return 0, nil, err
		}
		n, scanned = scanned, 0
		return n, data[:n], nil
	}
}
