package resp

import (
	"github.com/tidwall/redcon"

	"levee/backend/relay"
	"levee/resp/command"
)

// handle adds a command to the batch, and sends the batch if it has to end
// before or after that command.
func (s *session) handle(cmd redcon.Command) {
	if s.server.unfit.Load() {
		s.reject(errUnfit)
		return
	}
	table := s.server.commands.Load()
	if table == nil {
		s.reject(relay.ErrUnreachable)
		return
	}
	s.await()
	spec := table.Lookup(cmd.Args)
	changesRows := s.mayChangeRows(spec, cmd.Args)
	alone := changesRows || s.standsAlone(spec, cmd)
	if b := s.batch; b != nil && (alone || b.isFull() || b.sees(spec, cmd.Args)) {
		s.flush()
		s.await()
	}
	if s.closing.Load() {
		return
	}
	if s.pushes.opaque.Load() {
		s.stream(spec, cmd)
		return
	}
	if s.batch == nil {
		s.begin(spec)
	}
	b := s.batch
	c := b.add(call{Command: cmd, spec: spec, queued: b.queuing, muted: s.muted || s.skipNext})
	s.skipNext = false

	switch err := s.refusedInCluster(b, c); {
	case err != nil:
		b.refuse(c, err)
		alone = true
	case changesRows:
		s.writeRows(b, c)
	default:
		if spec.Writes {
			s.noteWrites(b, c)
		}
		if spec.Role == command.Read {
			s.noteRead(b, c)
		} else if spec.Role != command.Plain {
			alone = s.prepare(b, c) || alone
		}
		// If Redis queues it after all, that must be known before EXEC is sent.
		alone = alone || c.unvoided != nil
	}
	if alone {
		s.flush()
	}
}

// standsAlone reports whether a command is a batch of its own: because it may
// block, is large, changes how the commands after it are understood, or does not
// go to one slot of a cluster.
func (s *session) standsAlone(spec *command.Spec, cmd redcon.Command) bool {
	return spec.Blocks || spec.Role >= command.Setting || len(cmd.Raw) > maxBatch ||
		(s.server.Store.Cluster() != nil && (isAboutConnection(spec) || fanOuts(spec.Name) != nil))
}

// begin starts a batch whose first command has the given spec.
func (s *session) begin(first *command.Spec) {
	b := batches.Get().(*batch)
	b.exchange.Client, b.exchange.Done = s, s.onArrival
	b.queuing, b.tied = s.tx != nil, s.link != nil
	s.batch, b.reloads = b, s.server.Guard.Reloads()
	b.revocations = s.revocations.Load()
	if !s.admitted && first.Role != command.Setting && first.Role < command.Quit {
		s.admitted, b.err = s.server.admits(s.login.Credentials)
		b.locked = !s.admitted
	}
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
