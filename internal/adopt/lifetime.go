package adopt

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/config"
)

const day = 24 * time.Hour

// isMarker reports whether value is one that applications cache for "no such row".
func isMarker(value []byte) bool {
	return slices.Contains([]string{"", `""`, "*", "-", "null", "nil", "none", "{}", "[]"}, strings.ToLower(string(value)))
}

// inferAbsence takes the commonest marker among the values that have no row. An
// unfamiliar one must be short and repeated, since it may be a deleted row.
func (d *draft) inferAbsence(samples []sample) {
	const maxMarker = 32
	seen, best := map[string]int{}, 0
	for _, s := range samples {
		value := string(s.value)
		seen[value]++
		if n := seen[value]; n > best && (isMarker(s.value) || n > 1 && len(value) <= maxMarker) {
			best, d.rule.Absent.Reply = n, &value
		}
	}
	var longest time.Duration
	for _, s := range samples {
		if best > 0 && string(s.value) == *d.rule.Absent.Reply {
			longest = max(longest, s.ttl)
		}
	}
	if longest > 0 {
		d.rule.Absent.TTL = roundUp(longest)
	}
}

// inferTTL goes by the youngest value, whose time left is nearest to its whole TTL.
func (d *draft) inferTTL(samples []sample) {
	var physical, logical time.Duration
	expires := d.rule.Value.Envelope.Expires
	for _, s := range samples {
		physical = max(physical, s.ttl)
		var envelope object
		if expires != "" && json.Unmarshal(s.value, &envelope) == nil {
			if ms, err := strconv.ParseInt(string(envelope[expires]), 10, 64); err == nil {
				logical = max(logical, time.Until(time.UnixMilli(ms)))
			}
		}
	}
	if expires != "" && physical == 0 {
		d.rule.Stale = config.Forever
	}
	switch {
	case logical > 0:
		d.rule.TTL, d.ttlNote = roundUp(logical), "the longest time left in an envelope, rounded up"
	case physical > 0:
		d.rule.TTL, d.ttlNote = roundUp(physical), "the longest time left on a cached key, rounded up"
	default:
		d.ttlNote = "the default, since the cached keys never expire"
	}
}

// roundUp returns the next duration that a person would have chosen.
func roundUp(d time.Duration) time.Duration {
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
