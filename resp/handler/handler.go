// Package handler does what Levee adds to a client's commands. Each kind of command
// has a Handler, which prepares a call before it is sent and finishes its reply.
// A Handler sees the client only as a Batch, and never touches a socket.
package handler

import (
	"log/slog"
	"sync"

	"levee/backend/redis"
	"levee/backend/redis/relay"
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

	voids        voidsUnderWay
	spareBatches sync.Pool
}

// handlers are those of one Batch.
type handlers struct {
	services    *Services
	read        readHandler
	write       writeHandler
	inline      inlineVoider
	sets        setHandler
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
	rights      rightsChecker
}

// A scope is what every handler works with: its batch, and the services that most need.
type scope struct {
	batch  *Batch
	guard  *guard.Guard
	redis  *redis.Server
	health *relay.Health
	access *access.Checker
	log    *slog.Logger
}

func newHandlers(b *Batch, sv *Services) *handlers {
	s := scope{batch: b, guard: sv.Guard, redis: sv.Redis, health: sv.Monitor.Health, access: sv.Access, log: sv.Log}
	return &handlers{
		services:    sv,
		read:        readHandler{scope: s},
		write:       writeHandler{s},
		inline:      inlineVoider{scope: s, shared: &sv.voids},
		sets:        setHandler{scope: s},
		transaction: transactionHandler{scope: s},
		gatekeeper:  gatekeeper{s},
		earlyLeaser: earlyLeaser{scope: s},
		collection:  collectionHandler{scope: s},
		login:       loginHandler{s},
		filter:      filterHandler{s},
		admin:       adminHandler{s},
		connection:  connectionHandler{s},
		clients:     clientsHandler{s},
		revocation:  revocationHandler{s},
		outage:      outageHandler{s},
		rights:      rightsChecker{s},
	}
}

// of returns the Handler of a command, or nil if that is only relayed.
func (h *handlers) of(spec *command.Spec) Handler {
	switch spec.Role {
	case command.Plain:
		if spec.ReadsCollection && h.services.Guard.HasCollections() {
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
