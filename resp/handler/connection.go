package handler

import (
	"levee/wire"
	"levee/wire/command"
)

// A connectionHandler deals with the commands about the connection or the server whose replies would
// otherwise reveal the relay.
type connectionHandler struct{ scope }

func (h *connectionHandler) Prepare(c *Call) {
	b := h.batch
	switch role := c.Spec.Role; {
	case role == command.Quit:
		c.answer(wire.Frame(wire.OK))
	case role == command.HTTP:
		h.log.Warn("closing a client that sent an HTTP request", "client", b.Conn.RemoteAddr())
		c.answer(wire.Frame{})
	case role == command.Monitor && b.Monitoring && len(c.Args) == 1:
		// Redis ignores a second MONITOR.
		c.answer(wire.Frame{})
	case role == command.Wait && !c.Queued && !b.NeedsAuth && !b.subscribedOnly():
		if err := b.Route.CoverWrites(h.health.UntilDown()); err != nil {
			c.refuse(err)
		}
	case role == command.Opaque && !b.NeedsAuth:
		b.Streamed.Store(true)
	}
}

func (h *connectionHandler) Finish(c *Call) {
	b := h.batch
	switch role := c.Spec.Role; {
	case role == command.Quit || role == command.HTTP:
		b.Conn.Stop()
	case c.Reply.IsError():
	case role == command.Report:
		c.Reply = hideAddresses(c.Spec, c.Reply)
	case role == command.Subscription:
		// Redis sends confirmations even under CLIENT REPLY OFF.
		c.Muted = false
	case role == command.Monitor:
		b.Monitoring = true
	case role == command.Tracking:
		b.Tracking = command.Is(c.Args[2], "ON")
	}
}
