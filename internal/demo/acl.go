package demo

import (
	"strings"

	"github.com/alicebob/miniredis/v2/server"
)

// answerACL tells Levee the truth about the embedded Redis, which has no users:
// everybody may do everything.
func answerACL(peer *server.Peer, _ string, args []string) {
	if len(args) > 0 && strings.EqualFold(args[0], "GETUSER") {
		peer.WriteStrings([]string{"keys", "~*"})
	} else {
		peer.WriteOK()
	}
}
