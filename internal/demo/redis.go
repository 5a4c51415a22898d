package demo

import (
	"bufio"
	"bytes"
	_ "embed"
	"slices"
	"strings"

	"github.com/alicebob/miniredis/v2/server"

	"levee/wire"
)

//go:embed missing.lua
var missingLua string

// complete gives the embedded Redis what Levee needs and it lacks.
func complete(redis *server.Server) {
	commands := commandTable(redis)
	redis.SetPreHook(func(peer *server.Peer, command string, args ...string) (answered bool) {
		switch {
		case command == "COMMAND" && len(args) == 0:
			peer.WriteRaw(commands)
		// It has no users: everybody is the default one, and may do everything.
		case command == "ACL" && len(args) > 0 && strings.EqualFold(args[0], "GETUSER"):
			peer.WriteStrings([]string{"keys", "~*"})
		case command == "ACL", command == "AUTH" && len(args) == 2 && args[0] == "default":
			peer.WriteOK()
		// Levee's filter scripts need a Lua library, which goes before their source. Their
		// hashes then stay unknown, so Levee always sends the source.
		case (command == "EVAL" || command == "EVAL_RO") && len(args) > 0 && strings.Contains(args[0], "struct.") && !strings.HasPrefix(args[0], missingLua):
			redis.Dispatch(peer, slices.Concat([]string{command, missingLua + args[0]}, args[1:]))
		default:
			return false
		}
		return true
	})
}

// commandTable returns the embedded Redis's reply to COMMAND, completed with the ACL categories by which
// Levee recognises the reads of hashes and collections. The embedded Redis reports no categories.
func commandTable(redis *server.Server) string {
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
	return string(wire.Frame(reply.Bytes()).WithElements(entries))
}
