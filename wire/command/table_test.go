package command

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"levee/test/testserver"
	"levee/wire"
)

func realTable(t *testing.T) *Table {
	t.Helper()
	conn, err := net.Dial("tcp", testserver.NewRedis(t).Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "COMMAND\r\nQUIT\r\n") // a failure leaves no table to read
	replies, _ := io.ReadAll(conn)
	table, err := ParseTable(bytes.TrimSuffix(replies, []byte(wire.OK)), false)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestChangedKeys(t *testing.T) {
	table := realTable(t)
	for request, want := range map[string]string{
		"GET a": "", "MSET a 1 b 2": "0/a 0/b", "del a b": "0/a 0/b", "RENAME a b": "0/a 0/b",
		"COPY a b DB 3 REPLACE": "3/b", "MOVE a 2": "2/a 0/a", "SUNIONSTORE a b c": "0/a",
		"ZUNIONSTORE a 2 b c": "0/a", "SORT a LIMIT 0 1 STORE b": "0/b", "LMPOP 2 a b LEFT": "0/a 0/b",
		"EVAL script 2 a b c": "0/a 0/b", "EVAL_RO script 1 a": "", "EVAL script 99 a": "0/a", "EVAL script -1 a": "",
		"MIGRATE h 1 x 0 1 KEYS a b": "0/x 0/a 0/b", "NEW.COMMAND a b": "0/a 0/b", "SET": "",
		"EXPIRE a 10": "", "EXPIRE a 0": "0/a", "PEXPIREAT a 5": "0/a", "EXPIREAT a 99999999999": "", "PERSIST a": "",
		"GETEX a EX 10": "", "GETEX a PXAT 5": "0/a", "GETDEL a": "0/a", "DELEX a IFEQ b": "0/a", "DELIFEQ a b": "0/a",
	} {
		args := bytes.Fields([]byte(request))
		var got []string
		table.Lookup(args).Changes(args, 0, func(c WrittenKey) { got = append(got, fmt.Sprintf("%d/%s", c.DB, c.Key)) })
		if strings.Join(got, " ") != want {
			t.Errorf("%s changes %q, want %q", request, got, want)
		}
	}
}

func TestDeletePeeksOnlyIfItsReplyDependsOnTheValue(t *testing.T) {
	table := realTable(t)
	for request, peeks := range map[string]bool{
		"DEL a b": false, "UNLINK a": false, "DELEX a": false, "DELEX a IFNE b": true, "DELIFEQ a b": true, "GETDEL a": true,
	} {
		args := bytes.Fields([]byte(request))
		if spec := table.Lookup(args); !spec.OnlyRemoves() || spec.Peeks(args) != peeks {
			t.Errorf("%s: only removes %t, peeks %t", request, spec.OnlyRemoves(), spec.Peeks(args))
		}
	}
}

func TestOnlyKnownStatelessCommandsAreShared(t *testing.T) {
	table := realTable(t)
	for want, requests := range map[Place][]string{
		Shared:   {"GET a", "hset a b c", "EVALSHA x 0", "PING", "CONFIG GET a", "COMMAND DOCS", "OBJECT ENCODING a", "PUBLISH a b"},
		Borrowed: {"BLPOP a 0", "XREAD STREAMS a 0", "WATCH a", "MULTI", "SSUBSCRIBE a", "CLIENT LIST", "ACL DELUSER a", "KEYS *"},
		Pinned:   {"CLIENT ID", "CLIENT TRACKING ON", "CLIENT NO-EVICT ON", "READONLY", "WAIT 1 0", "NEW.COMMAND", "CLIENT NEW"},
	} {
		for _, request := range requests {
			if got := table.Lookup(bytes.Fields([]byte(request))).Place; got != want {
				t.Errorf("%s has place %d, want %d", request, got, want)
			}
		}
	}
}
