package resp

import (
	"bytes"
	"fmt"
	"regexp"

	"levee/resp/command"
	"levee/resp/wire"
)

var (
	// addressLines are the lines of INFO by which clients find other servers.
	addressLines = regexp.MustCompile(`(?m)^(slave\d+|master_host|master_port):.*\n`)
	replicaCount = regexp.MustCompile(`(?m)^connected_slaves:\d+`)
)

// hideAddresses takes the addresses of other servers out of a reply to INFO
// or ROLE. Clients would connect to those, around Levee.
func hideAddresses(spec *command.Spec, reply wire.Frame) wire.Frame {
	if spec.Name == "role" {
		switch fields := reply.Elements(); {
		case len(fields) == 3 && bytes.Equal(fields[0].Text(), []byte("master")):
			fields[2] = wire.Frame("*0\r\n")
			return reply.WithElements(fields)
		case len(fields) == 5:
			fields[1], fields[2] = wire.Frame("$0\r\n\r\n"), wire.Frame(":0\r\n")
			return reply.WithElements(fields)
		}
		return reply
	}
	text := replicaCount.ReplaceAll(addressLines.ReplaceAll(reply.Text(), nil), []byte("connected_slaves:0"))
	return fmt.Appendf(nil, "%c%d\r\n%s\r\n", reply[0], len(text), text)
}
