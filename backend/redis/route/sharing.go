package route

import "time"

const (
	// largeReplies is a size in bytes. While a client has more replies than that under way, its next request stays off
	// the shared connections.
	largeReplies = 4 << 20
	// unsharedTime is how long a client stays off the shared connections after it has had to wait to leave one.
	unsharedTime = time.Second
)

// Sharing decides whether one client's requests may use shared connections. They may not if they would hold up other
// clients.
type Sharing struct {
	pause *Pause
	// underWay is the bytes of the requests that have been sent and not answered.
	underWay        int
	hasLargeReplies bool
	// unsharedUntil is zero, or the end of unsharedTime.
	unsharedUntil time.Time
}

// Allows reports whether r may share a connection, when the client has no other request under way.
func (s *Sharing) Allows(r *Request) bool {
	if !s.unsharedUntil.IsZero() && time.Now().After(s.unsharedUntil) {
		s.unsharedUntil = time.Time{}
	}
	return r.canShare() && !r.NeedsAuth && !s.hasLargeReplies && s.unsharedUntil.IsZero() && !s.pause.IsOn()
}

// AllowsMore reports whether r may follow the client's requests on a shared connection. If not, r has to
// wait for them, so the client stops sharing for unsharedTime.
func (s *Sharing) AllowsMore(r *Request) bool {
	if s.Allows(r) && s.underWay+r.size <= MaxBatch {
		return true
	}
	s.unsharedUntil = time.Now().Add(unsharedTime)
	return false
}

// NoteSent must be called for every request, whether or not it shares.
func (s *Sharing) NoteSent(r *Request) { s.underWay += r.size }

// noteAnswered estimates the replies still under way from the ratio of r's replies to r's size.
func (s *Sharing) noteAnswered(r *Request) {
	s.hasLargeReplies = r.Exchange.Received*s.underWay > largeReplies*r.size
	s.underWay -= r.size
}
