package bf

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"

	"levee/wire"
)

// maxItems bounds the time for which one call keeps Redis busy.
const maxItems = 100_000

// A Request is a BF.* command, as a script to run and a way to read its reply.
type Request struct {
	// Items are those that the command adds or tests.
	Items [][]byte

	name   string
	key    []byte
	script *Script
	args   [][]byte
	// field is the one that BF.INFO asks for, or -1 for all.
	field int
	// problem is the error reply, if the arguments are wrong.
	problem string
	// guess is set once Peek has given a command.
	guess *layout
}

// Parse reads the command of the given lower-case name. It reports false for a wrong number of arguments. Any other
// mistake is reported by Reply, once Redis has checked the client's rights.
func Parse(name string, args [][]byte) (*Request, bool) {
	if len(args) < 2 {
		return nil, false
	}
	r, s, rest := &Request{name: name, key: args[1], field: -1}, scripts(), args[2:]
	switch n := len(rest); {
	case name == "bf.exists" && n == 1, name == "bf.mexists" && n > 0:
		r.script, r.args = s.exists, [][]byte{r.hash(rest)}
	case name == "bf.add" && n == 1, name == "bf.madd" && n > 0:
		r.script, r.args = s.add, [][]byte{defaults().header(), r.hash(rest)}
	case name == "bf.insert" && n > 1:
		if !r.parseInsert(rest) {
			return nil, false
		}
	case name == "bf.reserve" && 2 <= n && n <= 5:
		r.parseReserve(rest)
	case name == "bf.card" && n == 0, name == "bf.info" && n == 0:
		r.script = s.info
	case name == "bf.info" && n == 1:
		r.script, r.field = s.info, slices.Index([]string{"CAPACITY", "SIZE", "FILTERS", "ITEMS", "EXPANSION"}, upper(rest[0]))
		r.require(r.field >= 0, "Invalid information value")
	case name == "bf.scandump" && n == 1:
		r.script, r.args = s.dump, rest
		r.integer(rest[0], "Second argument must be numeric")
	case name == "bf.loadchunk" && n == 2:
		r.script, r.args = s.load, [][]byte{rest[0], rest[1], newID()}
		isHeader := r.integer(rest[0], "ERR Second argument must be numeric") == 1
		r.require(!isHeader || bytes.HasPrefix(rest[1], []byte(magic)),
			"ERR received bad data: this is no dump of Levee's, and RedisBloom's cannot be loaded; add the items again")
	default:
		return nil, false
	}
	if r.problem != "" {
		r.script, r.args, r.Items = s.exists, [][]byte{nil}, nil
	}
	return r, true
}

// parseReserve looks for the two options among the words, and ignores all others.
func (r *Request) parseReserve(args [][]byte) {
	o := defaults()
	o.ErrorRate = r.errorRate(args[0], "ERR bad error rate", "ERR error rate must be in the range (0.000000, 1.000000)")
	o.Capacity = r.within(args[1], 1, maxCapacity, "ERR bad capacity", "ERR capacity must be in the range [1, 1073741824]")
	words := args[2:]
	find := func(option string) int {
		return slices.IndexFunc(words, func(word []byte) bool { return upper(word) == option })
	}
	scales := find("NONSCALING") < 0
	switch at := find("EXPANSION"); {
	case at < 0:
	case at == len(words)-1:
		r.require(false, "ERR no expansion")
	default:
		n := r.integer(words[at+1], "ERR bad expansion")
		r.require(scales || n == 0, "Nonscaling filters cannot expand")
		r.require(0 <= n && n <= maxExpansion, "ERR expansion must be in the range [0, 32768]")
		o.Expansion = int(n)
	}
	if !scales {
		o.Expansion = 0
	}
	r.script, r.args = scripts().reserve, [][]byte{o.header()}
}

// parseInsert reports false if the arguments end too soon, with no mistake before that.
func (r *Request) parseInsert(rest [][]byte) bool {
	o, creates, scales := defaults(), true, true
	for ; len(rest) > 0 && insertOptionOf(rest[0]) != "ITEMS"; rest = rest[1:] {
		switch option := insertOptionOf(rest[0]); {
		case option == "":
			r.require(false, "Unknown argument received")
		case option == "NOCREATE":
			creates = false
		case option == "NONSCALING":
			scales = false
		case len(rest) == 1:
			// The option lacks its value.
		case option == "CAPACITY":
			o.Capacity, rest = r.within(rest[1], 1, maxCapacity, "Bad capacity", "Bad capacity"), rest[1:]
		case option == "ERROR":
			o.ErrorRate, rest = r.errorRate(rest[1], "Bad error rate", "Bad error rate"), rest[1:]
		case option == "EXPANSION":
			o.Expansion, rest = r.within(rest[1], 0, maxExpansion, "Bad expansion", "Bad expansion"), rest[1:]
		}
	}
	if len(rest) < 2 {
		return r.problem != ""
	}
	if !scales {
		o.Expansion = 0
	}
	r.script, r.args = scripts().add, [][]byte{nil, r.hash(rest[1:])}
	if creates {
		r.args[0] = o.header()
	}
	return true
}

// insertOptionOf returns the option of BF.INSERT that a word stands for, or "". Like RedisBloom, it reads no more
// letters than tell the options apart. So a client may shorten them, or misspell them and never know.
func insertOptionOf(word []byte) string {
	has := func(at int, small byte) bool { return at < len(word) && word[at]|('a'-'A') == small }
	switch {
	case has(0, 'i'):
		return "ITEMS"
	case has(0, 'c'):
		return "CAPACITY"
	case has(0, 'e') && has(1, 'r'):
		return "ERROR"
	case has(0, 'e'):
		return "EXPANSION"
	case has(0, 'n') && has(2, 'c'):
		return "NOCREATE"
	case has(0, 'n'):
		return "NONSCALING"
	}
	return ""
}

// require records a problem with the arguments, unless there is an earlier one.
func (r *Request) require(ok bool, problem string) {
	if !ok && r.problem == "" {
		r.problem = problem
	}
}

func (r *Request) hash(items [][]byte) []byte {
	if len(items) > maxItems {
		r.require(false, "ERR levee: more than "+strconv.Itoa(maxItems)+" items in one call; split it")
		return nil
	}
	r.Items = items
	return hashes(items)
}

func (r *Request) integer(text []byte, problem string) int64 {
	n, ok := wire.ParseInt(text)
	r.require(ok, problem)
	return n
}

func (r *Request) within(text []byte, least, most int64, malformed, outOfRange string) int {
	n := r.integer(text, malformed)
	r.require(least <= n && n <= most, outOfRange)
	return int(n)
}

func (r *Request) errorRate(text []byte, malformed, outOfRange string) float64 {
	rate, err := strconv.ParseFloat(string(text), 64)
	r.require(err == nil && !math.IsNaN(rate), malformed)
	r.require(0 < rate && rate < 1, outOfRange)
	return rate
}

func upper(text []byte) string { return strings.ToUpper(string(text)) }

// Script returns the script that the request runs.
func (r *Request) Script() *Script { return r.script }

// Command returns what to send to Redis: the script's source, or else its hash.
func (r *Request) Command(withSource bool) []byte {
	name, script := "EVALSHA", r.script.SHA
	if withSource {
		name, script = "EVAL", r.script.Source
	}
	if r.script.ReadOnly {
		name += "_RO"
	}
	return wire.AppendJoined(nil, [][]byte{[]byte(name), []byte(script), []byte("1"), r.key}, r.args)
}
