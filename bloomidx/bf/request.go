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
}

// Parse reads the command of the given lower-case name. It reports false for a
// wrong number of arguments. Any other mistake is reported by Reply, once
// Redis has had its say on the client's rights.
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

func (r *Request) parseReserve(args [][]byte) {
	o := defaults()
	o.ErrorRate, o.Capacity = r.errorRate(args[0]), r.capacity(args[1])
	var expands, nonScaling bool
	for rest := args[2:]; len(rest) > 0; rest = rest[1:] {
		switch option := upper(rest[0]); {
		case option == "NONSCALING":
			nonScaling = true
		case option == "EXPANSION" && len(rest) > 1:
			rest = rest[1:]
			o.Expansion = r.expansion(rest[0])
			expands = o.Expansion > 0
		default:
			r.require(option != "EXPANSION", "ERR no expansion")
			r.require(false, "ERR syntax error")
		}
	}
	r.require(!expands || !nonScaling, "Nonscaling filters cannot expand")
	if nonScaling {
		o.Expansion = 0
	}
	r.script, r.args = scripts().reserve, [][]byte{o.header()}
}

// parseInsert reports false if the arguments end too soon.
func (r *Request) parseInsert(rest [][]byte) bool {
	o, creates, scales := defaults(), true, true
	for ; len(rest) > 1 && upper(rest[0]) != "ITEMS"; rest = rest[1:] {
		switch upper(rest[0]) {
		case "NOCREATE":
			creates = false
		case "NONSCALING":
			scales = false
		case "CAPACITY":
			o.Capacity, rest = r.capacity(rest[1]), rest[1:]
		case "ERROR":
			o.ErrorRate, rest = r.errorRate(rest[1]), rest[1:]
		case "EXPANSION":
			o.Expansion, rest = r.expansion(rest[1]), rest[1:]
		default:
			r.require(false, "Unknown argument received")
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

// require keeps the first problem.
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

func (r *Request) errorRate(text []byte) float64 {
	rate, err := strconv.ParseFloat(string(text), 64)
	r.require(err == nil && !math.IsNaN(rate), "ERR bad error rate")
	r.require(0 < rate && rate < 1, "ERR error rate must be in the range (0.000000, 1.000000)")
	return rate
}

func (r *Request) capacity(text []byte) int {
	n := r.integer(text, "ERR bad capacity")
	r.require(1 <= n && n <= maxCapacity, "ERR capacity must be in the range [1, 1073741824]")
	return int(n)
}

func (r *Request) expansion(text []byte) int {
	n := r.integer(text, "ERR bad expansion")
	r.require(0 <= n && n <= maxExpansion, "ERR expansion must be in the range [0, 32768]")
	return int(n)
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
	args := append(make([][]byte, 0, 8), []byte(name), []byte(script), []byte("1"), r.key)
	size := 128 + len(script) + len(r.key)
	for _, arg := range r.args {
		args, size = append(args, arg), size+len(arg)
	}
	return wire.AppendCommand(make([]byte, 0, size), args...)
}
