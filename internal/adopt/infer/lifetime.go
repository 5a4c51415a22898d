package infer

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/config"
)

const day = 24 * time.Hour

// IsMarker reports whether a value is one that applications cache for "no such row".
func IsMarker(cachedValue []byte) bool {
	const maxLength = 128
	if len(cachedValue) > maxLength {
		return false
	}
	_, inner := cutClass(cachedValue)
	return slices.Contains([]string{"", `""`, "*", "-", "null", "nil", "none", "{}", "[]"}, strings.ToLower(string(inner))) ||
		bytes.Contains(cachedValue, []byte("org.springframework.cache.support.NullValue"))
}

// inferAbsence takes the commonest marker among the values that have no row. A value that
// IsMarker does not know must be short and repeated, since it may be the copy of a deleted row.
func (s *inference) inferAbsence(samples []Sample) {
	const maxLength = 64
	if !s.Rule.Type.IsString() {
		return
	}
	seen, longest, best := map[string]int{}, map[string]time.Duration{}, 0
	for _, sample := range samples {
		text := string(sample.Value)
		seen[text]++
		longest[text] = max(longest[text], sample.TTL)
		if n := seen[text]; n > best && (IsMarker(sample.Value) || (n > 1 && len(text) <= maxLength)) {
			best, s.Rule.Absent.Reply = n, &text
		}
	}
	if reply := s.Rule.Absent.Reply; reply != nil && longest[*reply] > 0 {
		s.Rule.Absent.TTL = RoundUp(longest[*reply])
	}
}

// inferTTL goes by the youngest value, whose time left is nearest to its whole TTL.
func (s *inference) inferTTL() {
	var physical, logical time.Duration
	expires := s.Rule.Value.Envelope.Expires
	for _, c := range s.values {
		physical = max(physical, c.TTL)
		if ms, err := strconv.ParseInt(string(fieldOf(membersOf(c.Value), expires)), 10, 64); err == nil && expires != "" {
			logical = max(logical, time.Until(time.UnixMilli(ms)))
		}
	}
	if expires != "" && physical == 0 {
		s.Rule.Stale = config.Forever
	}
	switch {
	case logical > 0:
		s.Rule.TTL, s.TTLBasis = RoundUp(logical), "the longest time left in a cached envelope, rounded up"
	case physical > 0:
		s.Rule.TTL, s.TTLBasis = RoundUp(physical), "the longest time left on a cached key, rounded up"
	case len(s.values) > 0:
		s.TTLBasis, s.MayBeCounter = "the default; the cached keys never expire", s.holdsAmount()
	}
}

// RoundUp returns the next duration that a person would have chosen.
func RoundUp(d time.Duration) time.Duration {
	for _, unit := range []time.Duration{time.Second, time.Minute} {
		for _, n := range []int{1, 2, 3, 5, 10, 15, 20, 30} {
			if round := time.Duration(n) * unit; d <= round {
				return round
			}
		}
	}
	if d <= day {
		return (d + time.Hour - 1).Truncate(time.Hour)
	}
	return (min(d, 3650*day) + day - 1).Truncate(day)
}
