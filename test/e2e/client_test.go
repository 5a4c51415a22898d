package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A reply is the exact bytes of one RESP2 or RESP3 value.
type reply string

const (
	null   reply = "$-1\r\n"
	null3  reply = "_\r\n"
	ok     reply = "+OK\r\n"
	queued reply = "+QUEUED\r\n"
	pong   reply = "+PONG\r\n"
)

func bulk(s string) reply { return reply(fmt.Sprintf("$%d\r\n%s\r\n", len(s), s)) }

func integer(n int) reply { return reply(fmt.Sprintf(":%d\r\n", n)) }

func array(elements ...reply) reply {
	var b strings.Builder
	fmt.Fprintf(&b, "*%d\r\n", len(elements))
	for _, element := range elements {
		b.WriteString(string(element))
	}
	return reply(b.String())
}

func (r reply) startsWith(prefix string) bool { return strings.HasPrefix(string(r), prefix) }

func (r reply) isLeveeError() bool { return r.startsWith("-ERR levee: ") }

// body returns what follows the first line: for a bulk string, its content.
func (r reply) body() string {
	_, rest, _ := strings.Cut(string(r), "\r\n")
	return strings.TrimSuffix(rest, "\r\n")
}

// elements returns the members of an aggregate.
func (r reply) elements() []reply {
	in := bufio.NewReader(strings.NewReader(r.body() + "\r\n"))
	var all []reply
	for {
		element, err := readReply(in)
		if err != nil {
			return all
		}
		all = append(all, element)
	}
}

func readReply(in *bufio.Reader) (reply, error) {
	var raw []byte
	for pending := 1; pending > 0; pending-- {
		line, err := in.ReadString('\n')
		if err != nil {
			return "", err
		}
		raw = append(raw, line...)
		size, _ := strconv.Atoi(strings.TrimSpace(line[1:])) // only used where the type has a size
		switch line[0] {
		case '+', '-', ':', '_', '#', ',', '(':
		case '$', '=', '!':
			if size >= 0 {
				content := make([]byte, size+len("\r\n"))
				if _, err := io.ReadFull(in, content); err != nil {
					return "", err
				}
				raw = append(raw, content...)
			}
		case '*', '~', '>':
			pending += max(size, 0)
		case '%':
			pending += 2 * size
		case '|': // attributes, then the value that they describe
			pending += 2*size + 1
		default:
			return "", fmt.Errorf("not RESP: %q", raw)
		}
	}
	return reply(raw), nil
}

// A command is a name and its arguments.
type command []string

// cmd formats a command and splits it at spaces.
func cmd(format string, args ...any) command { return strings.Fields(fmt.Sprintf(format, args...)) }

// A client is one connection, with no retries, handshake or decoding. Its
// methods mark the test as failed and return, so any goroutine may call them.
type client struct {
	t    *testing.T
	conn net.Conn
	in   *bufio.Reader
	// levee is nil unless the server is an instance.
	levee *instance
}

func dial(t *testing.T, addr string) *client {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	check(t, err)
	c := &client{t: t, conn: conn, in: bufio.NewReader(conn), levee: instanceAt(t, addr)}
	t.Cleanup(c.close)
	return c
}

func (c *client) close() { _ = c.conn.Close() }

// send sends the commands in one write.
func (c *client) send(commands ...command) {
	c.t.Helper()
	if c.levee == nil || slices.ContainsFunc(commands, func(c command) bool { return len(c) > 0 && c[0] != "GET" }) {
		awaitFills(c.t, c.levee)
	}
	var out []byte
	for _, command := range commands {
		out = fmt.Appendf(out, "*%d\r\n", len(command))
		for _, arg := range command {
			out = append(out, bulk(arg)...)
		}
	}
	_ = c.conn.SetWriteDeadline(time.Now().Add(2 * patience))
	if _, err := c.conn.Write(out); err != nil {
		c.t.Errorf("send: %v", err)
	}
}

// receive returns the next reply, or "" if there is none.
func (c *client) receive() reply {
	c.t.Helper()
	_ = c.conn.SetReadDeadline(time.Now().Add(patience))
	r, err := readReply(c.in)
	if c.levee != nil {
		c.levee.mayBeFilling.Store(true)
	}
	if err != nil {
		c.t.Errorf("receive: %v", err)
		c.close() // so that later calls fail at once
	}
	return r
}

func (c *client) do(command command) reply {
	c.t.Helper()
	c.send(command)
	return c.receive()
}

// pipeline sends the commands without waiting for replies, and returns one for each.
func (c *client) pipeline(commands ...command) []reply {
	c.t.Helper()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		c.send(commands...)
	}()
	replies := make([]reply, len(commands))
	for i := range replies {
		replies[i] = c.receive()
		if replies[i] == "" {
			break
		}
	}
	<-sent
	return replies
}

// want runs a command and checks its reply.
func (c *client) want(command command, want reply) {
	c.t.Helper()
	if got := c.do(command); got != want {
		c.t.Errorf("%.200s: got %.500q, want %.500q", strings.Join(command, " "), got, want)
	}
}

// wantNext checks the reply to a command that was sent earlier.
func (c *client) wantNext(want reply) {
	c.t.Helper()
	if got := c.receive(); got != want {
		c.t.Errorf("got %.500q, want %.500q", got, want)
	}
}

// number runs a command that returns an integer.
func (c *client) number(command command) int {
	c.t.Helper()
	got := c.do(command)
	n, err := strconv.Atoi(strings.Trim(string(got), ":\r\n"))
	if err != nil {
		c.t.Errorf("%s: got %q, want an integer", command, got)
	}
	return n
}

// An exchange is a command and the reply that it should get.
type exchange struct {
	command command
	reply   reply
}

// wantEitherWay plays a script twice, as a pipeline and one command at a time,
// each on a client of its own from connect.
func wantEitherWay(t *testing.T, connect func(*testing.T) *client, script ...exchange) {
	t.Helper()
	t.Run("one at a time", func(t *testing.T) {
		c := connect(t)
		for _, e := range script {
			c.want(e.command, e.reply)
		}
	})
	t.Run("pipelined", func(t *testing.T) {
		var commands []command
		for _, e := range script {
			commands = append(commands, e.command)
		}
		for i, got := range connect(t).pipeline(commands...) {
			if got != script[i].reply {
				t.Errorf("command %d, %s: got %q, want %q", i+1, commands[i], got, script[i].reply)
			}
		}
	})
}
