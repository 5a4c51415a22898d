package demo

import (
	_ "embed"
	"slices"
	"strings"

	"github.com/alicebob/miniredis/v2/server"
)

//go:embed missing.lua
var missingLua string

// completeScript lets Levee's own filter scripts run on the embedded Redis, by putting the Lua
// library that it lacks before their source. Their hashes then stay unknown, so Levee always sends the source.
func completeScript(redis *server.Server, peer *server.Peer, command string, args []string) (answered bool) {
	if (command != "EVAL" && command != "EVAL_RO") || len(args) == 0 || !strings.Contains(args[0], "struct.") || strings.HasPrefix(args[0], missingLua) {
		return false
	}
	redis.Dispatch(peer, slices.Concat([]string{command, missingLua + args[0]}, args[1:]))
	return true
}
