package redis

import (
	"context"

	"levee/backend/redis/relay"
	"levee/backend/redis/route"
)

// An Upstream is Redis, whatever its topology.
type Upstream interface {
	// Route returns a client's way to it.
	Route(route.Options) route.Route
	// Run sends the ops in one round trip, and follows any redirects. If ctx has a
	// deadline, it sends none to a server that is slow.
	Run(ctx context.Context, login relay.Login, ops []*route.Op)

	// PoolOf returns the connections to the server that has a slot, or that takes
	// the commands of route.NoSlot.
	PoolOf(slot int) *relay.Pool
	// ShardOf returns a number that identifies the server that has a slot.
	ShardOf(slot int) int
	// Primaries returns the pools of the servers that have keys, and Pools those of all servers.
	Primaries() []*relay.Pool
	Pools() []*relay.Pool

	// IsSharded reports whether keys are spread over servers. A script then takes
	// the keys of one slot only, and each server's silence is judged by itself.
	IsSharded() bool
	// Holders asks which servers may have keys. layout changes whenever a slot moves to another server.
	Holders(ctx context.Context) (pools []*relay.Pool, layout string, err error)

	Close()
}

// standalone is the Upstream of one server. Under Sentinel, its pool dials whichever
// is the primary.
type standalone struct{ pool *relay.Pool }

func (s standalone) Route(options route.Options) route.Route {
	return route.NewSingle(options, func() *relay.Pool { return s.pool })
}

func (s standalone) Run(ctx context.Context, login relay.Login, ops []*route.Op) {
	if len(ops) == 0 {
		return
	}
	size := 0
	for _, op := range ops {
		size += len(op.Command)
	}
	x := &relay.Exchange{Request: make([]byte, 0, size)}
	for _, op := range ops {
		x.Add(op.Command)
	}
	err := relay.ErrUnreachable
	if _, hasDeadline := ctx.Deadline(); !hasDeadline || !s.pool.Health().IsSlow() {
		err = s.pool.Shared(login, 0).Do(ctx, x)
	}
	for i, op := range ops {
		op.Err = err
		if err == nil {
			op.Reply = x.Reply(i)
		}
	}
}

func (s standalone) PoolOf(int) *relay.Pool   { return s.pool }
func (standalone) ShardOf(int) int            { return 0 }
func (s standalone) Primaries() []*relay.Pool { return []*relay.Pool{s.pool} }
func (s standalone) Pools() []*relay.Pool     { return []*relay.Pool{s.pool} }
func (standalone) IsSharded() bool            { return false }
func (s standalone) Close()                   { s.pool.Close() }

func (s standalone) Holders(context.Context) ([]*relay.Pool, string, error) {
	return s.Primaries(), "", nil
}
