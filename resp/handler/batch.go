package handler

import (
	"time"

	"levee/backend/redis"
	"levee/backend/redis/route"
	"levee/guard"
	"levee/wire/command"
)

// maxPooled is the largest reply buffer that is kept for another batch.
const maxPooled = 1 << 20

// A Batch is the calls of one client that go to Redis together. It is all that a Handler
// sees of that client. It belongs to one goroutine at a time, apart from MustPrecede.
type Batch struct {
	*Client
	// State is a copy of the client's, and follows the calls as they are finished.
	State
	Handshake *redis.Handshake
	*handlers

	// Early holds the replies from the local cache that come before the first call.
	Early   []byte
	Calls   []Call
	Request route.Request
	// NeedsAuth is set if Redis wants a password first, and Err if it cannot be asked.
	NeedsAuth bool
	Err       error
	// Overlaps is set if the client has sent these calls before it had all its earlier replies.
	Overlaps bool
	// HoldsNext is set if every later command has to wait until the batch is finished. Only then does the batch's
	// State become the client's. It is final once the batch is closed.
	HoldsNext bool

	hasBegun bool
	// reloads is the guard's count of reloads, and revocations the user's count of revocations, when the
	// batch began.
	reloads, revocations int64
	// run is the client's run of reads when the batch began.
	run uint64
	// followsWrite is set if an earlier batch that may write was unfinished when this batch began.
	followsWrite bool
	// now is zero until clock is called.
	now  time.Time
	size int

	// queuing is set between MULTI and its end.
	queuing bool
	// mayWrite is set if a call may write, other than to a filter. needsOwnConn is
	// set if one cannot share a connection.
	mayWrite, needsOwnConn bool
	// hasEffects is set unless every call is an ordinary command that changes nothing.
	hasEffects bool
	// needsRewrite is set if the replies cannot be passed on as they are.
	needsRewrite bool
	// renewsGrants is set once a read has found its local copy's ACL check expired. The batch's later
	// reads then go to Redis too.
	renewsGrants bool
	reads        readKeys
	// writes has the writes of all the calls. voidsInline is set if their void goes in front of the batch,
	// in the same request.
	writes      []guard.Write
	voidsInline bool
	gate        guard.ReadGate
}

// NewState returns the State of a client that has just connected.
func (sv *Services) NewState() State {
	var s State
	s.revocationCount = sv.Access.RevocationsOf(s.Login.Name())
	return s
}

// NewBatch returns an empty Batch of a client that is in the given state.
func (sv *Services) NewBatch(client *Client, state *State, handshake *redis.Handshake) *Batch {
	b, _ := sv.spareBatches.Get().(*Batch)
	if b == nil {
		b = &Batch{}
		b.handlers = newHandlers(b, sv)
	}
	b.Client, b.State, b.Handshake = client, *state, handshake
	return b
}

// Recycle keeps a Batch's buffers for another. Nothing may refer to it afterwards.
func (sv *Services) Recycle(b *Batch) {
	if b.isLarge() || b.Request.IsLarge() || cap(b.Request.Exchange.Replies)+cap(b.Early) > maxPooled {
		return
	}
	clear(b.Calls)
	clear(b.writes)
	b.earlyLeaser.likely = nil
	b.Request.Reset()
	*b = Batch{
		handlers: b.handlers, Request: b.Request, Calls: b.Calls[:0], Early: b.Early[:0],
		writes: b.writes[:0], reads: readKeys{hashes: b.reads.hashes[:0]},
	}
	sv.spareBatches.Put(b)
}

// IsEmpty reports whether no command has joined the batch.
func (b *Batch) IsEmpty() bool { return !b.hasBegun }

// IsFull reports whether the batch is too large for a further command.
func (b *Batch) IsFull() bool { return b.size >= route.MaxBatch || len(b.Early) >= route.MaxBatch }

func (b *Batch) isLarge() bool { return b.size > 2*route.MaxBatch }

// Size returns the bytes of the calls.
func (b *Batch) Size() int { return b.size + len(b.Early) }

// Reads returns how many of the calls' keys may be missed.
func (b *Batch) Reads() int { return len(b.reads.hashes) }

// clock returns one time for all the batch's calls.
func (b *Batch) clock() time.Time {
	if b.now.IsZero() {
		b.now = time.Now()
	}
	return b.now
}

func (b *Batch) add(raw []byte, args [][]byte, spec *command.Spec) *Call {
	b.Calls = append(b.Calls, Call{})
	c := &b.Calls[len(b.Calls)-1]
	c.Raw, c.Args, c.Spec, c.Queued, c.Muted = raw, args, spec, b.queuing, b.Muted || b.SkipNext
	b.HoldsNext = b.HoldsNext || b.SkipNext || !spec.LetsNextOverlap() || (b.Watching && spec.ControlsTransaction())
	b.SkipNext = false
	b.size += len(raw)
	b.mayWrite = b.mayWrite || (spec.Writes && spec.Role != command.Filter)
	b.needsOwnConn = b.needsOwnConn || spec.Place != command.Shared
	b.hasEffects = b.hasEffects || spec.Writes || spec.ChangesAnyKey || !spec.IsOrdinary()
	return c
}

// subscribedOnly reports whether Redis refuses the client all but pub/sub commands.
func (b *Batch) subscribedOnly() bool { return b.Route.Listening() && !b.Login.RESP3 }

// mayBeIn reports whether a key may be in database db. It is usually in the expected one, but whether a SELECT in a
// transaction works shows only once it has run.
func (b *Batch) mayBeIn(db, expected int) bool {
	return db == expected || b.Streamed.Load() || (b.Tx != nil && b.Tx.selects)
}

// DropAnswered forgets the calls whose replies have been passed on.
func (b *Batch) DropAnswered() {
	n := b.Request.Exchange.Answered()
	clear(b.Calls[:n])
	b.Calls, b.Request.Commands = b.Calls[n:], b.Request.Commands[n:]
}
