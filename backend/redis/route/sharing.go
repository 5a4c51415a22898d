package route

import "time"

const (
	// bulkyReplies is the size of the replies under way past which a client's next
	// request stays off the shared connections.
	bulkyReplies = 4 << 20
	// apartTime is how long a client stays off them after it has had to wait to leave one.
	apartTime = time.Second
)

// Sharing decides whether one client's requests may use connections that others do. They may
// not if they would hold those up.
type Sharing struct {
	pause *Pause
	// underWay is the bytes of the requests that have been sent and not answered.
	underWay int
	isBulky  bool
	// apartUntil is zero, or the end of apartTime.
	apartUntil time.Time
}

// Allows takes a request that no other is ahead of.
func (s *Sharing) Allows(r *Request) bool {
	if !s.apartUntil.IsZero() && time.Now().After(s.apartUntil) {
		s.apartUntil = time.Time{}
	}
	return r.canShare() && !r.NeedsAuth && !s.isBulky && s.apartUntil.IsZero() && !s.pause.IsOn()
}

// AllowsMore takes a request behind others that share. If it may not, it has to wait for them,
// so the client is kept apart for a while.
func (s *Sharing) AllowsMore(r *Request) bool {
	if s.Allows(r) && s.underWay+r.size <= MaxBatch {
		return true
	}
	s.apartUntil = time.Now().Add(apartTime)
	return false
}

// NoteSent takes every request, whether or not it shares.
func (s *Sharing) NoteSent(r *Request) { s.underWay += r.size }

// noteAnswered expects the replies to the other requests to be as large for their size as r's.
func (s *Sharing) noteAnswered(r *Request) {
	s.isBulky = r.Exchange.Received*s.underWay > bulkyReplies*r.size
	s.underWay -= r.size
}
