package redis

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"levee/backend/redis/relay"
)

const (
	// nameInterval is the time between looks at where the name leads, and nameTimeout
	// bounds each question.
	nameInterval, nameTimeout = time.Second, 1500 * time.Millisecond
	// A server that is still a primary is left after this many looks in a row have found
	// the same other one.
	looksToLeavePrimary = 3
)

// A name is the host in redis.url. Managed services fail over by moving it, and leave
// open connections with the demoted server, which goes on answering reads.
//
// Only the looks at the name resolve it. Every other connection goes to the address of
// the server in use, so that resolvers which disagree cannot split the clients.
type name struct {
	dial func(ctx context.Context, addr string) (net.Conn, error)
	// addr is that of the server in use, or the name itself before the first look.
	addr  atomic.Pointer[string]
	looks *relay.Pool
}

func newName(dial func(ctx context.Context, addr string) (net.Conn, error), addr string, own relay.Credentials, timeout time.Duration) *name {
	n := &name{dial: dial, looks: relay.NewPool(func(ctx context.Context) (net.Conn, error) { return dial(ctx, addr) }, own, timeout)}
	n.addr.Store(&addr)
	return n
}

func (n *name) dialServer(ctx context.Context) (net.Conn, error) { return n.dial(ctx, *n.addr.Load()) }

func (n *name) close() { n.looks.Close() }

// A sighting is a server that the name has led to, and an open connection to it.
type sighting struct {
	link *relay.Link
	// at is a time before the name was resolved.
	at      time.Time
	addr    string
	runID   string // empty if INFO is refused
	primary bool
}

// differsFrom is false if either server does not say which it is.
func (s *sighting) differsFrom(other *sighting) bool {
	return s.runID != "" && other.runID != "" && s.runID != other.runID
}

// A nameFollower moves a Server to wherever its name leads.
type nameFollower struct {
	*name
	server *Server
	log    *slog.Logger

	inUse *sighting
	// rival is the run ID of another primary, which the last rivalLooks looks have found.
	rival      string
	rivalLooks int
}

func (f *nameFollower) run(ctx context.Context) {
	for ctx.Err() == nil {
		found, err := f.look(ctx)
		if err == nil && !f.follow(ctx, found) {
			found.link.Close()
		}
		select {
		case <-time.After(nameInterval):
		case <-ctx.Done():
		}
	}
	f.looks.Drop()
}

func (f *nameFollower) look(ctx context.Context) (*sighting, error) {
	ctx, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	s := &sighting{at: time.Now(), link: f.looks.Open(f.server.Login(0))}
	identity, err := identify(ctx, s.link)
	// A refusal would fill Redis's ACL LOG, if it were asked for at every look.
	if err == nil && (f.inUse == nil || f.inUse.runID != "") {
		s.runID, err = runID(ctx, s.link)
	}
	if err != nil {
		s.link.Close()
		return nil, err
	}
	s.addr, s.primary = s.link.Ends().Remote, identity.Primary
	return s, nil
}

// follow reports whether found is the sighting in use from now on.
func (f *nameFollower) follow(ctx context.Context, found *sighting) bool {
	old := f.inUse
	if old == nil {
		f.use(found)
		return true
	}
	asking, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	identity, err := identify(asking, old.link)
	switch {
	case ctx.Err() != nil:
		return false
	case err != nil:
		f.use(found)
		f.afterLoss(old, found)
		return true
	case f.hasMoved(identity.Primary, found):
		f.use(found)
		f.leaveOldServer()
		return true
	case !found.differsFrom(old):
		old.at = found.at
	}
	return false
}

// hasMoved judges what a look has found, while the server in use still answers.
func (f *nameFollower) hasMoved(stillPrimary bool, found *sighting) bool {
	if found.runID != f.rival {
		f.rival, f.rivalLooks = found.runID, 0
	}
	f.rivalLooks++
	switch {
	case !found.primary:
		return false
	case !stillPrimary:
		return true
	}
	return found.differsFrom(f.inUse) && f.rivalLooks >= looksToLeavePrimary
}

// afterLoss follows the loss of the connection to the server that was in use.
func (f *nameFollower) afterLoss(old, found *sighting) {
	switch {
	case found.runID != "" && found.runID == old.runID:
	case found.addr != old.addr:
		f.leaveOldServer()
	case found.differsFrom(old):
		// Mostly a restart. Clients may have connected to the new server since.
		f.server.beginEra()
		f.server.seed.pool.Renew(old.at)
	default:
		f.server.seed.pool.Renew(time.Time{})
	}
}

func (f *nameFollower) use(s *sighting) {
	if f.inUse != nil {
		f.inUse.link.Close()
	}
	f.inUse = s
	f.addr.Store(&s.addr)
}

func (f *nameFollower) leaveOldServer() {
	f.log.Warn("redis.url leads to another server", "address", f.inUse.addr)
	f.server.Drop()
}
