package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"levee/test/testserver"
)

// The templates of the random commands. K is a key, and N a small number.
const (
	dataCommands = `GET K|MGET K K K|GETEX K|GETEX K EX 900|GETEX K PXAT 1|SET K N|SET K N NX GET|MSET K N K N|APPEND K N|
INCR K|INCRBYFLOAT K 1.5|GETDEL K|DEL K K|EXISTS K K|TYPE K|RENAME K K|COPY K K DB N|MOVE K N|EXPIRE K 900|EXPIRE K 0|
PERSIST K|SETBIT K N 1|RPUSH K N N|LPOP K|LRANGE K 0 -1|BLPOP K K 0.001|BLMOVE K K LEFT RIGHT 0.001|SORT K STORE K|
HSET K N N|HGETALL K|SADD K N N|SMEMBERS K|SINTERSTORE K K K|ZADD K N N|ZRANGE K 0 -1 WITHSCORES|BZPOPMIN K 0.001|
ZSCORE K N|XADD K N-N f v|XRANGE K - +|XREAD BLOCK 1 STREAMS K 0|PFADD K N|PFCOUNT K|GEOADD K N N m|GEOPOS K m|
EVAL return(redis.call('incr',KEYS[1])) 1 K|EVAL_RO return{1,'a',{false}} 0|EVALSHA ffff 0|FCALL f 1 K|
FLUSHDB|SWAPDB N N|PING|PING N|ECHO N|GET|SET K|NOSUCH K N|CONFIG GET databases|CONFIG NOSUCH|OBJECT ENCODING K|
DEBUG PROTOCOL attrib|DEBUG PROTOCOL bignum|DEBUG PROTOCOL verbatim|DEBUG PROTOCOL true|WAIT 0 0|ACL WHOAMI`
	stateCommands = `MULTI|MULTI|MULTI N|EXEC|EXEC|EXEC|DISCARD|WATCH other|UNWATCH|SELECT N|SELECT 99|SELECT|HELLO 2|HELLO 3|
HELLO|HELLO 4|HELLO 3 AUTH alice pw SETNAME N|AUTH alice pw|AUTH default pw|AUTH pw|
RESET|CLIENT SETNAME N|CLIENT GETNAME|CLIENT SETINFO LIB-NAME N|CLIENT NO-EVICT ON|CLIENT NOSUCH`
	// Levee refuses these inside a transaction.
	streamCommands = `SUBSCRIBE cN cN|PSUBSCRIBE c*|SSUBSCRIBE cN|UNSUBSCRIBE|UNSUBSCRIBE cN|PUNSUBSCRIBE|SUNSUBSCRIBE|
SUBSCRIBE|PUBLISH cN N|SPUBLISH cN N|CLIENT REPLY SKIP|CLIENT REPLY OFF|CLIENT REPLY ON|CLIENT REPLY ON|CLIENT REPLY N`
)

// A script is one connection's random input.
type script struct {
	*rand.Rand
	input []byte
	// ending closes the connection. It is sent once the input has been answered,
	// because Redis 8 can overlook a malformed request within a pipeline.
	ending string
}

func (s *script) pick(choices string) string {
	all := strings.Split(strings.ReplaceAll(choices, "\n", ""), "|")
	return all[s.IntN(len(all))]
}

func (s *script) add(template string) {
	args := strings.Fields(template)
	for i, arg := range args {
		switch arg {
		case "K":
			// The guarded keys have no rows, so that Redis alone gives the same replies.
			args[i] = s.pick("a|b|shop:101|shop:102|shop:list")
		case "N", "cN", "N-N":
			args[i] = strings.ReplaceAll(arg, "N", s.pick("0|1|2"))
		}
	}
	if s.IntN(10) == 0 {
		s.input = fmt.Appendf(s.input, "\"%s\"%s", strings.Join(args, `" "`), []string{"\n", "\r\n"}[s.IntN(2)])
		return
	}
	s.input = fmt.Appendf(s.input, "*%d\r\n", len(args))
	for _, arg := range args {
		s.input = append(s.input, bulk(arg)...)
	}
}

// randomScript logs in early, and leaves RESET out if it would log the client out:
// whether Redis drops such a client with replies waiting is a matter of timing.
// sloppy lets a line end in any byte after its CR, as Redis does but not Valkey.
func randomScript(seed uint64, mayReset, sloppy bool) *script {
	s := &script{Rand: rand.New(rand.NewPCG(seed, 0))}
	streams, queuing := s.IntN(3) == 0 && mayReset, false
	// Redis 8 answers a wrong password only if no other reply is pending.
	s.add(s.pick("PING|AUTH wrong|AUTH alice wrong|HELLO 2 AUTH alice wrong"))
	for range s.IntN(4) {
		s.add(s.pick(dataCommands + "|HELLO 3|SELECT 1"))
	}
	if !mayReset || s.IntN(2) == 0 {
		s.add("AUTH default pw")
	}
	for range s.IntN(1 + s.IntN(120)) {
		switch roll := s.IntN(20); {
		case roll < 5:
			template := s.pick(stateCommands)
			if (streams && template == "MULTI") || (!mayReset && template == "RESET") || (queuing && strings.Contains(template, "AUTH")) {
				continue
			}
			queuing = template == "MULTI" || (queuing && template != "EXEC")
			s.add(template)
		case roll < 9 && streams:
			s.add(s.pick(streamCommands))
		case roll == 9 && !streams:
			oddity := []string{"*0\r\n", "*-1\r\n", "\r\n", "*1\r?$4\r?PING\r\n"}[s.IntN(4)]
			if sloppy || !strings.Contains(oddity, "?") {
				s.input = append(s.input, oddity...)
			}
		default:
			s.add(s.pick(dataCommands))
		}
	}
	if streams {
		// Redis closes a connection once it has sent the last reply, which it must have.
		s.input = append(s.input, "RESET\r\nRESET\r\n"...)
	}
	// Each ending closes the connection at its last byte, and no sooner.
	endings := []string{"QUIT\r\n", "*1\r\n$4\r\nquit\r\n", "*x\r\n", "*1\r\n$+4\r\n", "*1\r\n:1\r\n", "*2\r\n$-1\r\n", "GET \"a\r\n",
		"*1\r\n$9223372036854775807\r\n"}
	s.input, s.ending = append(s.input, "THEEND\r\n"...), endings[s.IntN(len(endings))]
	return s
}

// These parts of a reply differ between two Redis servers.
var (
	connectionID = regexp.MustCompile(`id\r\n:\d+`)
	channelOrder = regexp.MustCompile(`unsubscribe\r\n\$2\r\nc\d`)
)

// play sends the input whole or in random pieces, and returns all that comes back
// until the server closes the connection.
func (s *script) play(t *testing.T, addr string, whole bool) string {
	t.Helper()
	c := dial(t, addr)
	defer c.close()
	for rest, longest := s.input, []int{3, 60, 10_000}[s.IntN(3)]; len(rest) > 0; {
		n := min(1+s.IntN(longest), len(rest))
		if whole {
			n = len(rest)
		}
		_, _ = c.conn.Write(rest[:n])
		rest = rest[n:]
	}
	_ = c.conn.SetReadDeadline(time.Now().Add(patience))
	var output, line []byte
	var err error
	for err == nil && !bytes.Contains(line, []byte("THEEND")) {
		line, err = c.in.ReadBytes('\n')
		output = append(output, line...)
	}
	if err == nil {
		c.sendRaw(s.ending)
		line, err = io.ReadAll(c.in)
		output = append(output, line...)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("%s did not close the connection after ...%q; it sent ...%q", addr, s.input[max(0, len(s.input)-200):], output[max(0, len(output)-200):])
	}
	return channelOrder.ReplaceAllString(connectionID.ReplaceAllString(string(output), "id"), "unsubscribe")
}

func TestRandomInputGetsRedissOwnRepliesAndDisconnects(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{"open": "nopass", "password": ">pw"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			args := []string{"--hz", "500", "--enable-debug-command", "yes", "--user", "default", "on", settings, "~*", "&*", "+@all",
				"--user", "alice", "on", ">pw", "~a", "~shop:101", "&c1", "+@all", "-hset", "-select", "-multi"}
			direct := testserver.NewRedis(t, args...)
			s := newShops(t, 10)
			s.redis = &topology{t: t, server: testserver.NewRedis(t, args...), password: strings.TrimPrefix(strings.TrimPrefix(settings, "nopass"), ">")}
			levee := s.serve(shopRule)
			isValkey := strings.Contains(s.redis.do(cmd("INFO server")).body(), "server_name:valkey")
			for seed := range uint64(150) {
				script := randomScript(seed, name == "open", !isValkey)
				// Valkey 9.1 leaves what arrives during a blocking command unanswered, until more comes.
				want, got := script.play(t, direct.Addr, isValkey), script.play(t, levee.addr, false)
				if got != want {
					same := 0
					for same < min(len(got), len(want)) && got[same] == want[same] {
						same++
					}
					t.Fatalf("seed %d: input %q\nafter %q\n got %.300q\nwant %.300q", seed, script.input, got[max(0, same-200):same], got[same:], want[same:])
				}
			}
		})
	}
}

func TestCommandsBeforeAMalformedOneRun(t *testing.T) {
	t.Parallel()
	c := newStack(t).serve().dial()
	c.sendRaw("*1\r\n$4\r\nPING\r\n*1\r\n$x\r\n")
	c.wantNext(pong)
	c.wantNext("-ERR Protocol error: invalid bulk length\r\n")
	c.wantClosed()
}
