package demo

import (
	"strings"

	"github.com/alicebob/miniredis/v2/server"
)

// answerForDefaultUser tells Levee the truth about the embedded Redis, which has
// no users: everybody is the default one, and may do everything.
func answerForDefaultUser(peer *server.Peer, command string, args ...string) (answered bool) {
	switch {
	case command == "ACL" && len(args) > 0 && strings.EqualFold(args[0], "GETUSER"):
		peer.WriteStrings([]string{"keys", "~*"})
	case command == "ACL", command == "AUTH" && len(args) == 2 && args[0] == "default":
		peer.WriteOK()
	default:
		return false
	}
	return true
}
