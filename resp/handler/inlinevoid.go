package handler

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"levee/backend"
	"levee/backend/redis/cache"
	"levee/guard"
)

const (
	// maxInlineVoids is the most keys of a batch that is voided inline.
	maxInlineVoids = 2048
	// inlinePause is how long writes wait for their voids again, after Redis has refused one.
	inlinePause = 10 * time.Second
)

// An inlineVoider saves a guarded write the round trip of its void. It puts the void in front of
// the batch, on the client's own connection, so Redis runs it first. That takes a client with
// Levee's user, and a Redis that is not sharded. Another user's rights could be narrowed at any
// moment, and Redis would then take the write without its void.
type inlineVoider struct {
	scope
	shared *voidsUnderWay
	// writes are those of the batch, once their void is in its Request.
	writes []guard.Write
	buffer []backend.KeyWrite
}

// voidsUnderWay is what the inlineVoiders of an instance share.
type voidsUnderWay struct {
	// byKey counts the voids that Redis may not have run yet, by the hash of their key.
	byKey    [1024]atomic.Int32
	isPaused atomic.Bool
}

func (v *voidsUnderWay) count(key string) *atomic.Int32 {
	return &v.byKey[maphash.String(keySeed, key)%uint64(len(v.byKey))]
}

// mayEndLease reports whether a lease that is taken now, on another connection, may be voided at once.
func (v *voidsUnderWay) mayEndLease(key string) bool { return v.count(key).Load() > 0 }

func (v *voidsUnderWay) pause() {
	if v.isPaused.CompareAndSwap(false, true) {
		time.AfterFunc(inlinePause, func() { v.isPaused.Store(false) })
	}
}

// canVoid reports whether the batch has a void that can go inline. Its commands must neither be
// queued in a transaction nor use up a CLIENT CACHING.
func (v *inlineVoider) canVoid() bool {
	b, keys := v.batch, 0
	for i := range b.Calls {
		for _, w := range b.Calls[i].writes {
			keys++
			if keys > maxInlineVoids || !w.CanVoidInline() || w.Rule.DB() != b.Login.DB {
				return false
			}
		}
	}
	if keys == 0 || b.Tx != nil || b.Tracking || b.NeedsAuth || b.isLarge() || b.Route.Listening() {
		return false
	}
	return !v.shared.isPaused.Load() && !v.redis.NeedsOneSlot() && v.redis.IsOwnUser(b.Login.Credentials)
}

// void puts the void into the batch's Request, before any call.
func (v *inlineVoider) void(writes []guard.Write) {
	v.writes, v.buffer = writes, v.buffer[:0]
	for i := range writes {
		v.buffer = append(v.buffer, writes[i].KeyWrite())
		v.shared.count(writes[i].Key).Add(1)
	}
	x := &v.batch.Request.Exchange
	x.Request, x.Preface = cache.AppendVoid(x.Request, v.buffer)
	guard.NoteVoided(writes)
}

func (v *inlineVoider) end() {
	for i := range v.writes {
		v.shared.count(v.writes[i].Key).Add(-1)
	}
	v.writes = nil
}

// handleFailures deals with a void that Redis has refused, and returns the calls to finish. Usually Redis
// has refused the writes too, for the same reason. If a write has run, the client is closed before its
// reply, since a later read may have got a stale fill.
func (v *inlineVoider) handleFailures(calls []Call) []Call {
	b := v.batch
	refusal := b.Request.Exchange.PrefaceError
	if refusal == nil {
		return calls
	}
	v.shared.pause()
	first := slices.IndexFunc(calls, func(c Call) bool {
		return !c.Reply.IsError() && slices.ContainsFunc(c.writes, func(w guard.Write) bool { return !w.Rule.Shadows() })
	})
	if first < 0 {
		return calls
	}
	if err := v.guard.VoidLate(v.health.UntilDown(), v.writes); err != nil {
		v.log.Warn("cannot void a write that has run", "error", err)
	}
	v.log.Warn("Redis took a write but not its void; closing the client", "error", string(refusal.Text()))
	b.Conn.Stop()
	return calls[:first]
}
