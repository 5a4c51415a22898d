// Package handler does what Levee adds to a client's commands. Each kind of command
// has a Handler, which prepares a call before it is sent and finishes its reply.
// A Handler sees the client only as a Batch, and never touches a socket.
package handler

import (
	"log/slog"
	"sync"

	"levee/backend/redis"
	"levee/bloomidx/bf"
	"levee/guard"
	"levee/resp/access"
	"levee/wire/command"
)

// A Handler deals with one kind of command, for one batch.
type Handler interface {
	// Prepare is called as c joins the batch. It may answer c, refuse it,
	// or change what Redis is sent.
	Prepare(c *Call)
	// Finish is called, in the order of the calls, once c has run and has a reply.
	// It may change the reply, and the batch's State. It is not called for a batch
	// whose replies can be passed on as they are.
	Finish(c *Call)
}

// Services are what the handlers of all clients share.
type Services struct {
	Guard    *guard.Guard
	Redis    *redis.Server
	Monitor  *redis.Monitor
	Access   *access.Checker
	Layouts  *bf.Layouts
	Log      *slog.Logger
	Metrics  Metrics
	Registry Registry

	inlineVoids  inlineVoids
	spareBatches sync.Pool
}

// handlers are those of one Batch.
type handlers struct {
	read        readHandler
	write       writeHandler
	inline      inlineVoider
	transaction transactionHandler
	gatekeeper  gatekeeper
	earlyLeaser earlyLeaser
	collection  collectionHandler
	login       loginHandler
	filter      filterHandler
	admin       adminHandler
	connection  connectionHandler
	clients     clientsHandler
	revocation  revocationHandler
	outage      outageHandler
}

func newHandlers(b *Batch, sv *Services) *handlers {
	h := &handlers{}
	health := sv.Monitor.Health
	rights := rightsChecker{batch: b, access: sv.Access}
	h.read = readHandler{batch: b, guard: sv.Guard, redis: sv.Redis, health: health}
	h.write = writeHandler{batch: b, guard: sv.Guard, rights: rights, health: health, log: sv.Log}
	h.inline = inlineVoider{batch: b, guard: sv.Guard, redis: sv.Redis, health: health, shared: &sv.inlineVoids, log: sv.Log}
	h.collection = collectionHandler{batch: b, guard: sv.Guard, health: health}
	h.gatekeeper = gatekeeper{batch: b, guard: sv.Guard}
	h.earlyLeaser = earlyLeaser{batch: b, grants: sv.Access.Grants, voids: &sv.inlineVoids}
	h.transaction = transactionHandler{batch: b, gatekeeper: h.gatekeeper, collection: &h.collection, write: &h.write, finishStep: b.finishRun}
	h.outage = outageHandler{batch: b, guard: sv.Guard, grants: sv.Access.Grants, log: sv.Log}
	h.login = loginHandler{batch: b, access: sv.Access}
	h.filter = filterHandler{batch: b, guard: sv.Guard, redis: sv.Redis, health: health, write: &h.write, rights: rights, layouts: sv.Layouts}
	h.admin = adminHandler{batch: b, guard: sv.Guard, redis: sv.Redis, health: health, rights: rights}
	h.connection = connectionHandler{batch: b, health: health, log: sv.Log}
	h.clients = clientsHandler{batch: b, registry: &sv.Registry, redis: sv.Redis}
	h.revocation = revocationHandler{batch: b, grants: sv.Access.Grants}
	return h
}

// of returns the Handler of a command, or nil if that is only relayed.
func (h *handlers) of(spec *command.Spec) Handler {
	switch spec.Role {
	case command.Plain:
		if spec.ReadsCollection && h.write.guard.HasCollections() {
			return &h.collection
		}
		return nil
	case command.Read:
		return &h.read
	case command.Multi, command.Exec, command.Discard, command.Watch, command.Unwatch:
		return &h.transaction
	case command.Setting:
		return &h.login
	case command.Filter:
		return &h.filter
	case command.Control:
		return &h.admin
	case command.Clients:
		return &h.clients
	case command.Access:
		return &h.revocation
	default:
		return &h.connection
	}
}
