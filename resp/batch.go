package resp

import (
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"levee/backend/relay"
	"levee/bloomidx/bf"
	"levee/guard"
	"levee/resp/command"
	"levee/resp/wire"
)

// maxPooled is the largest reply buffer that is kept for another batch.
const maxPooled = 1 << 20

// A call is one command of a client's.
type call struct {
	// Raw is what Redis is sent: the command, a stand-in, or nothing.
	redcon.Command
	spec *command.Spec
	// reply, if set, is the client's answer whatever Redis says.
	reply wire.Frame
	// err is why Redis gave no reply.
	err error
	// rule guards the key of a GET or GETEX, or one of the keys of an MGET.
	rule *guard.Rule
	// filter is set for a BF.* command that runs as a script.
	filter *bf.Request
	// writes are the guarded keys that the call may change.
	writes []guard.Write
	// unvoided takes their place if Redis said that it would refuse the call.
	unvoided []guard.Write
	// queued is set if the call follows a MULTI, even one that may yet fail.
	queued bool
	muted  bool
	// offline is set if the call is answered without Redis, which is away.
	offline bool
}

// keys returns the keys of a guarded read.
func (c *call) keys() [][]byte {
	if c.spec.Name == "mget" {
		return c.Args[1:]
	}
	return c.Args[1:2]
}

// A batch is the calls that go to Redis together.
type batch struct {
	exchange relay.Exchange
	// early holds the replies from the local cache that come before the first
	// call, and now is the time by which they were judged.
	early []byte
	now   time.Time
	calls []call
	size  int
	// voids is set if a call has writes, and sweeps if one may change any key.
	voids, sweeps bool

	// reloads is the guard's count when the batch began.
	reloads int64
	// revocations is the count of the client's user then.
	revocations int64
	place       command.Place
	// locked is set if Redis wants a password first, and err if it cannot be asked.
	locked bool
	err    error
	// intricate is set if the replies need more than a look for misses.
	intricate bool
	blocks    bool
	// filters is set if a call has a filter, and mutates if another may write.
	filters, mutates bool
	// tied is set if the client had state on its own connection before.
	tied bool
	// queuing is set between MULTI and its end, and queuedReads if a guarded
	// read came there.
	queuing, queuedReads bool

	// reads is set if a call is a guarded read that is not queued. read holds
	// their keys, for the first indexed calls.
	reads   bool
	read    map[string]struct{}
	indexed int
}

var batches = sync.Pool{New: func() any { return new(batch) }}

func (b *batch) recycle() {
	if b.size > 2*maxBatch || cap(b.exchange.Replies)+cap(b.early) > maxPooled {
		return
	}
	clear(b.calls)
	b.exchange.Reset()
	*b = batch{exchange: b.exchange, calls: b.calls[:0], early: b.early[:0]}
	batches.Put(b)
}

func (b *batch) add(c call) *call {
	spec := c.spec
	b.calls = append(b.calls, c)
	b.size += len(c.Raw)
	b.place = max(b.place, spec.Place)
	b.sweeps = b.sweeps || spec.Sweeps
	b.mutates = b.mutates || (spec.Writes && spec.Role != command.Filter)
	b.blocks = b.blocks || spec.Blocks || spec.Place == command.Pinned
	b.intricate = b.intricate || c.muted || c.queued || spec.Role > command.Read || spec.Place == command.Pinned
	return &b.calls[len(b.calls)-1]
}

func (b *batch) isFull() bool { return b.size >= maxBatch || len(b.early) >= maxBatch }

// sees reports whether a command could tell that a miss among the batch's
// reads has not been filled yet. It then has to wait for the next batch.
func (b *batch) sees(spec *command.Spec, args [][]byte) bool {
	if spec.Native && b.mutates {
		// The key's type decides how the command is run.
		return true
	}
	if !b.reads || (spec.Role == command.Read && !spec.Writes) || (b.queuing && spec.Role != command.Exec) {
		return false
	}
	if spec.Global {
		return true
	}
	if b.read == nil {
		b.read = map[string]struct{}{}
	}
	for ; b.indexed < len(b.calls); b.indexed++ {
		if c := &b.calls[b.indexed]; c.rule != nil && !c.queued {
			for _, key := range c.keys() {
				b.read[string(key)] = struct{}{}
			}
		}
	}
	for i := range spec.Keys(args) {
		if _, ok := b.read[string(args[i])]; ok {
			return true
		}
	}
	return false
}

// hasRefusal reports whether Redis has turned a call down for who sent it.
func (b *batch) hasRefusal() bool {
	for i := range b.exchange.Answered() {
		if isRefusal(b.exchange.Reply(i)) {
			return true
		}
	}
	return false
}

// Stand-ins for a call that Levee refuses within a transaction.
const (
	// spoil lacks an argument, so that Redis aborts the transaction at EXEC.
	spoil   = "*1\r\n$3\r\nGET\r\n"
	discard = "*1\r\n$7\r\nDISCARD\r\n"
)

// refuse answers c with err, and keeps it from running. Its transaction does
// not run either.
func (b *batch) refuse(c *call, err error) {
	b.intricate, c.rule, c.filter, c.writes, c.unvoided = true, nil, nil, nil, nil
	switch {
	case c.spec.Role == command.Exec && c.queued:
		c.Raw, c.reply = []byte(discard), errorReply(worded("EXECABORT Transaction discarded because of: "+errorText(err)))
	case c.queued:
		c.Raw, c.reply = []byte(spoil), errorReply(err)
	default:
		c.Raw, c.reply = nil, errorReply(err)
	}
}

// answer gives c a reply without sending it to Redis.
func (b *batch) answer(c *call, reply wire.Frame) {
	b.intricate, c.Raw, c.filter, c.err, c.reply = true, nil, nil, nil, reply
}

// seal builds the request.
func (b *batch) seal() {
	if first := &b.calls[0]; len(first.Raw) > 2*maxBatch && len(b.calls) == 1 {
		b.exchange.Request, b.exchange.Count = first.Raw, 1
		return
	}
	for i := range b.calls {
		if raw := b.calls[i].Raw; raw != nil {
			b.exchange.Add(raw)
		}
	}
}
