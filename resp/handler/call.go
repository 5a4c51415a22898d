package handler

import (
	"levee/backend/redis/route"
	"levee/bloomidx/bf"
	"levee/guard"
	"levee/wire"
	"levee/wire/command"
)

// A Call is one command from a client, and what the handlers know of it.
type Call struct {
	route.Command
	// Muted is set if the client is not to get the reply.
	Muted bool
	// Pieces, unless it is nil, is the reply in place of Reply. Other clients share the same bytes.
	Pieces [][]byte
	// endsBatch is set if the next command must wait for this one's reply.
	endsBatch bool
	// servedOffline is set if the call is answered without Redis, which is unavailable.
	servedOffline bool
	// hasEarlyLease is set if the lease of one of its keys is requested together with the read.
	hasEarlyLease bool
	// skipsFinish is set if Levee has given the final reply, and no handler is to see it.
	skipsFinish bool
	// fromLocalCache is set if the reply is a local copy that the ReadGate has yet to confirm.
	fromLocalCache bool
	// peeksAtStrongKey is set if the call may see a strong rule's key without reading through.
	peeksAtStrongKey bool

	// rule guards a key that the call reads. mayFill is set for a read within
	// EXEC, and says which of its keys may be filled.
	rule    *guard.Rule
	mayFill func(key string) bool
	// collection is the rule of the first hash or collection that the call reads.
	collection *guard.Rule
	// filled is set for a read of several collections within EXEC.
	filled *prefill
	// filter is set for a BF.* command that runs as a script.
	filter *bf.Request
	// blocksFilterWrites is set for a BF.* read if later commands that change its filter wait until it is
	// finished.
	blocksFilterWrites bool
	// writes are the guarded keys that the call may change. unvoided takes their
	// place if Redis has said that it would refuse the call.
	writes, unvoided []guard.Write
	// sets is nil unless the call stores values of a rule that the application fills.
	sets *clientSets
	// refreshes is the index in Args of a key that may be due for a refresh by this client, or 0.
	refreshes int
}

const discardCommand = "*1\r\n$7\r\nDISCARD\r\n"

// refuse answers c with err, and keeps it from running. Its transaction does
// not run either.
func (c *Call) refuse(err error) {
	c.rule, c.collection, c.filter, c.writes, c.unvoided, c.sets = nil, nil, nil, nil, nil, nil
	switch {
	case c.Queued && c.Spec.Role == command.Exec:
		c.Raw, c.Reply = []byte(discardCommand), wire.Aborted(string(describe(err))).Reply()
	case c.Queued:
		c.Raw, c.Reply = []byte(route.AbortCommand), ErrorReply(err)
	default:
		c.Raw, c.Reply = nil, ErrorReply(err)
	}
}

// answer gives c a reply without sending it to Redis.
func (c *Call) answer(reply wire.Frame) {
	c.Raw, c.filter, c.sets, c.Err, c.Reply = nil, nil, nil, nil, reply
}

func (c *Call) answerOrRefuse(reply wire.Frame, err error) {
	if err != nil {
		c.refuse(err)
	} else {
		c.answer(reply)
	}
}

// isVerbatim reports whether c's reply needs no more than a look for misses.
func (c *Call) isVerbatim() bool {
	return c.Reply == nil && !c.Muted && !c.Queued && c.unvoided == nil && c.sets == nil && c.refreshes == 0 && c.Spec.IsOrdinary()
}
