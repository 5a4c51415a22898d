package demo

import (
	"bufio"
	"context"
	"net"
	"slices"
	"strings"

	"github.com/alicebob/miniredis/v2/proto"
	"github.com/alicebob/miniredis/v2/server"

	"levee/wire"
)

// A commandTable is the embedded Redis's reply to COMMAND, completed with the ACL categories by which
// Levee recognises the reads of hashes and collections. The embedded Redis reports no categories.
type commandTable string

func newCommandTable(ctx context.Context, addr string) (commandTable, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	if err := proto.Write(conn, []string{"COMMAND"}); err != nil {
		return "", err
	}
	reply, err := proto.Read(bufio.NewReader(conn))
	entries := wire.Frame(reply).Elements()
	for i, entry := range entries {
		fields := entry.Elements()
		name := string(fields[0].Text())
		if strings.ContainsAny(name[:1], "hlsz") && !slices.Contains([]string{"strlen", "substr"}, name) {
			entries[i] = slices.Concat(wire.Frame("*7\r\n"), slices.Concat(fields[:6]...), wire.Frame("*1\r\n+@set\r\n"))
		}
	}
	return commandTable(wire.Frame(reply).WithElements(entries)), err
}

func (t commandTable) answer(peer *server.Peer, command string, args []string) (answered bool) {
	if command != "COMMAND" || len(args) > 0 {
		return false
	}
	peer.WriteRaw(string(t))
	return true
}
