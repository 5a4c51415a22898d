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
		if a.endsLiteral(at.a) && b.endsLiteral(at.b) {
			return keys[at], true
		}
		for i := range 256 {
			c := string([]byte{byte('1' + i)}) // Starting at 1 makes for readable examples.
			next := pair{a.step(at.a, c), b.step(at.b, c)}
			if _, seen := keys[next]; !seen && next.a.part != partWrong && next.b.part != partWrong {
				keys[next], queue = keys[at]+c, append(queue, next)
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
	part    partState
	// pending is the input's end, as far as it may be the literal's start. The part has not taken it.
	pending string
}

// A partState sums up what a placeholder has taken so far.
type partState int

const (
	partClosed partState = iota // takes no more: the integer 0, or no placeholder at all
	partEmpty                   // nothing yet
	partMinus                   // an integer's sign
	partWhole                   // a value that may end or go on
	partWrong                   // no key starts so
)

func (s partState) take(c byte, integer bool) partState {
	switch {
	case s == partClosed || s == partWrong:
		return partWrong
	case !integer || '1' <= c && c <= '9' || s == partWhole && c == '0':
		return partWhole
	case s == partEmpty && c == '-':
		return partMinus
	case s == partEmpty && c == '0':
		return partClosed
	}
	return partWrong
}

func (a automaton) step(at position, c string) position {
	at.pending += c
	for at.part == partEmpty || !bytes.HasPrefix(a.literals[at.literal], []byte(at.pending)) {
		at.part = at.part.take(at.pending[0], at.literal > 0 && a.integer[at.literal-1])
		at.pending = at.pending[1:]
	}
	return a.skipEnd(at)
}

func (a automaton) endsLiteral(at position) bool {
	return (at.part == partClosed || at.part == partWhole) && at.pending == string(a.literals[at.literal])
}

// skipEnd moves on to the next placeholder at the first occurrence of a literal, as Split does.
func (a automaton) skipEnd(at position) position {
	if a.endsLiteral(at) && at.literal < len(a.literals)-1 {
		return position{literal: at.literal + 1, part: partEmpty}
	}
	return at
}
