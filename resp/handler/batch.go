package handler

import (
	"sync"
	"time"

	"levee/backend/redis/route"
	"levee/guard"
	"levee/wire/command"
)

// maxPooled is the largest reply buffer that is kept for another batch.
const maxPooled = 1 << 20

// A Batch is the calls of one client that go to Redis together.
type Batch struct {
	// Early holds the replies from the local cache that come before the first call.
	Early   []byte
	Calls   []Call
	Request route.Request
	// NeedsAuth is set if Redis wants a password first, and Err if it cannot be asked.
	NeedsAuth bool
	Err       error

	// These are the guard's count of reloads and the user's of revocations, when
	// the batch began.
	reloads, revocations int64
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
	// renewsCopies is set once a local copy has needed a new yes from Redis.
	renewsCopies bool
	reads        readKeys
	// writes has those of all the calls.
	writes    []guard.Write
	assurance guard.Assurance
}

// readKeys are the keys of a batch's guarded reads, outside any transaction. They
// are only listed when a command that is no read follows.
type readKeys struct {
	exist bool
	keys  map[string]struct{}
	// listed is how many calls keys covers.
	listed int
}

var batches = sync.Pool{New: func() any { return new(Batch) }}

// NewBatch returns an empty Batch.
func NewBatch() *Batch { return batches.Get().(*Batch) }

// Recycle keeps b's buffers for another batch. Nothing may refer to b afterwards.
func (b *Batch) Recycle() {
	if b.size > 2*route.MaxBatch || b.Request.IsLarge() || cap(b.Request.Exchange.Replies)+cap(b.Early) > maxPooled {
		return
	}
	clear(b.Calls)
	clear(b.writes)
	b.Request.Reset()
	*b = Batch{Request: b.Request, Calls: b.Calls[:0], Early: b.Early[:0], writes: b.writes[:0]}
	batches.Put(b)
}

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
	c.Raw, c.Args, c.Spec, c.Queued = raw, args, spec, b.queuing
	b.size += len(raw)
	b.mayWrite = b.mayWrite || (spec.Writes && spec.Role != command.Filter)
	b.needsOwnConn = b.needsOwnConn || spec.Place != command.Shared
	b.hasEffects = b.hasEffects || spec.Writes || spec.ChangesAnyKey || !spec.IsOrdinary()
	return c
}

// MustEndBefore reports whether a command has to wait for the next batch: because
// this one is full, or because it could tell that a miss has not been filled yet.
//
//	GET k      misses, and is filled once the batch is back
//	EXISTS k   would say 0, if it were sent with the GET
func (b *Batch) MustEndBefore(spec *command.Spec, args [][]byte) bool {
	switch {
	case b.size >= route.MaxBatch || len(b.Early) >= route.MaxBatch:
		return true
	case spec.Native && b.mayWrite:
		// The key's type decides how the command is run.
		return true
	case !b.reads.exist || (spec.Role == command.Read && !spec.Writes) || spec.ReadsCollection || (b.queuing && spec.Role != command.Exec):
		return false
	case spec.Global:
		return true
	}
	b.listReads()
	for i := range spec.Keys(args) {
		if _, read := b.reads.keys[string(args[i])]; read {
			return true
		}
	}
	return false
}

func (b *Batch) listReads() {
	if b.reads.keys == nil {
		b.reads.keys = map[string]struct{}{}
	}
	for ; b.reads.listed < len(b.Calls); b.reads.listed++ {
		c := &b.Calls[b.reads.listed]
		if (c.rule == nil && c.collection == nil) || c.Queued {
			continue
		}
		for i := range c.Spec.Keys(c.Args) {
			b.reads.keys[string(c.Args[i])] = struct{}{}
		}
	}
}

// Seal builds the Request. No call can be added afterwards.
func (b *Batch) Seal() {
	b.Request.NeedsAuth = b.NeedsAuth
	for i := range b.Calls {
		c := &b.Calls[i]
		b.Request.Add(&c.Command)
		b.needsRewrite = b.needsRewrite || !c.isVerbatim()
	}
}

// DropAnswered forgets the calls whose replies have been passed on.
func (b *Batch) DropAnswered() {
	n := b.Request.Exchange.Answered()
	clear(b.Calls[:n])
	b.Calls, b.Request.Commands = b.Calls[n:], b.Request.Commands[n:]
}
