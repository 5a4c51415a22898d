package config

import (
	"bytes"
	"strings"
)

// Overlap reports whether some key belongs to both patterns, and returns a
// shortest one. pInteger and qInteger say, for each placeholder, whether it
// takes only canonical integers or any text. So cache:shop:{id} overlaps
// cache:shop:type:{id} only if its id is text.
func (p Pattern) Overlap(q Pattern, pInteger, qInteger []bool) (example string, ok bool) {
	if !strings.HasPrefix(p.Prefix(), q.Prefix()) && !strings.HasPrefix(q.Prefix(), p.Prefix()) {
		return "", false
	}
	// A breadth-first search feeds both automata the same bytes.
	a, b := automaton{p.literals, pInteger}, automaton{q.literals, qInteger}
	type pair struct{ a, b position }
	start := pair{a.skipEnd(position{}), b.skipEnd(position{})}
	keys := map[pair]string{start: ""}
	for queue := []pair{start}; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		if a.accepts(at.a) && b.accepts(at.b) {
			return keys[at], true
		}
		for i := range 256 {
			c := byte('1' + i) // Starting at 1 makes for readable examples.
			for _, nextA := range a.step(at.a, c) {
				for _, nextB := range b.step(at.b, c) {
					next := pair{nextA, nextB}
					if _, seen := keys[next]; !seen {
						keys[next], queue = keys[at]+string([]byte{c}), append(queue, next)
					}
				}
			}
		}
	}
	return "", false
}

// An automaton accepts just the keys that Split cuts into canonical parts.
type automaton struct {
	literals [][]byte
	integer  []bool
}

// A position is a place in one literal, or in the placeholder before it.
type position struct {
	literal int
	offset  int
	part    partState
	// early is how many bytes of the literal's start the input ends with. Split ends a part at the
	// first occurrence of the literal, so the whole literal must not occur within the part.
	early int
}

// A partState sums up what a placeholder has taken so far.
type partState int

const (
	partOver  partState = iota // the position is in the literal
	partEmpty                  // nothing yet
	partMinus                  // an integer's sign
	partZero                   // the integer 0, which no digit may follow
	partWhole                  // a value that may end or go on
)

func (s partState) mayEnd() bool { return s != partEmpty && s != partMinus }

func (s partState) take(c byte, integer bool) (partState, bool) {
	switch {
	case s == partOver || s == partZero:
		return s, false
	case !integer || '1' <= c && c <= '9':
		return partWhole, true
	case s == partEmpty && c == '-':
		return partMinus, true
	case s == partEmpty:
		return partZero, c == '0'
	default:
		return s, s == partWhole && c == '0'
	}
}

func (a automaton) isLast(at position) bool { return at.literal == len(a.literals)-1 }

func (a automaton) accepts(at position) bool {
	return a.isLast(at) && at.part.mayEnd() && at.offset == len(a.literals[at.literal])
}

// skipEnd moves from the end of a literal into the next placeholder.
func (a automaton) skipEnd(at position) position {
	if !a.isLast(at) && at.offset == len(a.literals[at.literal]) {
		return position{literal: at.literal + 1, part: partEmpty}
	}
	return at
}

// step returns the positions that c leads to: on in the part, on in the
// literal, both or neither.
func (a automaton) step(at position, c byte) []position {
	literal := a.literals[at.literal]
	early, tooEarly := 0, false
	if at.literal > 0 && !a.isLast(at) && at.part != partEmpty {
		early = matchedLength(literal, at.early, c)
		tooEarly = early == len(literal)
	}
	var next []position
	if part, ok := at.part.take(c, at.literal > 0 && a.integer[at.literal-1]); ok && !tooEarly {
		next = append(next, position{literal: at.literal, part: part, early: early})
	}
	if at.part.mayEnd() && at.offset < len(literal) && literal[at.offset] == c && (!tooEarly || at.offset+1 == len(literal)) {
		next = append(next, a.skipEnd(position{literal: at.literal, offset: at.offset + 1, early: early}))
	}
	return next
}

// matchedLength takes a text whose last n bytes are the start of literal. It returns how many
// bytes of the literal's start the text ends with once c is appended.
func matchedLength(literal []byte, n int, c byte) int {
	for k := n; k >= 0; k-- {
		if literal[k] == c && bytes.HasSuffix(literal[:n], literal[:k]) {
			return k + 1
		}
	}
	return 0
}
