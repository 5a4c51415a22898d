package miss

import "sync"

// A Client is whoever has misses. However many of its commands overlap, it takes one turn among
// the clients, and has no more under way than can be loaded within the timeout. The zero value is ready.
type Client struct {
	// admitting is held by the caller whose misses are next.
	admitting sync.Mutex

	mu sync.Mutex // guards the rest
	// groups counts those under way, and load is their share of what may be.
	groups int
	load   float64
	// ended is closed when the next of them ends. It is nil unless a caller waits.
	ended chan struct{}
}

// Lock gives the caller the sole right to Admit, until Unlock.
func (c *Client) Lock() { c.admitting.Lock() }

// Unlock undoes Lock.
func (c *Client) Unlock() { c.admitting.Unlock() }

// Admit reports whether a group with that share may begin, and if so counts it until End. Otherwise
// it returns once another has ended, so that the caller can weigh its group anew.
func (c *Client) Admit(load float64) bool {
	c.mu.Lock()
	if c.groups == 0 || c.load+load <= 1 {
		c.groups, c.load = c.groups+1, c.load+load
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
func (c *Client) End(load float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.groups, c.load = c.groups-1, c.load-load
	if c.ended != nil {
		close(c.ended)
		c.ended = nil
	}
}
