// Package preflight tests that the servers are ones on which Levee can keep its
// promises. levee check prints what it finds, and a Gate holds start-up and
// reloads to the same tests. It changes nothing on either server.
package preflight

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Level says how much a Finding matters.
type Level int

// The levels.
const (
	Pass Level = iota
	// A Warning costs a feature or some speed, or is something that Levee cannot tell.
	Warning
	// A Failure would give wrong results, or none.
	Failure
)

// A Finding is the result of one test.
type Finding struct {
	Level     Level
	Text, Fix string
}

// A Report is the findings of some tests.
type Report []Finding

// Failed reports whether any finding is a Failure.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r, func(f Finding) bool { return f.Level == Failure })
}

func (r *Report) add(level Level, text, fix string) { *r = append(*r, Finding{level, text, fix}) }

func (r *Report) pass(format string, args ...any) { r.add(Pass, fmt.Sprintf(format, args...), "") }

// olderThan reports whether a version such as 10.11.6-MariaDB precedes the given one.
func olderThan(version string, other ...int) bool {
	release, _, _ := strings.Cut(version, "-")
	var numbers []int
	for part := range strings.SplitSeq(release, ".") {
		n, _ := strconv.Atoi(part)
		numbers = append(numbers, n)
	}
	return slices.Compare(numbers, other) < 0
}
