// Package route chooses the connections on which one client's commands reach Redis. A client shares a connection with
// others as long as its commands need no connection state, and has one to itself while they do.
package route

import (
	"context"

	"levee/backend/redis/relay"
	"levee/wire/command"
)

// A Route is one client's way to Redis, whatever the topology. It keeps the client's
// commands in order, however many requests are under way:
//
//	CanSend → Send → (Redis) → Failed, or Ran for each command → Answered → Release, if it was the last
//
// The calls of CanSend, Send, Failed, Answered and Release must not overlap. A method that changes the client's login or
// connection may be called only while no other request is under way.
type Route interface {
	// Refusal returns why the topology cannot offer a command, or nil.
	Refusal(c *Command) error
	// StandsAlone reports whether a command must be a Request of its own.
	StandsAlone(spec *command.Spec) bool

	// CanSend reports whether r may join the requests that are under way. It may if there are none.
	// Otherwise Send(r) must directly follow a CanSend(r) that was true.
	CanSend(r *Request) bool
	// Send calls r.Exchange.Done once, after which the caller distributes the
	// replies. If the request may block, it returns a function that ends it.
	Send(r *Request) (hangUp func())
	// Ran is called once a command has its reply, and records what the command has done to the connection.
	Ran(c *Command)
	// Failed is called after a request that ended in an error. It reports whether the client has lost state that it had
	// in Redis before.
	Failed() (lostState bool)
	// Answered is called after each request that was sent, after any calls of Ran for its commands.
	Answered(r *Request)
	// Release is called after the last request under way. It keeps the client's own connection only if something ties
	// the client to it, such as a transaction that is open.
	Release(inTransaction bool)

	// SetLogin is called after Redis has accepted a setting, which may leave both values as they were. Reset is
	// called after a RESET.
	SetLogin(relay.Login, relay.Labels)
	Reset()
	// Connect fails if Redis no longer accepts the client's login.
	Connect() error
	// HasOwnConn reports whether the client has a connection to itself, and
	// Listening whether that is subscribed or monitoring.
	HasOwnConn() bool
	Listening() bool

	// NoteWrite records a write that Levee made for the client on another connection. CoverWrites makes
	// the next WAIT wait for such writes too.
	NoteWrite()
	CoverWrites(context.Context) error
	// Stream sends a command, and stops matching replies to commands for good.
	Stream(raw []byte)

	Close()
}

// An Owner is the client of a Route. Its Lost is called whenever the client's state in Redis is gone.
type Owner interface {
	relay.Owner
	// Go runs work on a goroutine on which a panic costs only this client.
	Go(work func())
}
