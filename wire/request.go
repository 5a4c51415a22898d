// Package wire finds the frames in RESP streams. Its scanners resume where
// they stopped, so each byte is looked at once however the input is split, and
// they never allocate because a peer announced a length.
package wire

import (
	"bytes"
	"math"
	"slices"
)

// Redis's own limits on a request.
const (
	MaxBulk    = 512 << 20
	MaxRequest = 1 << 30
	MaxLine    = 64 << 10

	maxArgsBeforeAuth = 10
	maxBulkBeforeAuth = 16 << 10
)

// A ProtocolError is a malformed request, in Redis's words.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// The errors that only a client that has not logged in can get. The scanner
// can go on after them, once it is Trusted.
const (
	ErrArgsBeforeAuth ProtocolError = "unauthenticated multibulk length"
	ErrBulkBeforeAuth ProtocolError = "unauthenticated bulk length"
)

// Form is the way that a request was written.
type Form int

// The forms of a request.
const (
	// Partial is a request that has not fully arrived.
	Partial Form = iota
	// Multibulk is an array of one or more bulk strings.
	Multibulk
	// Inline is a line of words, for SplitInline.
	Inline
	// Empty is an array of no arguments, which Redis ignores.
	Empty
)

// A RequestScanner accepts exactly the requests that Redis does.
type RequestScanner struct {
	// Trusted lifts the limits that hold before AUTH.
	Trusted bool

	checked  int // bytes of the request that are known to be good
	searched int // bytes past those that are known not to end the line
	args     int // arguments still to come
	bulkEnd  int // where the current argument ends, or 0 before its header
}

// Scan returns the form and size of the request that starts buf. After
// Partial, call it again with the same request and more bytes.
//
// Redis does not check the LF of a header or the CRLF after an argument. Scan
// overwrites them, so that a Multibulk request is well formed for any parser.
func (s *RequestScanner) Scan(buf []byte) (Form, int, error) {
	if len(buf) == 0 {
		return Partial, 0, nil
	}
	if buf[0] != '*' {
		return s.scanInline(buf)
	}
	if s.checked == 0 {
		line, err := s.header(buf, "too big mbulk count string")
		if line == nil {
			return Partial, 0, err
		}
		count, ok := ParseInt(line[1 : len(line)-2])
		switch {
		case !ok || count > math.MaxInt32:
			return Partial, 0, ProtocolError("invalid multibulk length")
		case count > maxArgsBeforeAuth && !s.Trusted:
			return Partial, 0, ErrArgsBeforeAuth
		case count <= 0:
			return Empty, len(line), nil
		}
		s.checked, s.args = len(line), int(count)
	}
	for ; s.args > 0; s.args-- {
		if s.bulkEnd == 0 {
			err := s.scanBulkHeader(buf)
			if s.bulkEnd == 0 {
				return Partial, 0, err
			}
		}
		if len(buf) < s.bulkEnd {
			return Partial, 0, nil
		}
		buf[s.bulkEnd-2], buf[s.bulkEnd-1] = '\r', '\n'
		s.checked, s.bulkEnd = s.bulkEnd, 0
	}
	size := s.checked
	s.checked = 0
	return Multibulk, size, nil
}

func (s *RequestScanner) scanBulkHeader(buf []byte) error {
	line, err := s.header(buf, "too big bulk count string")
	if line == nil {
		return err
	}
	if line[0] != '$' {
		return ProtocolError("expected '$', got '" + string(line[:1]) + "'")
	}
	size, ok := ParseInt(line[1 : len(line)-2])
	switch {
	case !ok || size < 0 || size > MaxBulk:
		return ProtocolError("invalid bulk length")
	case size > maxBulkBeforeAuth && !s.Trusted:
		return ErrBulkBeforeAuth
	}
	s.bulkEnd = s.checked + len(line) + int(size) + 2
	return nil
}

// header returns the next line with its CRLF, or nil if it has not arrived.
func (s *RequestScanner) header(buf []byte, tooLong ProtocolError) ([]byte, error) {
	rest := buf[s.checked:]
	end := s.searched
	for end < len(rest) && rest[end] != '\r' {
		end++
	}
	if end+1 >= len(rest) {
		s.searched = end
		if end > MaxLine {
			return nil, tooLong
		}
		return nil, nil
	}
	s.searched, rest[end+1] = 0, '\n'
	return rest[:end+2], nil
}

func (s *RequestScanner) scanInline(buf []byte) (Form, int, error) {
	end := bytes.IndexByte(buf[s.searched:], '\n')
	if end < 0 {
		s.searched = len(buf)
		if len(buf) > MaxLine {
			return Partial, 0, ProtocolError("too big inline request")
		}
		return Partial, 0, nil
	}
	size := s.searched + end + 1
	s.searched = 0
	return Inline, size, nil
}

// AppendArgs appends the arguments of the request that starts buf, which Scan
// has found to be Multibulk, and returns its size. They alias buf.
func AppendArgs(args [][]byte, buf []byte) (_ [][]byte, size int) {
	count, at := checkedLength(buf, 0)
	args = slices.Grow(args, count)
	for range count {
		length, start := checkedLength(buf, at)
		args, at = append(args, buf[start:start+length:start+length]), start+length+2
	}
	return args, at
}

// checkedLength returns the number in the header at buf[at], and the header's end.
func checkedLength(buf []byte, at int) (n, end int) {
	for end = at + 1; buf[end] != '\r'; end++ {
		n = 10*n + int(buf[end]-'0')
	}
	return n, end + 2
}

// ParseInt reads a 64-bit integer as Redis does: no plus sign, no spaces and
// no leading zeros.
func ParseInt(text []byte) (int64, bool) {
	digits, limit := text, uint64(math.MaxInt64)
	if len(text) > 1 && text[0] == '-' {
		digits, limit = text[1:], limit+1
	}
	if len(digits) == 0 || len(digits) > 19 || (digits[0] == '0' && len(text) > 1) {
		return 0, false
	}
	var n uint64
	for _, c := range digits {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if len(digits) < len(text) {
		return -int64(n), n <= limit
	}
	return int64(n), n <= limit
}
