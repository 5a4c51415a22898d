package redis

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"levee/backend/redis/relay"
)

const (
	// nameTimeout bounds each question that a lookup of the name asks a server.
	nameTimeout = 1500 * time.Millisecond
	// A server that is still a primary is left after this many lookups in a row have found
	// the same other primary.
	lookupsToLeavePrimary = 3
)

// A hostName follows the host in redis.url. Managed services fail over by moving that name, and leave open connections
// with the demoted server, which goes on answering reads.
//
// Only the prober resolves the name. Every other connection goes to the address of
// the server in use, so that resolvers which disagree cannot split the clients.
type hostName struct {
	// addr is the address of the server in use, or the name itself before the first lookup.
	addr atomic.Pointer[string]
	// resolving has the connections that are dialled by name.
	resolving *relay.Pool

	// The rest belongs to the prober. inUse is nil before the first lookup.
	inUse *resolvedServer
	// candidate is the run ID that the last candidateLookups lookups have found.
	candidate        string
	candidateLookups int
}

// A resolvedServer is a server that the name has led to, and an open connection to it.
type resolvedServer struct {
	link *relay.Link
	// seenAt is the start of the last lookup that led to this server.
	seenAt  time.Time
	addr    string
	runID   string // empty if INFO is refused
	primary bool
}

// differsFrom reports whether the two run IDs differ. It is false if either server has none.
func (t *resolvedServer) differsFrom(other *resolvedServer) bool {
	return t.runID != "" && other.runID != "" && t.runID != other.runID
}

// follow looks the name up once, and moves s if the name has moved. A cluster is not
// followed, since its nodes announce their own addresses.
func (n *hostName) follow(ctx context.Context, s *Server, log *slog.Logger) {
	if s.Upstream().IsSharded() {
		n.resolving.Drop()
		return
	}
	found, err := n.lookUp(ctx, s.Login(0))
	if err != nil {
		return
	}
	old := n.inUse
	if old == nil {
		n.use(found)
		return
	}
	asking, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	identity, err := identify(asking, old.link)
	isLost := err != nil
	if ctx.Err() != nil || (!isLost && !n.hasMoved(identity.Primary, found)) {
		if !found.differsFrom(old) {
			old.seenAt = found.seenAt
		}
		found.link.Close()
		return
	}

	n.use(found)
	switch {
	case isLost && found.runID != "" && found.runID == old.runID:
		// Only the prober's connection was lost.
	case !isLost || found.addr != old.addr:
		log.Warn("redis.url leads to another server", "address", found.addr)
		s.Drop()
	case found.differsFrom(old):
		// This is usually a restart. Clients may have connected to the new server since.
		s.beginEra()
		s.seed.pool.Renew(old.seenAt)
	default:
		// Without run IDs, the same address may be either server.
		s.seed.pool.Renew(time.Time{})
	}
}

func (n *hostName) lookUp(ctx context.Context, login relay.Login) (*resolvedServer, error) {
	ctx, cancel := context.WithTimeout(ctx, nameTimeout)
	defer cancel()
	t := &resolvedServer{seenAt: time.Now(), link: n.resolving.Open(login)}
	identity, err := identify(ctx, t.link)
	// A refused INFO is not sent again, since each refusal adds to Redis's ACL LOG.
	if err == nil && (n.inUse == nil || n.inUse.runID != "") {
		t.runID, err = runID(ctx, t.link)
	}
	if err != nil {
		t.link.Close()
		return nil, err
	}
	t.addr, t.primary = t.link.ConnInfo().Remote, identity.Primary
	return t, nil
}

// hasMoved reports whether to leave the server in use, which still answers, for the one found.
func (n *hostName) hasMoved(stillPrimary bool, found *resolvedServer) bool {
	if found.runID != n.candidate {
		n.candidate, n.candidateLookups = found.runID, 0
	}
	n.candidateLookups++
	switch {
	case !found.primary:
		return false
	case !stillPrimary:
		return true
	}
	return found.differsFrom(n.inUse) && n.candidateLookups >= lookupsToLeavePrimary
}

func (n *hostName) use(t *resolvedServer) {
	if n.inUse != nil {
		n.inUse.link.Close()
	}
	n.inUse = t
	n.addr.Store(&t.addr)
}
