package handler

import (
	"net"
	"sync/atomic"

	"levee/backend/redis/relay"
	"levee/backend/redis/route"
	"levee/guard"
)

// State is what Redis would remember of a client.
type State struct {
	Login  relay.Login
	Labels relay.Labels
	// Admitted is set once Redis is known to let Login run commands.
	Admitted bool
	// Tx is nil outside MULTI.
	Tx                             *Transaction
	Watching, Tracking, Monitoring bool
	// Muted and SkipNext are the modes of CLIENT REPLY.
	Muted, SkipNext bool

	owedMulti owedMulti
	// revocationCount counts the times that Login's user may have lost a right.
	revocationCount *atomic.Int64
}

// InTransaction reports whether the client has sent MULTI or WATCH.
func (s *State) InTransaction() bool { return s.Tx != nil || s.Watching }

// A Client is what all of a client's batches share. They may use it at the same time.
type Client struct {
	Conn         Conn
	Registration *Registration
	// Route is set from the first command on.
	Route route.Route
	// Streamed is set for good once the client speaks a protocol that Levee does
	// not follow, such as replication.
	Streamed atomic.Bool

	misses guard.Quota
	runs   readRuns
	// writingBatches counts the batches that may write, from their Close to their End.
	writingBatches atomic.Int32
	// writesFilters is set once the client has changed a filter, and cannotPeek once Redis has
	// refused it a read of a filter's bits.
	writesFilters, cannotPeek atomic.Bool
	// overlapsFilters is set once a batch that runs a filter's script has overlapped another. It belongs to
	// the client's goroutine.
	overlapsFilters bool
}

// A Conn is what a Handler can do with the client's connection.
type Conn interface {
	// Stop closes the connection after the batches that Redis has been sent. Any goroutine may call Stop, Stopping and
	// the methods that return addresses.
	Stop()
	Stopping() bool
	// LimitInput puts back the limits on input that hold before AUTH.
	LimitInput()
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
}
