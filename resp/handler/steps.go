package handler

import (
	"slices"

	"levee/resp/access"
	"levee/wire"
	"levee/wire/command"
)

// This file has the steps of a Batch:
//
//	Prepare each → Close → BeforeSend → Sending → (Redis) → AfterSend ─┬→ PassOn ───────────────────────────┬→ End
//	                                                                   └→ HandleFailures → Finish each → Complete ─┘
//
// From AfterSend on, they run on the reader of Redis's connection, which other clients share. The
// lower branch gets a goroutine of its own, unless FinishesAtOnce.

// begin sets the batch up for its first call, whose Spec is first.
func (b *Batch) begin(first *command.Spec) {
	b.Registration.noteBatch(first)
	b.hasBegun, b.queuing, b.HoldsNext = true, b.Tx != nil, b.Tx != nil || b.owedMulti != noMulti
	b.reloads, b.revocations, b.followsWrite = b.services.Guard.Reloads(), b.revocationCount.Load(), b.writingBatches.Load() > 0
	b.run = b.runs.current.Load()
	if !b.Admitted && !first.RunsBeforeAuth() {
		b.login.admit()
	}
	b.HoldsNext = b.HoldsNext || !b.Admitted
	b.sendOwedMulti()
}

// ChangesRows reports whether a command is to be carried to the database, or
// refused because it could not be. It must then be a batch of its own.
func (b *Batch) ChangesRows(spec *command.Spec, args [][]byte) bool {
	return spec.Writes && b.write.mayChangeRows(spec, args)
}

// Prepare adds a command to the batch, and hands it to its Handler. It reports whether
// the batch ends with it.
func (b *Batch) Prepare(raw []byte, args [][]byte, spec *command.Spec, changesRows bool) (last bool) {
	if !b.hasBegun {
		b.begin(spec)
	}
	last = b.prepare(b.add(raw, args, spec), changesRows)
	b.HoldsNext = b.HoldsNext || last
	return last
}

func (b *Batch) prepare(c *Call, changesRows bool) (last bool) {
	spec := c.Spec
	b.awaitFills(c)
	var refusal error
	if !b.NeedsAuth {
		refusal = b.Route.Refusal(&c.Command)
	}
	switch {
	case refusal != nil:
		c.refuse(refusal)
		return true
	case c.Queued && breaksExec(c):
		c.refuse(wire.ErrNotInMulti)
		return false
	case changesRows:
		b.write.writeRows(c)
		return true
	}
	if spec.Global && b.gatekeeper.mayPeek(c) {
		if err := b.gatekeeper.checkPatterns(c); err != nil {
			c.refuse(err)
			return false
		}
	}
	if spec.Writes {
		b.write.Prepare(c)
	}
	if h := b.of(spec); h != nil {
		h.Prepare(c)
	}
	if c.rule == nil && !c.Queued && !b.NeedsAuth && (c.collection != nil || b.gatekeeper.mayPeek(c)) {
		b.gatekeeper.note(c, false)
	}
	return c.endsBatch
}

// Close is called after the last call has joined, on the client's goroutine.
func (b *Batch) Close() {
	b.gate.Begin()
	b.HoldsNext = b.HoldsNext || b.queuing
	b.filter.close()
	if b.mayWrite {
		b.writingBatches.Add(1)
	}
	b.voidsInline = b.hasEffects && b.inline.canVoid()
}

// WaitsBeforeSend reports whether BeforeSend may wait for a server.
func (b *Batch) WaitsBeforeSend() bool {
	waits := func(c Call) bool { return (c.writes != nil && !b.voidsInline) || c.Spec.Native || c.sets.needsServer() }
	return b.gate.PrepareWaits() || (b.hasEffects && slices.ContainsFunc(b.Calls, waits))
}

// BeforeSend does what has to precede the batch in Redis, and builds the Request.
func (b *Batch) BeforeSend() {
	if b.Err == nil {
		b.gatekeeper.prepare()
	}
	if b.Err == nil && b.hasEffects {
		b.write.void()
		b.sets.beforeSend()
		b.filter.chooseScripts()
	}
	b.Request.NeedsAuth = b.NeedsAuth
	for i := range b.Calls {
		c := &b.Calls[i]
		b.Request.Add(&c.Command)
		b.needsRewrite = b.needsRewrite || !c.isVerbatim()
	}
}

// Sending comes just before the batch is sent, when every earlier write's void has run or been sent. It does not block.
func (b *Batch) Sending() { b.earlyLeaser.reserve() }

// AfterSend is called as soon as Redis has run some of the batch's calls, and before the client hears of them.
func (b *Batch) AfterSend() {
	if b.hasEffects {
		b.write.forget()
	}
}

// PassOn reports whether the replies so far can go to the client as Redis sent
// them, and if so counts the hits among them. It does not block.
func (b *Batch) PassOn() bool {
	if b.needsRewrite || !b.gate.IsOpen() || b.Request.Exchange.PrefaceError != nil {
		return false
	}
	x, hasReads := &b.Request.Exchange, b.Reads() > 0
	for i := range x.Answered() {
		reply := x.Reply(i)
		if access.ShowsRefusal(reply) || (hasReads && (b.read.lacksValue(&b.Calls[i], reply) || mayHaveMissed(&b.Calls[i], reply))) {
			b.needsRewrite = true
			return false
		}
	}
	if hasReads {
		for i := range x.Answered() {
			if c := &b.Calls[i]; c.collection != nil {
				b.collection.countHit(c)
			} else {
				b.read.countHits(c, x.Reply(i))
			}
		}
	}
	return true
}

// FinishesAtOnce reports whether the steps from HandleFailures on will wait for no server.
func (b *Batch) FinishesAtOnce() bool { return b.gate.IsOpen() && b.filter.answersAll() }

// CanServeOffline reports whether c can be answered without Redis.
func (b *Batch) CanServeOffline(c *Call) bool {
	return !b.followsWrite && (b.outage.mayRead(c) || b.outage.mayPing(c))
}

// HandleFailures waits for the barriers, and deals with the calls that Redis has not answered. It returns the calls
// to finish; if those are not all, it has closed the client.
func (b *Batch) HandleFailures() []Call {
	b.gate.Wait()
	b.revocation.revokeIfLost()
	return b.inline.handleFailures(b.outage.handleFailures())
}

// Finish passes a call's reply to its handlers.
func (b *Batch) Finish(c *Call) {
	if c.skipsFinish {
		return
	}
	b.outage.turnIntoMiss(c)
	b.write.Finish(c)
	if b.Tx != nil && c.Reply.HasPrefix("+QUEUED") {
		b.Route.Ran(&c.Command)
		b.transaction.enqueue(c)
		return
	}
	b.finishRun(c)
}

// finishRun finishes a call that Redis has run or refused, by itself or within EXEC.
func (b *Batch) finishRun(c *Call) {
	b.Route.Ran(&c.Command)
	b.revocation.noteRefusal(c)
	if c.sets != nil {
		b.sets.Finish(c)
	}
	if h := b.of(c.Spec); h != nil {
		h.Finish(c)
	}
}

// Complete resolves the misses of the finished calls together, and puts the
// answers into their replies.
func (b *Batch) Complete() {
	b.sets.review()
	b.read.resolve()
	b.collection.resolve()
	b.transaction.patchReplies()
}

// End is called after the last step of a batch that was closed.
func (b *Batch) End() {
	b.inline.end()
	b.sets.end()
	if b.mayWrite {
		b.writingBatches.Add(-1)
	}
}

// PrepareStreamed stands in for every step, for a client whose replies Levee no
// longer follows, such as a replica. Its writes still void leases.
func (b *Batch) PrepareStreamed(args [][]byte, spec *command.Spec) error {
	c := &Call{}
	c.Args, c.Spec = args, spec
	_, logsIn := credentialsIn(c)
	if logsIn || spec.Name == "reset" || b.ChangesRows(spec, args) {
		return errStreamed
	}
	if spec.Role == command.Access {
		b.revocation.revokeBy(c)
	}
	return b.write.voidNow(c)
}
