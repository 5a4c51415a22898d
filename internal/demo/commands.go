package demo

import (
	"bufio"
	"bytes"
	"slices"
	"strings"

	"github.com/alicebob/miniredis/v2/server"

	"levee/wire"
)

// A commandTable is the embedded Redis's reply to COMMAND, completed with the ACL categories by which
// Levee recognises the reads of hashes and collections. The embedded Redis reports no categories.
type commandTable string

func newCommandTable(redis *server.Server) commandTable {
	var reply bytes.Buffer
	peer := server.NewPeer(bufio.NewWriter(&reply))
	redis.Dispatch(peer, []string{"COMMAND"})
	peer.Flush()
	entries := wire.Frame(reply.Bytes()).Elements()
	for i, entry := range entries {
		fields := entry.Elements()
		name := string(fields[0].Text())
		if strings.ContainsAny(name[:1], "hlsz") && !slices.Contains([]string{"strlen", "substr"}, name) {
			entries[i] = slices.Concat(wire.Frame("*7\r\n"), slices.Concat(fields[:6]...), wire.Frame("*1\r\n+@set\r\n"))
		}
	}
	return commandTable(wire.Frame(reply.Bytes()).WithElements(entries))
}

func (t commandTable) answer(peer *server.Peer, command string, args []string) (answered bool) {
	if command != "COMMAND" || len(args) > 0 {
		return false
	}
	peer.WriteRaw(string(t))
	return true
}
