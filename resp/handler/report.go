package handler

import (
	"bytes"
	"fmt"
	"net"
	"regexp"
	"strings"

	"levee/wire"
	"levee/wire/command"
)

var (
	// addressLines are the lines of INFO by which clients find other servers.
	addressLines = regexp.MustCompile(`(?m)^(slave\d+|master_host|master_port):.*\n`)
	clusterLines = strings.NewReplacer("_mode:cluster", "_mode:standalone", "cluster_enabled:1", "cluster_enabled:0")
	localAddress = regexp.MustCompile(` laddr=\S+`)
	replicaCount = regexp.MustCompile(`(?m)^connected_slaves:\d+`)
)

// hideAddresses takes the addresses of other servers out of a report. Clients
// would connect to those, around Levee.
func hideAddresses(spec *command.Spec, reply wire.Frame, own net.Addr) wire.Frame {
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
	text = localAddress.ReplaceAllLiteral([]byte(clusterLines.Replace(string(text))), []byte(" laddr="+own.String()))
	return fmt.Appendf(nil, "%c%d\r\n%s\r\n", reply[0], len(text), text)
}

// asStandalone keeps a reply to HELLO from showing that Redis is a cluster.
func asStandalone(hello wire.Frame) wire.Frame {
	return bytes.Replace(hello, []byte("$4\r\nmode\r\n$7\r\ncluster\r\n"), []byte("$4\r\nmode\r\n$10\r\nstandalone\r\n"), 1)
}
