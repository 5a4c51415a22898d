package wire

import (
	"bytes"
	"errors"
	"math"
)

// ErrBadReply means that the peer does not speak RESP.
var ErrBadReply = errors.New("malformed reply")

// maxHeader is longer than any line that announces a length.
const maxHeader = 32

// A ReplyScanner finds where RESP2 and RESP3 replies end. It keeps no bytes,
// so a reply of any size can pass through a small buffer.
type ReplyScanner struct {
	values int  // values that the reply still lacks; 0 between replies
	bulk   int  // bytes of a bulk string still to come
	inLine bool // within a one-line value
}

// Scan consumes buf up to the end of the current reply and reports whether it
// got there. It leaves an incomplete header for the next call.
func (s *ReplyScanner) Scan(buf []byte) (n int, done bool, err error) {
	for n < len(buf) {
		rest := buf[n:]
		switch {
		case s.bulk > 0:
			step := min(s.bulk, len(rest))
			n += step
			s.bulk -= step
			if s.bulk == 0 {
				s.values--
			}
		case s.inLine:
			end := bytes.IndexByte(rest, '\n')
			if end < 0 {
				return len(buf), false, nil
			}
			n, s.inLine = n+end+1, false
			s.values--
		default:
			step, err := s.begin(rest)
			if step == 0 {
				return n, false, err
			}
			n += step
		}
		if s.values == 0 {
			return n, true, nil
		}
	}
	return n, false, nil
}

// Between reports whether the next byte starts a reply.
func (s *ReplyScanner) Between() bool { return s.values == 0 }

// Owed returns how many more bytes the current bulk string has.
func (s *ReplyScanner) Owed() int { return s.bulk }

// begin consumes the start of a value.
func (s *ReplyScanner) begin(buf []byte) (int, error) {
	kind := buf[0]
	switch kind {
	case '+', '-', ':', '_', '#', ',', '(':
		s.values, s.inLine = max(s.values, 1), true
		return 1, nil
	case '$', '=', '!', '*', '~', '%', '>', '|':
	default:
		return 0, ErrBadReply
	}
	length, size, err := readHeader(buf)
	if size == 0 {
		return 0, err
	}
	nested := s.values > 0
	s.values = max(s.values, 1)
	switch {
	case length < 0:
		s.values--
	case kind == '$' || kind == '=' || kind == '!':
		s.bulk = length + 2
	case kind == '%':
		s.values += 2*length - 1
	case kind == '|':
		// An attribute comes before the value that it describes.
		s.values += 2 * length
	case kind == '>' && nested:
		// Redis 7.0 can put a push between the elements of EXEC's reply.
		s.values += length
	default:
		s.values += length - 1
	}
	return size, nil
}

// readHeader returns the length that starts buf and the size of its line,
// which is 0 if the line is incomplete.
func readHeader(buf []byte) (length, size int, err error) {
	end := 1
	for end < len(buf) && end < maxHeader && buf[end] != '\n' {
		end++
	}
	if end == len(buf) {
		return 0, 0, nil
	}
	n, ok := ParseInt(buf[1:max(end-1, 1)])
	if !ok || n < -1 || n > math.MaxInt32 {
		return 0, 0, ErrBadReply
	}
	return int(n), end + 1, nil
}
