package e2e

import (
	"io"
	"strings"
	"testing"
	"time"
)

// wantBytes checks that the next bytes are unit, count times over.
func (c *client) wantBytes(unit reply, count int) {
	c.t.Helper()
	got := make([]byte, len(unit))
	for i := range count {
		if i%1000 == 0 {
			_ = c.conn.SetReadDeadline(time.Now().Add(2 * patience))
		}
		if _, err := io.ReadFull(c.in, got); err != nil || reply(got) != unit {
			c.t.Fatalf("reply %d of %d: got %.100q, %v", i+1, count, got, err)
		}
	}
}

func TestMillionGETsSentBeforeAnyReplyIsReadComplete(t *testing.T) {
	t.Parallel()
	c := newStack(t).serve().dial()
	value := strings.Repeat("v", 64)
	c.want(command{"SET", "k", value}, ok)
	c.sendRaw(strings.Repeat("*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", 1_000_000))
	c.wantBytes(bulk(value), 1_000_000)
}

func TestHugeCommandsPassWhileOthersAreServed(t *testing.T) {
	t.Parallel()
	levee := newShops(t, 10).serve(shopRule)
	c, other := levee.dial(), levee.dial()
	value := bulk(strings.Repeat("0123456789", 10_000_000))
	c.sendRaw("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n" + string(value[:len(value)/2]))
	other.want(cmd("PING"), pong)
	c.sendRaw(string(value[len(value)/2:]))
	c.wantNext(ok)

	c.send(cmd("GET k"))
	other.want(cmd("PING"), pong)
	c.wantBytes(value, 1)

	c.want(append(cmd("RPUSH list"), forIDs(1, 400_000, func(int) string { return "x" })...), integer(400_000))
}

func TestClientThatLeavesBLPOPTakesNoElement(t *testing.T) {
	t.Parallel()
	for name, commands := range map[string][]command{
		"alone":         {cmd("BLPOP jobs 0")},
		"in a pipeline": {cmd("BLPOP jobs 0"), cmd("BLPOP jobs 0")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStack(t)
			levee := s.serve()
			worker, c := levee.dial(), levee.dial()
			worker.send(commands...)
			s.redis.waitForBlocked(1)
			worker.close()
			s.redis.waitForBlocked(0)
			c.want(cmd("RPUSH jobs a"), integer(1))
			c.want(cmd("LLEN jobs"), integer(1))
		})
	}
}

func TestSubscriberThatNeverReadsIsDropped(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	s.redis.configure(command{"CONFIG", "SET", "client-output-buffer-limit", "pubsub 0 0 0"})
	levee := s.serve()
	levee.dial().do(cmd("SUBSCRIBE news"))
	c, message, sent := levee.dial(), command{"PUBLISH", "news", strings.Repeat("m", 1<<20)}, 0
	for ; c.do(message) == integer(1) && sent < 200; sent++ {
	}
	if sent < 32 || sent == 200 {
		t.Errorf("the subscriber lasted for %d messages of 1 MiB", sent)
	}
}

func TestAnnouncedLengthsCostNoMemory(t *testing.T) {
	t.Parallel()
	levee := newStack(t).serve()
	for range 100 {
		levee.dial().sendRaw("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\nonly this")
		levee.dial().sendRaw("*2000000000\r\n$3\r\nDEL\r\n")
	}
	eventually(t, "all are connected", func() bool { return levee.metric("levee_clients") == 200 })
	levee.dial().want(cmd("PING"), pong)
	// The runtime's own total leaves out the race detector's memory.
	if bytes := levee.metric("go_memstats_sys_bytes"); bytes == 0 || bytes > 150e6 {
		t.Errorf("Levee has taken %d bytes", bytes)
	}
}
