package session

import (
	"errors"
	"slices"
	"sync"
	"time"

	"levee/backend/panics"
	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/resp/handler"
)

// maxCopied bounds the bytes of a batch's replies that are copied for the client in one piece. The reader of a shared
// connection has other clients to serve.
const maxCopied = 256 << 10

// A batch is a handler.Batch on its way through the session. The methods of this file are called,
// without the session's mu, by whichever goroutine has the handler.Batch.
type batch struct {
	*handler.Batch
	session *Session
	// large has the calls whose replies are too large to copy together, once they are finished.
	large []handler.Call
	// lacksReply is set if a call is left without a reply, so that no later reply may reach the client.
	lacksReply bool

	// The rest is guarded by the session's mu, once the batch is queued.
	next  *batch
	stage stage
	// weight and held are the batch's shares of queue.weight and queue.held.
	weight, held int
	// replies can leave as soon as it is the batch's turn, and pushes once all its replies have.
	replies, pushes []byte
	// hasRoute is set from the batch's turn to be sent until the Route has no more part in it.
	hasRoute, wasSent bool
	// hangUp ends a batch that may block, which counts as blocked after grace.
	hangUp func()
	grace  time.Duration
	// sentAt is zero unless the batch is timed.
	sentAt time.Time

	// These are methods, bound once so that a batch allocates nothing.
	onArrival       func(error)
	canServeOffline func(int) bool
}

// A stage is how far a batch has come. Stages only advance, except that writing goes back to finished.
type stage int

const (
	// A preparing batch waits for BeforeSend, and a ready one for its turn to be sent.
	preparing stage = iota
	ready
	sent
	// An arrived batch has Redis's replies, and a finished one has the replies for the client.
	arrived
	finished
	// A writing batch has a goroutine that is writing its large replies.
	writing
)

var spareBatches sync.Pool

func newBatch(s *Session, handshake *redis.Handshake) *batch {
	b, _ := spareBatches.Get().(*batch)
	if b == nil {
		b = &batch{}
		b.onArrival = b.arrive
		b.canServeOffline = func(i int) bool { return b.Batch.CanServeOffline(&b.Calls[i]) }
	}
	b.Batch, b.session = s.services.NewBatch(&s.client, &s.state, handshake), s
	return b
}

func (b *batch) recycle() {
	if !b.session.Stopping() { // after a panic, its handlers may be in any state
		b.session.services.Recycle(b.Batch)
	}
	*b = batch{onArrival: b.onArrival, canServeOffline: b.canServeOffline}
	spareBatches.Put(b)
}

// failIfRedisIsAway fails the batch without sending it, if Redis is down, or is slow and the batch can do
// without it.
func (b *batch) failIfRedisIsAway() {
	health := b.session.services.Monitor
	if health.UntilSlow().Err() != nil && (health.UntilDown().Err() != nil || (b.CanServeOffline() && !b.Route.HasOwnConn())) {
		b.Err = relay.ErrUnreachable
	}
}

// makeReady does what has to precede the batch in Redis, and then lets it be sent.
func (b *batch) makeReady() {
	s := b.session
	defer s.Recover()
	b.contain(b.BeforeSend)
	s.mu.Lock()
	defer s.mu.Unlock()
	b.stage = ready
	s.sendReady()
	s.deliver()
}

func (b *batch) contain(step func()) {
	if !panics.Contain(step) {
		b.session.Abort()
	}
}

// arrive takes Redis's replies. It runs on the reader of Redis's connection, so it
// finishes the batch only if that needs no wait.
func (b *batch) arrive(err error) {
	if err != nil {
		// The caller may be Route.Send, under mu.
		go b.finish(err)
		return
	}
	s, x := b.session, &b.Request.Exchange
	if !b.sentAt.IsZero() {
		s.services.Metrics.RoundTrip.Observe(time.Since(b.sentAt).Seconds())
	}
	var passesOn, finishesAtOnce bool
	b.contain(func() {
		b.AfterSend()
		if !s.isAborted.Load() {
			passesOn = x.Answered() > 0 && len(x.Replies) <= maxCopied && b.PassOn()
			finishesAtOnce = !passesOn && b.FinishesAtOnce()
		}
	})
	switch {
	case passesOn:
		s.passOn(b)
	case finishesAtOnce || s.isAborted.Load():
		b.finish(nil)
	default:
		s.noteArrival(b)
		go b.finish(nil)
	}
}

// finish passes the replies to the handlers in order, and resolves the misses. err is for the calls that have no reply.
func (b *batch) finish(err error) {
	s := b.session
	var replies []byte
	b.contain(func() {
		if err != nil && b.wasSent {
			b.AfterSend()
		}
		if errors.Is(err, relay.ErrTooLarge) {
			s.abortFor(err)
		}
		if !s.isAborted.Load() {
			replies = b.render(b.resolve(err))
		}
	})
	s.noteFinish(b, replies)
}

// resolve returns the calls that have a reply for the client.
func (b *batch) resolve(err error) []handler.Call {
	s := b.session
	b.Request.Distribute(err)
	if err != nil {
		s.noteFailure()
	}
	calls := b.HandleFailures()
	for i := range calls {
		b.Finish(&calls[i])
	}
	s.noteRan(b)
	b.Complete()
	b.lacksReply = len(calls) < len(b.Calls) || (s.Stopping() && slices.ContainsFunc(calls, func(c handler.Call) bool { return len(c.Reply) == 0 }))
	return calls
}

// render returns the calls' replies in one piece, or else leaves them in large.
func (b *batch) render(calls []handler.Call) []byte {
	size := 0
	for i := range calls {
		size += len(calls[i].Pushes) + len(calls[i].Reply)
		if size > maxCopied || calls[i].Pieces != nil {
			b.large = calls
			return nil
		}
	}
	replies := make([]byte, 0, size)
	for i := range calls {
		replies = append(replies, calls[i].Pushes...)
		if !calls[i].Muted {
			replies = append(replies, calls[i].Reply...)
		}
	}
	return replies
}

// Spill implements relay.Waiter. It passes on the first replies of a batch, so that a pipeline
// of large values is not held in memory whole.
func (b *batch) Spill() bool {
	s, passesOn := b.session, false
	b.contain(func() {
		passesOn = !s.isAborted.Load() && b.PassOn()
		if passesOn {
			b.AfterSend()
			b.DropAnswered()
		}
	})
	s.noteSpill(b, passesOn)
	return passesOn || s.isAborted.Load()
}

// CanServeOffline implements relay.Waiter.
func (b *batch) CanServeOffline() bool {
	for i := range b.Calls {
		if b.Calls[i].Raw != nil && !b.canServeOffline(i) {
			return false
		}
	}
	return true
}
