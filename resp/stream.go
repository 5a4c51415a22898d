package resp

import (
	"errors"

	"github.com/tidwall/redcon"

	"levee/resp/command"
)

// stream relays a command of a client whose replies Levee no longer follows,
// such as a replica. Its writes still void leases.
func (s *session) stream(spec *command.Spec, cmd redcon.Command) {
	if err := s.guardStreamed(&call{Command: cmd, spec: spec}); err != nil {
		s.reject(err)
		return
	}
	if s.link == nil {
		s.link, _ = s.joinGroup().Borrow(s)
	}
	s.link.Stream(cmd.Raw)
}

func (s *session) guardStreamed(c *call) error {
	if _, logsIn := credentialsIn(c); logsIn || c.spec.Name == "reset" || s.mayChangeRows(c.spec, c.Args) {
		return errors.New("a connection that has sent SYNC, REPLCONF or SCRIPT DEBUG can neither log in again nor write rows")
	}
	if c.spec.Role == command.Access {
		s.revokeBy(c)
	}
	return s.server.Guard.Void(s.server.health.UntilDown(), s.guardedWrites(c.spec, c.Args))
}
