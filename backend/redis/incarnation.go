package redis

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"levee/config"
)

// An incarnation is a digest of the primaries' run IDs, as they were in one era.
type incarnation struct {
	// lock guards the rest. Unlike a mutex, it can be waited for with a deadline.
	lock   chan struct{}
	era    int64
	digest string
	// expires is zero if a server refuses INFO. The server is then not asked again in this era, since each refusal adds
	// to Redis's ACL LOG.
	expires time.Time
}

// incarnationTime is how long a restart that has closed no watched connection goes unnoticed.
const incarnationTime = time.Second

// failureTime is how long the primaries are not asked again, after one has failed to answer.
const failureTime = 200 * time.Millisecond

// Incarnation returns a digest that changes whenever a primary restarts or is replaced. It is empty while
// a primary is unreachable. If the servers hide their run IDs, each Era of each instance counts as a
// restart.
func (s *Server) Incarnation(ctx context.Context) string {
	last := &s.incarnation
	select {
	case last.lock <- struct{}{}:
		defer func() { <-last.lock }()
	case <-ctx.Done():
		return ""
	}
	era := s.Era()
	if last.era == era && ((last.digest != "" && last.expires.IsZero()) || time.Now().Before(last.expires)) {
		return last.digest
	}
	// A failure is remembered too, or each rule would ask the primaries that do answer.
	last.era, last.digest, last.expires = era, "", time.Now().Add(failureTime)
	var ids []string
	expires := time.Now().Add(incarnationTime)
	for _, pool := range s.Upstream().Primaries() {
		if !pool.Health().Answers() {
			return ""
		}
		id, err := runID(ctx, pool.Shared(s.Login(0), 0))
		if err != nil {
			return ""
		}
		if id == "" {
			id, expires = rand.Text(), time.Time{}
		}
		ids = append(ids, id)
	}
	slices.Sort(ids)
	last.digest, last.expires = config.Digest(ids...), expires
	return last.digest
}
