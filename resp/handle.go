package resp

import (
	"errors"

	"github.com/tidwall/redcon"

	"levee/backend/relay"
	"levee/resp/command"
	"levee/resp/wire"
)

// handle adds a command to the batch, and sends the batch if it has to end
// before or after that command.
func (s *session) handle(cmd redcon.Command) {
	table := s.server.commands.Load()
	if table == nil {
		s.reject(relay.ErrUnreachable)
		return
	}
	spec := table.Lookup(cmd.Args)
	if spec.Writes && s.server.Guard.WritesRows() {
		// Which rule a key belongs to depends on the state.
		s.await()
	}
	changesRows := spec.Writes && s.mayChangeRows(spec, cmd.Args)
	inCluster := s.server.Store.Cluster() != nil
	alone := changesRows || standsAlone(spec, cmd) || (inCluster && (isAboutConnection(spec) || fanOuts(spec.Name) != nil))
	if !s.busy && s.batch != nil && (alone || s.batch.isFull() || s.batch.sees(spec, cmd.Args)) {
		s.flush()
	}
	if s.await(); s.closing.Load() {
		return
	}
	if s.pushes.opaque.Load() {
		s.stream(spec, cmd)
		return
	}
	b := s.batch
	if b == nil {
		b = s.begin(spec)
	}
	b.calls = append(b.calls, call{Command: cmd, spec: spec, queued: b.queuing, muted: s.muted || s.skipNext})
	c := &b.calls[len(b.calls)-1]
	s.skipNext = false
	b.size += len(cmd.Raw)
	b.place = max(b.place, spec.Place)
	b.sweeps = b.sweeps || spec.Sweeps
	b.blocks = b.blocks || spec.Blocks || spec.Place == command.Pinned
	b.intricate = b.intricate || c.muted || c.queued || spec.Role > command.Read || spec.Place == command.Pinned

	if inCluster && !b.locked {
		if err := refusedInCluster(c); err != nil {
			b.refuse(c, err)
			s.flush()
			return
		}
	}
	if changesRows {
		s.writeRows(b, c)
		s.flush()
		return
	}
	if spec.Writes {
		b.mutates = b.mutates || spec.Role != command.Filter
		s.noteWrites(b, c)
	}
	if spec.Role == command.Read {
		s.noteRead(b, c)
	} else if spec.Role != command.Plain {
		alone = s.prepare(b, c) || alone
	}
	if alone {
		s.flush()
	}
}

// standsAlone reports whether a command is a batch of its own: because it may
// block, is large, or changes how the commands after it are understood.
func standsAlone(spec *command.Spec, cmd redcon.Command) bool {
	return spec.Blocks || spec.Role >= command.Setting || len(cmd.Raw) > maxBatch
}

// begin starts a batch whose first command has the given spec.
func (s *session) begin(first *command.Spec) *batch {
	b := batches.Get().(*batch)
	b.exchange.Client, b.exchange.Done = s, s.onArrival
	b.queuing, b.tied = s.tx != nil, s.link != nil
	s.batch, b.reloads = b, s.server.Guard.Reloads()
	if !s.admitted && first.Role != command.Setting && first.Role < command.Quit {
		s.admitted, b.err = s.server.isOpen(s.server.patience(s.login.Credentials))
		b.locked = !s.admitted
	}
	return b
}

// isAdmitted reports whether Redis lets the client run commands, once those
// so far have run.
func (s *session) isAdmitted() bool {
	s.flush()
	if s.await(); s.admitted {
		return true
	}
	open, err := s.server.isOpen(s.server.patience(s.login.Credentials))
	if err != nil {
		s.reject(err)
	}
	s.admitted = open
	return open
}

func (s *session) noteRead(b *batch, c *call) {
	if len(c.Args) < 2 {
		return
	}
	for _, key := range c.keys() {
		if c.rule = s.server.Guard.Match(s.login.DB, key); c.rule != nil {
			break
		}
	}
	if c.rule != nil && !s.answerLocally(b, c) {
		b.reads, b.queuedReads = b.reads || !c.queued, b.queuedReads || c.queued
	}
}

// prepare deals with a call that is more than relayed. It reports whether
// the batch ends with it.
func (s *session) prepare(b *batch, c *call) (last bool) {
	switch role := c.spec.Role; {
	case role == command.Filter:
		s.prepareFilter(b, c)
	case role == command.Multi:
		b.queuing = b.queuing || len(c.Args) == 1
	case role == command.Discard:
		b.queuing = b.queuing && len(c.Args) > 1
	case role == command.Exec:
		if b.queuing = false; s.tx != nil {
			if err := s.rematch(s.tx); err != nil {
				b.refuse(c, err)
				return true
			}
			b.voids, c.writes = b.voids || s.tx.writes != nil, s.tx.writes
			b.sweeps = b.sweeps || s.tx.sweeps
		}
		return s.tx != nil || b.queuedReads
	case role == command.Quit:
		b.answer(c, wire.Frame("+OK\r\n"))
	case role == command.HTTP:
		s.server.Log.Warn("closing a client that sent an HTTP request", "client", s.conn.RemoteAddr())
		b.answer(c, wire.Frame{})
	case c.queued && breaksExec(c):
		b.refuse(c, errNotInMulti)
	case role == command.Control:
		if reply, err := s.control(b, c); err != nil {
			b.refuse(c, err)
		} else {
			b.answer(c, reply)
		}
	case role == command.Setting:
		s.prepareSetting(b, c)
	case role == command.Subscription:
		b.exchange.Effect = relay.Effect{Kind: relay.Subscription, Verb: c.spec.Name, Channels: len(c.Args) - 1}
	case role == command.Monitor && s.monitoring && len(c.Args) == 1:
		// Redis ignores a second MONITOR.
		b.answer(c, wire.Frame{})
	case role == command.Monitor:
		b.exchange.Effect.Kind = relay.Monitor
	case role == command.Wait && s.strayWrites && !c.queued && !b.locked && !s.subscribedOnly():
		if err := s.coverStrayWrites(); err != nil {
			b.refuse(c, err)
		}
	case role == command.Rescue && s.link == nil && !b.locked && s.server.Store.Cluster() == nil:
		// SELECT fails while a script is busy, and these commands need none.
		s.openLink(relay.Login{Credentials: s.login.Credentials, RESP3: s.login.RESP3})
	case role == command.Opaque && !b.locked:
		s.batch = nil
		s.pushes.opaque.Store(true)
		s.stream(c.spec, c.Command)
	}
	return false
}

// breaksExec reports whether c could leave EXEC's reply with more or fewer
// elements than it announces, or is not run by Redis at all.
func breaksExec(c *call) bool {
	_, logsIn := credentialsIn(c)
	role := c.spec.Role
	return logsIn || role == command.Subscription || role == command.Monitor || role == command.Opaque ||
		role == command.Control || c.spec.Name == "client|reply"
}

// stream relays a command of a client whose replies Levee no longer follows,
// such as a replica. Its writes still void leases.
func (s *session) stream(spec *command.Spec, cmd redcon.Command) {
	if spec.Writes && s.mayChangeRows(spec, cmd.Args) {
		s.reject(errors.New("this connection cannot write to the database"))
		return
	}
	writes := s.guardedWrites(spec, cmd.Args)
	if writes != nil && !s.mayWrite(&call{Command: cmd, spec: spec}, writes[0].Rule) {
		writes = nil
	}
	if _, logsIn := credentialsIn(&call{Command: cmd, spec: spec}); logsIn || spec.Name == "reset" {
		s.reject(errors.New("cannot change the user of a connection that has sent SYNC, REPLCONF or SCRIPT DEBUG"))
		return
	}
	if err := s.server.Guard.Void(s.server.health.UntilDown(), writes); err != nil {
		s.reject(err)
		return
	}
	if s.link == nil {
		s.link, _ = s.joinGroup().Borrow(s)
	}
	s.link.Stream(cmd.Raw)
}

// flush sends the batch, if there is one.
func (s *session) flush() {
	if s.busy || s.batch == nil || s.closing.Load() {
		return
	}
	b := s.batch
	if s.write(b.early); len(b.calls) == 0 {
		s.retire(b)
		return
	}
	if s.server.health.UntilSlow().Err() != nil && (s.server.health.UntilDown().Err() != nil || s.Dispensable()) {
		b.err = relay.ErrUnreachable
	}
	if b.voids && b.err == nil {
		s.void(b)
	}
	if b.filters && b.err == nil {
		s.scriptFilters(b)
	}
	if cl := s.server.Store.Cluster(); cl != nil && b.err == nil && !s.staysOnLink(b) {
		s.sendToCluster(cl, b)
		return
	}
	b.seal()
	if b.exchange.Count == 0 || b.err != nil {
		s.finish(b.err)
		return
	}
	link := s.linkFor(b)
	if b.exchange.RESP3 = s.login.RESP3; b.blocks && link == s.link {
		s.hangUp, s.grace = func() { link.HangUp(s) }, unknownGrace
		if b.calls[0].spec.Blocks {
			s.grace = blockingGrace
		}
	}
	s.busy = true
	link.Send(&b.exchange)
}
