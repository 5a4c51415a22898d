package handler

import (
	"errors"
	"slices"

	"levee/backend/redis/relay"
	"levee/resp/access"
	"levee/wire/command"
)

// A revocationHandler drops the cached grants that a change of rights, or a refusal by Redis, may have
// made wrong. Levee then asks Redis about them again.
type revocationHandler struct{ scope }

func (*revocationHandler) Prepare(*Call) {}

// Finish is called after a command that may have changed somebody's rights. In a cluster, it may have done so on some
// nodes even if it failed.
func (h *revocationHandler) Finish(c *Call) {
	if !access.IsRefusal(c.Reply) {
		h.revokeBy(c)
	}
}

// noteRefusal is called with the reply to every call, and drops cached grants if Redis has refused it.
func (h *revocationHandler) noteRefusal(c *Call) {
	if !access.ShowsRefusal(c.Reply) {
		return
	}
	switch credentials, logsIn := credentialsIn(c); {
	case logsIn:
		h.access.RevokeLogin(credentials)
	case c.Reply.HasPrefix("-NOAUTH"):
		h.access.RevokeLogin(h.batch.Login.Credentials)
	case c.Spec.Role != command.Setting || c.Spec.Name == "select":
		// Other settings revoke nothing: drivers try CLIENT SETINFO on every connection, whatever their rights.
		h.access.Revoke(func(user string) bool { return user == h.batch.Login.Name() })
	}
}

// revokeIfLost assumes that a change of rights has run if its reply was lost.
func (h *revocationHandler) revokeIfLost() {
	calls, queued := h.batch.Calls, h.batch.Tx.changesAccess()
	for i := range calls {
		c := &calls[i]
		queued = queued || (c.Queued && c.Spec.Role == command.Access)
		switch {
		case !errors.Is(c.Err, relay.ErrLost):
		case c.Spec.Role == command.Access:
			h.revokeBy(c)
		case c.Spec.Role == command.Exec && queued:
			h.access.Revoke(func(string) bool { return true })
		}
	}
}

// revokeBy ends the grants of the users whom c may change.
func (h *revocationHandler) revokeBy(c *Call) {
	names := c.Args[2:]
	if c.Spec.Name == "acl|setuser" {
		names = names[:min(1, len(names))]
	}
	h.access.Revoke(func(user string) bool {
		switch c.Spec.Name {
		case "acl|load":
			return true
		case "config|set":
			return user == "default" && slices.ContainsFunc(names, func(name []byte) bool { return command.Is(name, "requirepass") })
		}
		return slices.ContainsFunc(names, func(name []byte) bool { return string(name) == user })
	})
}
