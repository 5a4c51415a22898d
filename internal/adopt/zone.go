package adopt

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"levee/config"
)

// A timeOffset is the offset from UTC that would explain one cached time.
type timeOffset struct {
	format config.TimeFormat
	at     time.Time
	offset time.Duration
}

// readTime relates a cached field to its column, which was loaded as a clock reading in UTC.
func readTime(p pair) (r timeOffset, ok bool) {
	var text string
	_ = json.Unmarshal(p.loaded, &text) // what is no string is no time
	wall, err := time.Parse(time.DateTime, text)
	if err != nil {
		return r, false
	}
	if n, err := strconv.ParseInt(string(p.cached), 10, 64); err == nil {
		r = timeOffset{format: config.TimeEpochMS, at: time.UnixMilli(n)}
		if seconds := time.Unix(n, 0); wall.Sub(seconds).Abs() < wall.Sub(r.at).Abs() {
			r = timeOffset{format: config.TimeEpochS, at: seconds}
		}
		r.offset = wall.Sub(r.at).Truncate(time.Second)
		return r, true
	}
	if json.Unmarshal(p.cached, &text) != nil {
		return r, false
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil {
		_, east := at.Zone()
		return timeOffset{config.TimeRFC3339, at, time.Duration(east) * time.Second}, true
	}
	theirs, err := time.Parse(time.DateTime, text)
	return timeOffset{config.TimeSQL, wall, theirs.Sub(wall).Round(time.Second)}, err == nil
}

// timeFormats returns base with each form of time and zone that the pairs
// suggest. The server's zone comes first, so that it wins a tie.
func timeFormats(base config.Value, pairs []pair) []config.Value {
	forms := map[config.TimeFormat]bool{}
	votes := map[time.Duration]int{}
	for _, p := range pairs {
		if r, ok := readTime(p); ok {
			forms[r.format] = true
			// Any other offset is that of a value that is out of date.
			if r.offset%(15*time.Minute) == 0 && r.offset.Abs() <= 14*time.Hour {
				votes[r.offset]++
			}
		}
	}
	const maxOffsets = 3
	offsets := slices.SortedFunc(maps.Keys(votes), func(a, b time.Duration) int { return cmp.Or(votes[b]-votes[a], cmp.Compare(a, b)) })
	offsets = offsets[:min(len(offsets), maxOffsets)]
	zones := []*time.Location{nil}
	for _, offset := range offsets {
		east := int(offset.Seconds())
		zones = append(zones, time.FixedZone(time.Unix(0, 0).In(time.FixedZone("", east)).Format("-07:00"), east))
	}
	zones = append(zones, summerZones(offsets)...)

	formats := []config.Value{base}
	for _, base.Time = range slices.Sorted(maps.Keys(forms)) {
		for _, base.Zone = range zones {
			formats = append(formats, base)
		}
	}
	return formats
}

// summerZones returns well-known zones whose summer and winter offsets were both seen.
func summerZones(offsets []time.Duration) (zones []*time.Location) {
	for _, name := range []string{
		"Europe/London", "Europe/Berlin", "Europe/Helsinki", "America/Halifax", "America/New_York", "America/Chicago",
		"America/Denver", "America/Los_Angeles", "America/Anchorage", "Australia/Adelaide", "Australia/Sydney", "Pacific/Auckland",
	} {
		zone, err := time.LoadLocation(name)
		seen := func(month time.Month) bool {
			_, east := time.Date(time.Now().Year(), month, 1, 0, 0, 0, 0, zone).Zone()
			return slices.Contains(offsets, time.Duration(east)*time.Second)
		}
		if err == nil && seen(time.January) && seen(time.July) {
			zones = append(zones, zone)
		}
	}
	return zones
}
