// Package handler does what Levee adds to a client's commands. Each kind of command
// has a Handler, which prepares a call before it is sent and finishes its reply.
// A Handler sees the client only as a Client, and never touches a socket.
package handler

import (
	"log/slog"

	"levee/backend/redis"
	"levee/backend/redis/relay"
	"levee/bloomidx/bf"
	"levee/guard"
	"levee/resp/access"
	"levee/wire"
	"levee/wire/command"
)

// A Handler deals with one kind of command, for one client.
type Handler interface {
	// Prepare is called as c joins the client's batch. It may answer c, refuse it,
	// or change what Redis is sent.
	Prepare(c *Call)
	// Finish is called, in the order of the calls, once c has run and has a reply.
	// It may change the reply, and the client's State. It is not called for a batch
	// whose replies can be passed on as they are.
	Finish(c *Call)
}

// Services are what the handlers of all clients share.
type Services struct {
	Guard   *guard.Guard
	Redis   *redis.Server
	Monitor *redis.Monitor
	Access  *access.Checker
	Layouts *bf.Layouts
	Log     *slog.Logger
	Metrics Metrics
	Roster  Roster
}

// A Set is the handlers of one client. Its methods are the steps of a batch:
//
//	Begin → Prepare each → BeforeSend → (Redis) → AfterSend ─┬→ PassOn
//	                                                         └→ Salvage → Finish each → Complete
//
// From AfterSend on, they run on the reader of Redis's connection, which other clients share. The
// lower branch gets a goroutine of its own, unless FinishesAtOnce.
type Set struct {
	client *Client

	read        readHandler
	write       writeHandler
	transaction transactionHandler
	assurer     assurer
	collection  collectionHandler
	login       loginHandler
	filter      filterHandler
	admin       adminHandler
	connection  connectionHandler
	clients     clientsHandler
	revocation  revocationHandler
	outage      outage
}

// NewSet returns the handlers of a client that has just connected.
func NewSet(client *Client, sv *Services) *Set {
	s := &Set{client: client}
	health := sv.Monitor.Health
	rights := rights{client: client, access: sv.Access}
	s.read = readHandler{client: client, guard: sv.Guard, redis: sv.Redis, health: health}
	s.write = writeHandler{client: client, guard: sv.Guard, rights: rights, health: health, log: sv.Log}
	s.collection = collectionHandler{client: client, guard: sv.Guard, health: health}
	s.assurer = assurer{client: client, guard: sv.Guard}
	s.transaction = transactionHandler{client: client, assurer: s.assurer, collection: &s.collection, write: &s.write, finishStep: s.finishRun}
	s.outage = outage{client: client, guard: sv.Guard, grants: sv.Access.Grants, log: sv.Log}
	s.login = loginHandler{client: client, access: sv.Access}
	s.filter = filterHandler{client: client, guard: sv.Guard, redis: sv.Redis, health: health, write: &s.write, rights: rights, layouts: sv.Layouts}
	s.admin = adminHandler{client: client, guard: sv.Guard, redis: sv.Redis, health: health, rights: rights}
	s.connection = connectionHandler{client: client, health: health, log: sv.Log}
	s.clients = clientsHandler{client: client, roster: &sv.Roster, redis: sv.Redis}
	s.revocation = revocationHandler{client: client, grants: sv.Access.Grants}
	client.revocations = sv.Access.RevocationsOf(client.Login.Name())
	return s
}

// of returns the Handler of a command, or nil if that is only relayed.
func (s *Set) of(spec *command.Spec) Handler {
	switch spec.Role {
	case command.Plain:
		if spec.ReadsCollection && s.write.guard.HasCollections() {
			return &s.collection
		}
		return nil
	case command.Read:
		return &s.read
	case command.Multi, command.Exec, command.Discard, command.Watch, command.Unwatch:
		return &s.transaction
	case command.Setting:
		return &s.login
	case command.Filter:
		return &s.filter
	case command.Control:
		return &s.admin
	case command.Clients:
		return &s.clients
	case command.Access:
		return &s.revocation
	default:
		return &s.connection
	}
}

// Begin starts the client's batch, whose first command has the given spec.
func (s *Set) Begin(first *command.Spec) {
	s.client.Card.noteBatch(first)
	b := s.client.Batch
	b.queuing, b.reloads, b.revocations = s.client.Tx != nil, s.write.guard.Reloads(), s.client.revocations.Load()
	if !s.client.Admitted && !first.RunsBeforeAuth() {
		s.login.admit()
	}
}

// Admitted reports whether Redis lets the client run commands, or has lately done
// so for its login and is now away. No batch may be under way.
func (s *Set) Admitted() (bool, error) { return s.login.isAdmitted() }

// ChangesRows reports whether a command is to be carried to the database, or
// refused because it could not be. It must then be a batch of its own.
func (s *Set) ChangesRows(spec *command.Spec, args [][]byte) bool {
	return spec.Writes && s.write.mayChangeRows(spec, args)
}

// Prepare adds a command to the client's batch, and hands it to its Handler. It
// reports whether the batch ends with it.
func (s *Set) Prepare(raw []byte, args [][]byte, spec *command.Spec, changesRows bool) (last bool) {
	c := s.client.add(raw, args, spec)
	var refusal error
	if !s.client.Batch.NeedsAuth {
		refusal = s.client.Route.Refusal(&c.Command)
	}
	switch {
	case refusal != nil:
		c.refuse(refusal)
		return true
	case c.Queued && breaksExec(c):
		c.refuse(wire.ErrNotInMulti)
		return false
	case changesRows:
		s.write.writeRows(c)
		return true
	}
	if spec.Global && s.assurer.mayPeek(c) {
		if err := s.assurer.checkPatterns(c); err != nil {
			c.refuse(err)
			return false
		}
	}
	if spec.Writes {
		s.write.Prepare(c)
	}
	if h := s.of(spec); h != nil {
		h.Prepare(c)
	}
	if c.rule == nil && !c.Queued && !s.client.Batch.NeedsAuth && (c.collection != nil || s.assurer.mayPeek(c)) {
		s.assurer.note(c, false)
	}
	return c.endsBatch
}

// BeforeSend does what has to precede the batch in Redis.
func (s *Set) BeforeSend() {
	if s.client.Batch.assurance.Settle() != nil {
		s.client.Batch.Err = relay.ErrUnreachable
		return
	}
	if s.client.Batch.hasEffects {
		s.write.void()
		s.filter.chooseScripts()
	}
}

// AfterSend follows as soon as Redis has run some of the batch's calls, and before
// the client hears of them.
func (s *Set) AfterSend() {
	if s.client.Batch.hasEffects {
		s.write.forget()
	}
}

// PassOn reports whether the replies so far can go to the client as Redis sent
// them, and if so counts the hits among them. It does not block.
func (s *Set) PassOn() bool {
	b := s.client.Batch
	if b.needsRewrite || !b.assurance.Holds() {
		return false
	}
	x := &b.Request.Exchange
	for i := range x.Answered() {
		reply := x.Reply(i)
		if access.ShowsRefusal(reply) || (b.reads.exist && (s.read.lacksValue(&b.Calls[i], reply) || mayHaveMissed(&b.Calls[i], reply))) {
			b.needsRewrite = true
			return false
		}
	}
	if b.reads.exist {
		for i := range x.Answered() {
			if c := &b.Calls[i]; c.collection != nil {
				s.collection.countHit(c)
			} else {
				s.read.countHits(c, x.Reply(i))
			}
		}
	}
	return true
}

// FinishesAtOnce reports whether the steps from Salvage on will wait for no server.
func (s *Set) FinishesAtOnce() bool { return s.filter.answersAll() }

// CanServeOffline reports whether c can be answered without Redis.
func (s *Set) CanServeOffline(c *Call) bool { return s.outage.mayRead(c) || s.outage.mayPing(c) }

// Salvage deals with the calls that Redis has not answered. It returns the calls
// to finish; if those are not all, it has closed the client.
func (s *Set) Salvage() []Call {
	s.revocation.revokeIfLost()
	return s.outage.salvage()
}

// Finish follows a call's reply.
func (s *Set) Finish(c *Call) {
	s.outage.turnIntoMiss(c)
	s.write.Finish(c)
	if s.client.Tx != nil && c.Reply.HasPrefix("+QUEUED") {
		s.client.Route.Ran(&c.Command)
		s.transaction.enqueue(c)
		return
	}
	s.finishRun(c)
}

// finishRun follows a call that Redis has run or refused, by itself or within EXEC.
func (s *Set) finishRun(c *Call) {
	s.client.Route.Ran(&c.Command)
	s.revocation.noteRefusal(c)
	if h := s.of(c.Spec); h != nil {
		h.Finish(c)
	}
}

// Complete resolves the misses of the finished calls together, and puts the
// answers into their replies.
func (s *Set) Complete() {
	s.read.resolve()
	s.collection.resolve()
	s.transaction.patchReplies()
}

// PrepareStreamed stands in for every step, for a client whose replies Levee no
// longer follows, such as a replica. Its writes still void leases.
func (s *Set) PrepareStreamed(args [][]byte, spec *command.Spec) error {
	c := &Call{}
	c.Args, c.Spec = args, spec
	_, logsIn := credentialsIn(c)
	if logsIn || spec.Name == "reset" || s.ChangesRows(spec, args) {
		return errStreamed
	}
	if spec.Role == command.Access {
		s.revocation.revokeBy(c)
	}
	return s.write.voidNow(c)
}
