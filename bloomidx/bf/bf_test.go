package bf

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/bits-and-blooms/bloom/v3"

	"levee/wire"
)

func tryParse(command string) (*Request, bool) {
	args := bytes.Fields([]byte(command))
	return Parse(strings.ToLower(string(args[0])), args)
}

func parse(t *testing.T, command string) *Request {
	t.Helper()
	r, ok := tryParse(command)
	if !ok {
		t.Fatalf("%.80s: wrong number of arguments", command)
	}
	return r
}

// frame reads RESP that has | for each line's end.
func frame(text string) wire.Frame { return wire.Frame(strings.ReplaceAll(text, "|", "\r\n")) }

// A shape is the numbers in a header, at the offsets that docs/storage.md gives.
type shape struct{ hashes, expansion, capacity int }

func shapeOf(header []byte) shape {
	return shape{
		int(binary.BigEndian.Uint16(header[8:])), int(binary.BigEndian.Uint16(header[10:])), int(binary.BigEndian.Uint32(header[14:])),
	}
}

func TestWrongNumberOfArguments(t *testing.T) {
	for _, command := range []string{
		"BF.CARD", "BF.CARD k x", "BF.ADD k", "BF.ADD k a b", "BF.MADD k", "BF.EXISTS k a b", "BF.MEXISTS k", "BF.INFO k SIZE x",
		"BF.RESERVE k 0.1", "BF.RESERVE k 0.1 9 EXPANSION 2 NONSCALING x", "BF.INSERT k ITEMS", "BF.INSERT k NOCREATE ITEMS",
		"BF.INSERT k CAPACITY 9", "BF.INSERT k NOCREATE CAPACITY", "BF.INSERT k NOCREATE NONSCALING",
		"BF.SCANDUMP k", "BF.LOADCHUNK k 1", "BF.OTHER k",
	} {
		if _, ok := tryParse(command); ok {
			t.Errorf("accepted %s", command)
		}
	}
}

func TestMistakesHaveRedisBloomsWordsAndChangeNothing(t *testing.T) {
	for command, want := range map[string]string{
		"BF.RESERVE k x x":                           "ERR bad error rate",
		"BF.RESERVE k nan 9":                         "ERR bad error rate",
		"BF.RESERVE k 0 9":                           "ERR error rate must be in the range (0.000000, 1.000000)",
		"BF.RESERVE k 1 9":                           "ERR error rate must be in the range (0.000000, 1.000000)",
		"BF.RESERVE k 0.1 1.5":                       "ERR bad capacity",
		"BF.RESERVE k 0.1 0":                         "ERR capacity must be in the range [1, 1073741824]",
		"BF.RESERVE k 0.1 1073741825":                "ERR capacity must be in the range [1, 1073741824]",
		"BF.RESERVE k 0.1 9 EXPANSION":               "ERR no expansion",
		"BF.RESERVE k 0.1 9 EXPANSION x":             "ERR bad expansion",
		"BF.RESERVE k 0.1 9 EXPANSION 32769":         "ERR expansion must be in the range [0, 32768]",
		"BF.RESERVE k 0.1 9 NONSCALING EXPANSION 2":  "Nonscaling filters cannot expand",
		"BF.INSERT k OTHER ITEMS a":                  "Unknown argument received",
		"BF.INSERT k NOCREATE OTHER":                 "Unknown argument received",
		"BF.INSERT k CAPACITY x ITEMS a":             "Bad capacity",
		"BF.INSERT k CAPACITY 0 ITEMS a":             "Bad capacity",
		"BF.INSERT k CAPACITY 1073741825 ITEMS a":    "Bad capacity",
		"BF.INSERT k CAPACITY ITEMS":                 "Bad capacity",
		"BF.INSERT k ERROR x ITEMS a":                "Bad error rate",
		"BF.INSERT k ERROR 1 CAPACITY 0 ITEMS a":     "Bad error rate",
		"BF.INSERT k EXPANSION -1 ITEMS a":           "Bad expansion",
		"BF.INSERT k EXPANSION 32769 ITEMS a":        "Bad expansion",
		"BF.INSERT k E 0.1 ITEMS a":                  "Bad expansion",
		"BF.RESERVE k 0.1 9 EXPANSION -1 NONSCALING": "Nonscaling filters cannot expand",
		"BF.RESERVE k 0.1 9 EXPANSION NONSCALING":    "ERR bad expansion",
		"BF.RESERVE k 0.1 9 OTHER EXPANSION":         "ERR no expansion",
		"BF.INFO k OTHER":                            "Invalid information value",
		"BF.SCANDUMP k x":                            "Second argument must be numeric",
		"BF.LOADCHUNK k x data":                      "ERR Second argument must be numeric",
		"BF.LOADCHUNK k 1 data":                      "ERR received bad data",

		"BF.MADD k" + strings.Repeat(" a", maxItems+1): "ERR levee: more than 100000 items",
	} {
		r := parse(t, command)
		if got := r.Reply(frame("*0|"), false, nil); !got.HasPrefix("-" + want) {
			t.Errorf("%.60s: got %q, want %s", command, got, want)
		}
		if !r.Script().ReadOnly || r.Items != nil {
			t.Errorf("%.60s: would still write", command)
		}
		if got := r.Reply(frame("-NOPERM no|"), false, nil); !got.HasPrefix("-NOPERM") {
			t.Errorf("%.60s: got %q in place of Redis's refusal", command, got)
		}
	}
}

func TestOptionsReachTheHeader(t *testing.T) {
	for command, want := range map[string]shape{
		"BF.ADD k a":                                  {8, 2, 100},
		"BF.RESERVE k 0.001 1073741824":               {11, 2, 1 << 30},
		"BF.RESERVE k 0.01 9 expansion 32768":         {8, 32768, 9},
		"BF.RESERVE k 0.01 9 EXPANSION 0":             {7, 0, 9},
		"BF.RESERVE k 0.01 9 EXPANSION 0 NONSCALING":  {7, 0, 9},
		"BF.RESERVE k 0.9 9 NONSCALING":               {2, 0, 9},
		"BF.RESERVE k 0.01 9 EXP 4 NONSCAL":           {8, 2, 9},
		"BF.RESERVE k 0.01 9 OTHER EXPANSION 4":       {8, 4, 9},
		"BF.RESERVE k 0.01 9 EXPANSION 4 EXPANSION":   {8, 4, 9},
		"BF.INSERT k c 7 ER 0.125 e 3 i a":            {4, 3, 7},
		"BF.INSERT k CAPPCITY 7 NO ITEM a":            {7, 0, 7},
		"BF.INSERT k capacity 7 ERROR 0.125 ITEMS a":  {4, 2, 7},
		"BF.INSERT k NONSCALING EXPANSION 4 ITEMS a":  {7, 0, 100},
		"BF.INSERT k EXPANSION 4 ITEMS CAPACITY 9 ok": {8, 4, 100},
	} {
		if got := shapeOf(parse(t, command).args[0]); got != want {
			t.Errorf("%s: got %+v, want %+v", command, got, want)
		}
	}
	if r := parse(t, "BF.INSERT k noc ITEMS ITEMS b"); r.args[0] != nil || fmt.Sprintf("%s", r.Items) != "[ITEMS b]" {
		t.Errorf("NOCREATE gave the header %q and the items %s", r.args[0], r.Items)
	}
}

func TestRepliesInBothProtocols(t *testing.T) {
	const (
		scaling = "*5|:100|:190|:1|:7|:2|"
		fixed   = "*5|:100|:171|:1|:7|:0|"
		fields  = "+Capacity|:100|+Size|:190|+Number of filters|:1|+Number of items inserted|:7|+Expansion rate|:2|"
	)
	known := func(item []byte) bool { return string(item) == "known" }
	for _, test := range []struct{ command, script, resp2, resp3 string }{
		{"BF.ADD k a", "*1|:1|", ":1|", "#t|"},
		{"BF.ADD k known", "*1|:0|", ":0|", "#f|"},
		{"BF.ADD k a", "*1|:-1|", "-ERR non scaling filter is full|", ""},
		{"BF.ADD k a", "*1|:-2|", "-ERR levee: the filter would be larger than a Redis string can be|", ""},
		{"BF.MADD k a b c", "*2|:1|:-1|", "*2|:1|-ERR non scaling filter is full|", "*2|#t|-ERR non scaling filter is full|"},
		{"BF.INSERT k ITEMS a", "*1|:0|", "*1|:0|", "*1|#f|"},
		{"BF.EXISTS k a", "*1|:0|", ":0|", "#f|"},
		{"BF.MEXISTS k a known b", "*3|:0|:0|:1|", "*3|:0|:1|:1|", "*3|#f|#t|#t|"},
		{"BF.RESERVE k 0.1 9", "+OK|", "+OK|", ""},
		{"BF.RESERVE k 0.1 9", "-ERR item exists script: 0a1b, on @user_script:1.|", "-ERR item exists|", ""},
		{"BF.SCANDUMP k 0", "*2|:1|$1|x|", "*2|:1|$1|x|", ""},
		{"BF.CARD k", scaling, ":7|", ""},
		{"BF.CARD k", "*0|", ":0|", ""},
		{"BF.INFO k", "*0|", "-ERR not found|", ""},
		{"BF.INFO k", scaling, "*10|" + fields, "%5|" + fields},
		{"BF.INFO k size", scaling, "*1|:190|", "%1|+Size|:190|"},
		{"BF.INFO k EXPANSION", fixed, "*1|$-1|", "%1|+Expansion rate|_|"},
	} {
		for resp3, want := range map[bool]string{false: test.resp2, true: cmp.Or(test.resp3, test.resp2)} {
			if got := parse(t, test.command).Reply(frame(test.script), resp3, known); !bytes.Equal(got, frame(want)) {
				t.Errorf("%s, RESP3 %t: got %q, want %s", test.command, resp3, got, want)
			}
		}
	}
}

func TestOnlyCommandsThatWriteRunAsWrites(t *testing.T) {
	for suffix, commands := range map[string][]string{
		"":    {"BF.ADD k a", "BF.MADD k a", "BF.INSERT k ITEMS a", "BF.RESERVE k 0.1 9", "BF.LOADCHUNK k 2 x"},
		"_RO": {"BF.EXISTS k a", "BF.MEXISTS k a", "BF.CARD k", "BF.INFO k", "BF.SCANDUMP k 0"},
	} {
		for _, command := range commands {
			r := parse(t, command)
			for withSource, head := range map[bool][]string{
				false: {"EVALSHA" + suffix, r.Script().SHA, "1", "k"},
				true:  {"EVAL" + suffix, r.Script().Source, "1", "k"},
			} {
				for _, arg := range r.args {
					head = append(head, string(arg))
				}
				if got := r.Command(withSource); !bytes.Equal(got, wire.AppendCommand(nil, head...)) {
					t.Errorf("%s: sent %.80q", command, got)
				}
			}
		}
	}
}

func TestHeaderIsTheDocumentedOne(t *testing.T) {
	o := Options{ErrorRate: 0.01, Capacity: 0x01020304, Expansion: 0x0506}
	const want = "\x89LVBF\r\n" + "\x01" + "\x00\x08" + "\x05\x06" + "\x00\x01" + "\x01\x02\x03\x04" + "\x00\x00\x00\x00"
	if got := o.header(); len(got) != 32 || !bytes.HasPrefix(got, []byte(want)) {
		t.Errorf("got %q", got)
	}
	if bytes.Equal(o.header(), o.header()) {
		t.Error("two filters have one ID")
	}
}

func TestAFilterHasTheFewestHashesThatKeepItsErrorRate(t *testing.T) {
	for power := 3; power < 1000; power++ {
		exact := math.Ldexp(1, -power)
		for rate, want := range map[float64]int{math.Nextafter(exact, 1): power, exact: power, math.Nextafter(exact, 0): power + 1} {
			fixed, scaling := shapeOf(Options{ErrorRate: rate}.header()), shapeOf(Options{ErrorRate: rate, Expansion: 1}.header())
			if fixed.hashes != want || scaling.hashes != want+1 {
				t.Fatalf("rate %g: %d hashes, and %d if it scales; want %d and one more", rate, fixed.hashes, scaling.hashes, want)
			}
		}
	}
}

// Stored filters depend on these bytes, so a new release of the hash library must not change them.
func TestHashesOfAnItemNeverChange(t *testing.T) {
	const want = "b68fda223f324a4933c51c6837d47374eb02000000000000778867e4430eef10cfc8861c"
	got := hashes([][]byte{[]byte("42"), nil})
	if fmt.Sprintf("%x", got) != want {
		t.Errorf("got %x", got)
	}
	for i, part := range slices.Collect(slices.Chunk(got, hashSize))[:hashesPerItem] {
		if top := bloom.Locations([]byte("42"), 3)[i] >> 16; fmt.Sprintf("%012x", top) != fmt.Sprintf("%x", part) {
			t.Errorf("hash %d is %x, not the top 48 bits of its location", i, part)
		}
	}
}

func TestARulesFilterIsNoLargerThanAClientsCanBe(t *testing.T) {
	script, args := TestFilter(Options{ErrorRate: 0.01, Capacity: math.MaxInt, Expansion: 2}, [][]byte{[]byte("a")})
	if script.ReadOnly || shapeOf(args[0]).capacity != maxCapacity || len(args[1]) != hashesPerItem*hashSize {
		t.Errorf("got %q", args)
	}
}
