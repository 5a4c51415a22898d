package config

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // Zone names must work in an image that has no zone files.

	"github.com/dustin/go-humanize"
)

// expanded returns the setting's text with its variables filled in. It reports
// false if the setting is left out, null or wrong.
func (s setting) expanded(escape escaper) (string, bool) {
	if s.is(listNode) || s.is(mappingNode) {
		s.failf("must be a single value; quote it if it starts with { or [")
	}
	if !s.is(scalarNode) {
		return "", false
	}
	text, err := expand(s.text, escape)
	if err != nil {
		s.failf("%v", err)
	}
	return text, err == nil
}

func (s setting) string() string {
	text, _ := s.expanded(verbatim)
	return text
}

func (s setting) required(fix string) string {
	text := s.string()
	if text == "" {
		s.failf("missing; %s", fix)
	}
	return text
}

// read gives the setting's value as parse understands it, or fallback. The
// errors of parse are shown to the user, and must not repeat the text.
func read[T any](s setting, fallback T, parse func(string) (T, error)) T {
	text, ok := s.expanded(verbatim)
	if !ok {
		return fallback
	}
	value, err := parse(strings.TrimSpace(text))
	if err != nil {
		s.failf("%v", err)
		return fallback
	}
	return value
}

// oneOf reads a choice. The first is the default, and is empty for a setting that has none.
func oneOf[T ~string](s setting, choices ...T) T {
	return read(s, choices[0], func(text string) (T, error) {
		if choice := T(strings.ToLower(text)); slices.Contains(choices, choice) {
			return choice, nil
		}
		var names []string
		for _, choice := range choices {
			names = append(names, string(choice))
		}
		return "", fmt.Errorf("must be one of %s", strings.TrimPrefix(strings.Join(names, ", "), ", "))
	})
}

func (s setting) bool(fallback bool) bool {
	return read(s, fallback, func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, errors.New("must be true or false")
	})
}

func (s setting) int(fallback, least int) int {
	return read(s, fallback, func(text string) (int, error) {
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 32)
		if err != nil || int(n) < least {
			return 0, fmt.Errorf("must be a whole number, at least %d and at most %d", least, math.MaxInt32)
		}
		return int(n), nil
	})
}

// parseBound gives the canonical form of an integer of any size.
func parseBound(text string) (string, error) {
	n, ok := bigInteger(text)
	if !ok {
		return "", errors.New("must be a whole number in decimal digits")
	}
	return n.String(), nil
}

func bigInteger(text string) (*big.Int, bool) {
	return new(big.Int).SetString(strings.ReplaceAll(text, "_", ""), 10)
}

const (
	day = 24 * time.Hour
	// maxDays leaves a time.Duration room for the largest jitter.
	maxDays = 36500
)

// duration reads a span of at least a millisecond, the unit of Redis's TTLs.
func (s setting) duration(fallback time.Duration) time.Duration {
	d := s.durationOrZero(fallback)
	if d == 0 {
		s.failf("must be at least 1ms")
	}
	return d
}

func (s setting) durationOrZero(fallback time.Duration) time.Duration {
	return read(s, fallback, func(text string) (time.Duration, error) {
		d, err := parseDuration(text)
		switch {
		case err != nil:
			return 0, errors.New("must be a duration with a unit (ms, s, m, h or d), such as 90s or 1h30m")
		case d != 0 && d < time.Millisecond:
			return 0, errors.New("must be at least 1ms")
		case d > maxDays*day:
			return 0, fmt.Errorf("must be at most %dd", maxDays)
		}
		return d, nil
	})
}

// parseDuration is time.ParseDuration with a leading number of days.
func parseDuration(text string) (time.Duration, error) {
	count, rest, hasDays := strings.Cut(text, "d")
	if days, err := strconv.ParseFloat(count, 64); hasDays && err == nil && strings.Trim(count, "0123456789.") == "" {
		// Clamping keeps the sum from overflowing, and still past the limit.
		text = fmt.Sprintf("%.9fh%s", 24*min(days, maxDays+1), rest)
	}
	return time.ParseDuration(text)
}

// parseShare reads 10% or 0.1. A bare 1 or more is refused, since it may well
// mean a percentage.
func parseShare(text string) (float64, bool) {
	number, percent := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		share /= 100
	}
	return share, err == nil && share >= 0 && (share < 1 || percent && share == 1)
}

func parseJitter(text string) (float64, error) {
	share, ok := parseShare(text)
	if !ok {
		return 0, errors.New("must be from 0% to 100%, such as 10%")
	}
	return share, nil
}

func parseErrorRate(text string) (float64, error) {
	rate, ok := parseShare(text)
	if !ok || rate == 0 || rate > 0.5 {
		return 0, errors.New("must be above 0 and at most 0.5, such as 0.001")
	}
	return rate, nil
}

// parseZone gives nil, the server's zone, for no text.
func parseZone(text string) (*time.Location, error) {
	if text == "" {
		return nil, nil
	}
	if t, err := time.Parse("-07:00", text); err == nil {
		_, offset := t.Zone()
		return time.FixedZone(text, offset), nil
	}
	// "Local" would let two instances cache different values for one row.
	zone, err := time.LoadLocation(text)
	if err != nil || text == "Local" {
		return nil, errors.New("must be a zone name such as Asia/Shanghai or UTC, or an offset such as +08:00")
	}
	return zone, nil
}

// parseAnchored compiles a regular expression that must match a whole text.
func parseAnchored(text string) (*regexp.Regexp, error) {
	if text == "" {
		return nil, nil
	}
	// Alone first, or "a)|(b" would slip out of the anchors.
	if _, err := regexp.Compile(text); err != nil {
		return nil, fmt.Errorf("%w; use RE2 syntax, such as '[A-Z]{6}'", err)
	}
	return regexp.Compile(`^(?:` + text + `)$`)
}

// parseSize reads a number of bytes, such as 64MiB or 500kB.
func parseSize(text string) (int, error) {
	size, err := humanize.ParseBytes(strings.ReplaceAll(text, "_", ""))
	// ParseBytes would read 1,5MiB as 15MiB, and round 0.5 down to 0, which is off.
	isZero := !strings.ContainsAny(text, "123456789")
	if err == nil && !strings.Contains(text, ",") && (isZero || size >= humanize.KiByte && size <= humanize.TiByte) {
		return int(size), nil
	}
	return 0, errors.New("must be 0, or a size from 1KiB to 1024GiB, such as 64MiB")
}
