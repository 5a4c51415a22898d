package handler

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"levee/wire"
	"levee/wire/command"
)

// A clientsHandler puts this instance's clients in the place of its connections, for
// CLIENT LIST and the commands that take its IDs and addresses. Redis runs each first,
// and so judges the rights and the arguments.
type clientsHandler struct{ scope }

// ownConns has this instance's connections by their ID and, for a Redis that will not
// tell that, by their address. Those that no client has to itself have a nil Registration.
type ownConns map[string]*Registration

func (h *clientsHandler) ownConns() ownConns {
	conns := ownConns{}
	for info, owner := range h.redis.Home().Owners() {
		var registration *Registration
		if holder, is := owner.(RegisteredOwner); is {
			registration = holder.Registration()
		}
		conns[cmp.Or(info.ID, info.Local)] = registration
	}
	return conns
}

func (conns ownConns) find(e clientEntry) (registration *Registration, isOwn bool) {
	registration, isOwn = conns[e.get("id")]
	if !isOwn {
		registration, isOwn = conns[e.get("addr")]
	}
	return registration, isOwn
}

func (conns ownConns) holders() map[*Registration]bool {
	holders := map[*Registration]bool{}
	for _, registration := range conns {
		holders[registration] = true
	}
	return holders
}

// Prepare rewrites CLIENT UNBLOCK to name the connection on which a client is blocked.
func (h *clientsHandler) Prepare(c *Call) {
	if c.Spec.Name != "client|unblock" || len(c.Args) < 3 {
		return
	}
	for id, registration := range h.ownConns() {
		if registration != nil && strconv.FormatInt(registration.id, 10) == string(c.Args[2]) && isNumber([]byte(id)) {
			c.Raw = wire.AppendCommand(nil, slices.Concat(c.Args[:2], [][]byte{[]byte(id)}, c.Args[3:])...)
		}
	}
}

func (h *clientsHandler) Finish(c *Call) {
	registration := h.batch.Registration
	switch name := c.Spec.Name; {
	case name == "client|kill":
		h.kill(c)
	case c.Reply.IsError():
	case name == "client|id":
		registration.knowsRedisID.Store(true)
	case name == "client|info":
		registration.knowsRedisID.Store(true)
		c.Reply = withText(c.Reply, registration.relabel(parseEntry(reportText(c.Reply))).appendLine(nil))
	case name == "client|list":
		c.Reply = withText(c.Reply, h.list(reportText(c.Reply), c.Args[2:]))
	}
}

func (h *clientsHandler) list(report string, filters [][]byte) (text []byte) {
	conns, listed := h.ownConns(), map[*Registration]bool{}
	for line := range strings.Lines(report) {
		e := parseEntry(line)
		switch registration, isOwn := conns.find(e); {
		case !isOwn:
			e.set("laddr", h.batch.Conn.LocalAddr().String())
			text = e.appendLine(text)
		case registration != nil && !listed[registration]:
			listed[registration] = true
			text = registration.relabel(e).appendLine(text)
		}
	}
	holders := conns.holders()
	for _, registration := range h.batch.services.Registry.all() {
		if e := registration.entry(); !listed[registration] && e.matches(filters, !holders[registration]) {
			text = e.appendLine(text)
		}
	}
	return text
}

// kill closes the clients that Redis knows nothing of.
func (h *clientsHandler) kill(c *Call) {
	filters, byAddress := c.Args[2:], len(c.Args) == 3
	skipsCaller := !byAddress
	switch {
	case byAddress && c.Reply.HasPrefix("-ERR No such client"):
		filters = [][]byte{[]byte("ADDR"), c.Args[2]}
	case !c.Reply.HasPrefix(":"):
		return
	}
	for i := 1; i < len(filters); i++ {
		if command.Is(filters[i-1], "SKIPME") {
			skipsCaller = !command.Is(filters[i], "NO")
		}
	}

	holders, killed := h.ownConns().holders(), 0
	for _, registration := range h.batch.services.Registry.all() {
		spared := registration.conn.Stopping() || (registration == h.batch.Registration && skipsCaller)
		if !spared && registration.entry().matches(filters, !holders[registration]) {
			registration.conn.Stop()
			killed++
		}
	}
	if !byAddress {
		c.Reply = redcon.AppendInt(nil, int64(c.Reply.Int()+killed))
	} else if killed > 0 {
		c.Reply = wire.Frame(wire.OK)
	}
}
