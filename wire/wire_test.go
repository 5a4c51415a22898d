package wire

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/redcon"
)

// scanRequests feeds input to a scanner step bytes at a time.
func scanRequests(input []byte, step int, trusted bool) (requests []string, err error) {
	scanner := RequestScanner{Trusted: trusted}
	var buf []byte
	for chunk := range slices.Chunk(input, step) {
		buf = append(buf, chunk...)
		for {
			form, size, err := scanner.Scan(buf)
			if err != nil {
				return requests, err
			}
			if form == Partial {
				break
			}
			requests, buf = append(requests, string(buf[:size])), buf[size:]
		}
	}
	return requests, nil
}

func TestRequestsAreFramedAsRedisFramesThem(t *testing.T) {
	const ping = "*1\r\n$4\r\nPING\r\n"
	for _, test := range []struct {
		input string
		want  []string
		err   ProtocolError
	}{
		{input: ping + "PING\n" + ping[:9], want: []string{ping, "PING\n"}},
		{input: "*0\r\n*-1\r\n", want: []string{"*0\r\n", "*-1\r\n"}},
		{input: "*1\r?$4\r?PING??", want: []string{ping}},
		{input: "*2000000000\r\n$536870912\r\n"},
		{input: ping + "*x\r\n", want: []string{ping}, err: "invalid multibulk length"},
		{input: "*2147483648\r\n", err: "invalid multibulk length"},
		{input: "*1\r\n$+04\r\n", err: "invalid bulk length"},
		{input: "*1\r\n$9223372036854775807\r\n", err: "invalid bulk length"},
		{input: "*1\r\n:1\r\n", err: "expected '$', got ':'"},
		{input: "*" + strings.Repeat("1", MaxLine+1), err: "too big mbulk count string"},
		{input: "*1\r\n$" + strings.Repeat("1", MaxLine+1), err: "too big bulk count string"},
		{input: strings.Repeat("a", MaxLine+1), err: "too big inline request"},
	} {
		for _, step := range []int{1, 3, len(test.input)} {
			got, err := scanRequests([]byte(test.input), step, true)
			if cause, _ := errors.AsType[ProtocolError](err); !slices.Equal(got, test.want) || cause != test.err {
				t.Errorf("%.40q in steps of %d: got %q, %v", test.input, step, got, err)
			}
		}
	}
}

func TestScanGoesOnOnceTheClientIsTrusted(t *testing.T) {
	for want, args := range map[error][]string{
		ErrArgsBeforeAuth: make([]string, 11),
		ErrBulkBeforeAuth: {"ECHO", strings.Repeat("a", 16385)},
	} {
		var scanner RequestScanner
		request := AppendCommand(nil, args...)
		if _, _, err := scanner.Scan(request); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		scanner.Trusted = true
		if form, size, err := scanner.Scan(request); form != Multibulk || size != len(request) {
			t.Errorf("after %v: got %v, %d, %v", want, form, size, err)
		}
	}
}

func TestInlineQuoting(t *testing.T) {
	for line, want := range map[string][]string{
		" SET  k\tv \r\n":              {"SET", "k", "v"},
		`a"b c" '' "\x41\n\q" 'it\'s'`: {"ab c", "", "A\nq", "it's"},
		`"open`:                        nil,
		`"a"b`:                         nil,
	} {
		args, err := SplitInline([]byte(line))
		if (err != nil) != (want == nil) || !slices.EqualFunc(args, want, func(a []byte, b string) bool { return string(a) == b }) {
			t.Errorf("%q: got %q, %v", line, args, err)
		}
	}
}

func scanReplies(input []byte, step int) (ends []int, err error) {
	var scanner ReplyScanner
	for at, have := 0, 0; have < len(input); {
		have = min(have+step, len(input))
		for done := true; done; {
			var n int
			n, done, err = scanner.Scan(input[at:have])
			if err != nil {
				return ends, err
			}
			at += n
			if done {
				ends = append(ends, at)
			}
		}
	}
	return ends, nil
}

func sampleReplies() []string {
	return []string{
		"+OK\r\n", "-ERR no\r\n", ":1\r\n", "$-1\r\n", "*-1\r\n", "$0\r\n\r\n", "$4\r\n\r\n\r\n\r\n", "*0\r\n",
		"_\r\n", "#t\r\n", ",1.5\r\n", "(123\r\n", "=5\r\ntxt:a\r\n", "!1\r\nx\r\n", "%1\r\n+a\r\n~2\r\n:1\r\n*0\r\n",
		"|1\r\n+a\r\n+b\r\n:1\r\n", ">2\r\n+a\r\n+b\r\n", "*2\r\n:1\r\n>1\r\n+pushed\r\n:2\r\n",
	}
}

func TestRepliesEndInTheSamePlaceHoweverTheyAreSplit(t *testing.T) {
	var stream []byte
	var want []int
	for _, reply := range sampleReplies() {
		stream = append(stream, reply...)
		want = append(want, len(stream))
	}
	for step := 1; step <= len(stream); step++ {
		if got, err := scanReplies(stream, step); err != nil || !slices.Equal(got, want) {
			t.Fatalf("in steps of %d: got %v, %v, want %v", step, got, err, want)
		}
	}
}

func FuzzRequestScanner(f *testing.F) {
	for _, seed := range []string{
		"*2\r\n$3\r\nGET\r\n$1\r\nk\r\nPING \"a\\x41\" 'b'\r\n", "*0\r\n*-1\r\n\r\n", "*1\r\n$9223372036854775807\r\n",
		"*1000000000\r\n", "*1\r\n$+04\r\nPING\r\n", "*1\r\r$1\r\raaa", "*11\r\n",
	} {
		f.Add([]byte(seed), uint8(1), true)
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8, trusted bool) {
		input = input[:min(len(input), MaxLine)]
		whole, wholeErr := scanRequests(input, len(input)+1, trusted)
		split, splitErr := scanRequests(input, int(step)+1, trusted)
		if !slices.Equal(whole, split) || !errors.Is(wholeErr, splitErr) {
			t.Fatalf("whole: %q, %v; split: %q, %v", whole, wholeErr, split, splitErr)
		}
		for _, request := range whole {
			raw := []byte(request)
			switch form, _, _ := (&RequestScanner{Trusted: true}).Scan(raw); form {
			case Inline:
				_, _ = SplitInline(raw)
			case Multibulk:
				if args, size := AppendArgs(nil, raw); size != len(raw) || !bytes.Equal(AppendCommand(nil, args...), raw) {
					t.Fatalf("%q has the arguments %q", raw, args)
				}
				if cmd, err := redcon.Parse(raw); err != nil || !bytes.Equal(AppendCommand(nil, cmd.Args...), raw) {
					t.Fatalf("redcon reads %q as %q, %v", raw, cmd.Args, err)
				}
			}
		}
	})
}

func FuzzReplyScanner(f *testing.F) {
	for _, seed := range sampleReplies() {
		f.Add([]byte(seed), uint8(0))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		whole, wholeErr := scanReplies(input, len(input))
		split, splitErr := scanReplies(input, int(step)+1)
		if !slices.Equal(whole, split) || !errors.Is(wholeErr, splitErr) {
			t.Fatalf("whole: %v, %v; split: %v, %v", whole, wholeErr, split, splitErr)
		}
		start := 0
		for _, end := range whole {
			frame := Frame(input[start:end])
			start = end
			if len(frame.Text()) >= len(frame) || len(frame.Elements()) >= len(frame) {
				t.Fatalf("%q holds more than itself", frame)
			}
		}
	})
}

func FuzzParseInt(f *testing.F) {
	for _, seed := range []string{"0", "-0", "01", "+1", "-", "9223372036854775807", "9223372036854775808", "-9223372036854775808"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, err := strconv.ParseInt(text, 10, 64)
		canonical := err == nil && strconv.FormatInt(want, 10) == text
		if got, ok := ParseInt([]byte(text)); ok != canonical || (ok && got != want) {
			t.Fatalf("%q: got %d, %t", text, got, ok)
		}
	})
}
