package bf

import (
	"encoding/binary"
	"fmt"
	"testing"

	"levee/wire"
)

// A reply that passes IsAnsweredBy is finished where no script may be waited for.
func TestPeekIsAnsweredExactlyIfItNeedsNoScript(t *testing.T) {
	const hashes, shape = 2, 2<<32 | 2<<16 | 1
	start := binary.BigEndian.Uint64([]byte(magic + string(rune(version))))
	reply := func(start uint64, capacity int, bits string) string {
		return fmt.Sprintf("*5\r\n:%d\r\n:%d\r\n:%d\r\n:%c\r\n:%c\r\n", start, shape, capacity, bits[0], bits[1])
	}
	for name, c := range map[string]struct{ reply, want string }{
		"present":        {reply(start, 100, "11"), "*1\r\n:1\r\n"},
		"absent":         {reply(start, 100, "10"), "*1\r\n:0\r\n"},
		"missing key":    {reply(0, 0, "00"), "*1\r\n:0\r\n"},
		"another layout": {reply(start, 200, "11"), ""},
		"no filter":      {reply(start+1, 100, "11"), ""},
		"refused":        {"-NOPERM no\r\n", ""},
	} {
		layouts := NewLayouts()
		layouts.latest.Store(&layout{hashes: hashes, expansion: 2, layers: 1, capacity: 100})
		r, _ := Parse("bf.exists", [][]byte{nil, []byte("filter"), []byte("item")})
		if r.IsAnsweredBy(wire.Frame(c.reply)) {
			t.Errorf("%s: a script's reply is taken for a peek's", name)
		}
		r.Peek(layouts)
		isAnswered, got := r.IsAnsweredBy(wire.Frame(c.reply)), r.ReadPeek(wire.Frame(c.reply), layouts)
		if string(got) != c.want || isAnswered != (got != nil) {
			t.Errorf("%s: answered %t, with %q; want %q", name, isAnswered, got, c.want)
		}
	}
}
