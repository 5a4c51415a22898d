package miss

import "sync"

// A Client is whoever has misses. However many of its commands overlap, it takes one turn among
// the clients, and has no more under way than can be loaded within the timeout. The zero value is ready.
type Client struct {
	// admitting is held by the caller whose misses are next.
	admitting sync.Mutex

	mu sync.Mutex // guards the rest
	// groups counts those under way, and share is how much of a full portion they make.
	groups int
	share  float64
	// ended is closed when the next of them ends. It is nil unless a caller waits.
	ended chan struct{}
}

// Lock gives the caller the sole right to Admit, until Unlock.
func (c *Client) Lock() { c.admitting.Lock() }

// Unlock undoes Lock.
func (c *Client) Unlock() { c.admitting.Unlock() }

// Admit reports whether a group with that share may begin, and if so counts it until End. Otherwise
// it returns once another has ended, so that the caller can weigh its group anew.
func (c *Client) Admit(share float64) bool {
	c.mu.Lock()
	if c.groups == 0 || c.share+share <= 1 {
		c.groups, c.share = c.groups+1, c.share+share
		c.mu.Unlock()
		return true
	}
	ended := make(chan struct{})
	c.ended = ended
	c.mu.Unlock()
	<-ended
	return false
}

// End takes the share of a group that was admitted.
func (c *Client) End(share float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.groups, c.share = c.groups-1, c.share-share
	if c.ended != nil {
		close(c.ended)
		c.ended = nil
	}
}
