package handler

import (
	"errors"
	"strings"

	"levee/backend/redis/route"
	"levee/wire"
	"levee/wire/command"
)

// While a script is busy, Redis accepts MULTI but not SELECT. So a transaction in any database but 0
// cannot get a connection. Levee then answers as Redis would, and sends the MULTI with the next batch.

// An owedMulti is a transaction that the client has begun, and that Redis knows nothing of.
type owedMulti int

const (
	noMulti owedMulti = iota
	emptyMulti
	// abortedMulti has had a command refused, so its EXEC must abort.
	abortedMulti
)

const multiCommand = "*1\r\n$5\r\nMULTI\r\n"

// sendOwedMulti starts the batch with the MULTI that Redis is owed, if any. The client gets no reply to that.
func (b *Batch) sendOwedMulti() {
	owed := b.owedMulti
	b.owedMulti = noMulti
	if owed != noMulti {
		b.addUnasked(multiCommand)
		b.queuing = true
	}
	if owed == abortedMulti {
		b.addUnasked(route.AbortCommand)
	}
}

func (b *Batch) addUnasked(raw string) {
	args, _ := wire.AppendArgs(nil, []byte(raw))
	skipsNext := b.SkipNext
	b.add([]byte(raw), args, b.Handshake.Commands.Lookup(args)).Muted = true
	b.SkipNext = skipsNext
}

// answerWhileBusy answers a call of a transaction for which Redis was too busy to connect. It
// reports false for any other.
func (b *Batch) answerWhileBusy(c *Call) bool {
	busy, isReply := errors.AsType[wire.Error](c.Err)
	if !isReply || !strings.HasPrefix(string(busy), "BUSY ") {
		return false
	}
	switch role, isBare := c.Spec.Role, len(c.Args) == 1; {
	case b.owedMulti == noMulti && role == command.Multi && isBare:
		b.owedMulti = emptyMulti
		c.Reply = wire.Frame(wire.OK)
	case b.owedMulti == noMulti:
		return false
	case role == command.Exec:
		b.owedMulti, c.Reply = noMulti, wire.Aborted(string(busy)).Reply()
	case role == command.Discard && isBare:
		b.owedMulti, c.Reply = noMulti, wire.Frame(wire.OK)
	case role == command.Rescue:
		b.owedMulti, c.Reply = abortedMulti, wire.Frame("+QUEUED\r\n")
	case c.Spec.IsAboutData():
		b.owedMulti, c.Reply = abortedMulti, busy.Reply()
	default:
		return false
	}
	c.Err, c.skipsFinish = nil, true
	return true
}
