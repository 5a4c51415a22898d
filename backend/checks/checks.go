// Package checks holds the results of testing a server, each with its remedy.
package checks

import (
	"errors"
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

// Add appends a finding.
func (r *Report) Add(level Level, text, fix string) { *r = append(*r, Finding{level, text, fix}) }

// Pass appends a finding that needs no fix.
func (r *Report) Pass(format string, args ...any) { r.Add(Pass, fmt.Sprintf(format, args...), "") }

// Err returns the first Failure with its fix, or nil.
func (r Report) Err() error {
	for _, f := range r {
		if f.Level == Failure {
			return errors.New(f.Text + "; " + f.Fix)
		}
	}
	return nil
}

// OlderThan reports whether a version such as 10.11.6-MariaDB precedes the given one.
func OlderThan(version string, other ...int) bool {
	release, _, _ := strings.Cut(version, "-")
	var numbers []int
	for part := range strings.SplitSeq(release, ".") {
		n, _ := strconv.Atoi(part)
		numbers = append(numbers, n)
	}
	return slices.Compare(numbers, other) < 0
}
