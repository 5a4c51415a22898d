package handler

import (
	"levee/backend/redis/route"
	"levee/bloomidx/bf"
	"levee/guard"
	"levee/wire"
	"levee/wire/command"
)

// A Call is one command of a client's, and what the handlers know of it.
type Call struct {
	route.Command
	// Muted is set if the client is not to get the reply.
	Muted bool
	// Pieces, unless it is nil, is the reply in the place of Reply. Other clients share them.
	Pieces [][]byte
	// endsBatch is set if the next command must wait for this one's reply.
	endsBatch bool
	// offline is set if the call is answered without Redis, which is away.
	offline bool
	// isLikelyMiss is set if the lease of one of its keys is asked for beside it.
	isLikelyMiss bool
	// isSettled is set if no handler is to finish it.
	isSettled bool
	// isLocal is set if its reply is from the local cache, and has yet to be checked.
	isLocal bool

	// rule guards a key that the call reads. mayFill is set for a read within
	// EXEC, and says which of its keys may be filled.
	rule    *guard.Rule
	mayFill func(key string) bool
	// collection is the rule of the first hash or collection that the call reads.
	collection *guard.Rule
	// filled is set for such a read of several keys within EXEC.
	filled *prefill
	// filter is set for a BF.* command that runs as a script.
	filter *bf.Request
	// isAwaited is set for such a command if later ones that change its filter wait until it is finished.
	isAwaited bool
	// writes are the guarded keys that the call may change. unvoided takes their
	// place if Redis has said that it would refuse the call.
	writes, unvoided []guard.Write
}

const discardCommand = "*1\r\n$7\r\nDISCARD\r\n"

// refuse answers c with err, and keeps it from running. Its transaction does
// not run either.
func (c *Call) refuse(err error) {
	c.rule, c.collection, c.filter, c.writes, c.unvoided = nil, nil, nil, nil, nil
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
func (c *Call) answer(reply wire.Frame) { c.Raw, c.filter, c.Err, c.Reply = nil, nil, nil, reply }

func (c *Call) answerOrRefuse(reply wire.Frame, err error) {
	if err != nil {
		c.refuse(err)
	} else {
		c.answer(reply)
	}
}

// isVerbatim reports whether c's reply needs no more than a look for misses.
func (c *Call) isVerbatim() bool {
	return c.Reply == nil && !c.Muted && !c.Queued && c.unvoided == nil && c.Spec.IsOrdinary()
}
