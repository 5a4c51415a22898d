package infer

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"levee/backend/value"
	"levee/config"
)

var timeForms = []config.TimeFormat{
	config.TimeRFC3339, config.TimeSQL, config.TimeISOLocal, config.TimeISOUTC, config.TimeEpochMS, config.TimeEpochS, config.TimeArray,
}

func isTime(c value.Column) bool {
	return c.Type == value.DateTime || c.Type == value.Timestamp || c.IsDate
}

// readTime returns the form of a cached time and what it says. A form without a zone is
// taken to be in UTC. near tells seconds from milliseconds.
func readTime(text string, near time.Time) (config.TimeFormat, time.Time) {
	if n, err := strconv.ParseFloat(text, 64); err == nil {
		seconds, milliseconds := time.Unix(int64(n), 0), time.UnixMilli(int64(n))
		if near.Sub(seconds).Abs() < near.Sub(milliseconds).Abs() {
			return config.TimeEpochS, seconds
		}
		return config.TimeEpochMS, milliseconds
	}
	if at, ok := value.ParseTimeArray(text); ok {
		return config.TimeArray, at
	}
	for _, form := range []struct {
		name   config.TimeFormat
		layout string
	}{
		{config.TimeISOUTC, "2006-01-02T15:04:05.000Z"}, {config.TimeISOUTC, "2006-01-02T15:04:05.000+00:00"}, {config.TimeRFC3339, time.RFC3339},
		{config.TimeISOLocal, "2006-01-02T15:04:05"}, {config.TimeISOLocal, "2006-01-02T15:04"}, {config.TimeSQL, time.DateTime},
	} {
		if at, err := time.Parse(form.layout, text); err == nil {
			return form.name, at
		}
	}
	return "", time.Time{}
}

// A timePair is a cached time, and the wall-clock time in its row, read as if it were in UTC.
type timePair struct {
	form         config.TimeFormat
	cached, wall time.Time
}

func (t fitter) timePairs(f field, column int) (pairs []timePair) {
	if !isTime(t.table.Columns[column]) {
		return nil
	}
	for i, text := range f.bareValues {
		stored := t.pairs[i].row.texts[column]
		if !strings.Contains(stored, " ") {
			stored += " 00:00:00"
		}
		wall, err := time.Parse(time.DateTime, stored)
		if form, at := readTime(text, wall); form != "" && err == nil {
			pairs = append(pairs, timePair{form, at, wall})
		}
	}
	return pairs
}

// timeForm returns "" unless both the field and the column are times.
func (t fitter) timeForm(f field, column int) (form config.TimeFormat) {
	for _, p := range t.timePairs(f, column) {
		// Only some of a program's RFC 3339 times happen to look like iso_utc.
		if form == "" || p.form == config.TimeRFC3339 {
			form = p.form
		}
	}
	return form
}

// offset returns the offset from UTC that would explain the cached time, assuming that it is up to date.
func (p timePair) offset(server *time.Location) time.Duration {
	switch p.form {
	case config.TimeRFC3339:
		return offsetOf(p.cached)
	case config.TimeEpochMS, config.TimeEpochS, config.TimeISOUTC:
		return p.wall.Sub(p.cached).Truncate(time.Second)
	default:
		return p.cached.Sub(p.wall).Round(time.Second) + offsetOf(p.wall.In(server))
	}
}

func offsetOf(at time.Time) time.Duration {
	_, east := at.Zone()
	return time.Duration(east) * time.Second
}

// inBestZone fits the fields in each zone that their times suggest, and gives the rule the
// best zone. The server's zone wins a tie.
func (s *inference) inBestZone(t fitter, fields []field, fitAll func(fitter, []field) []fit) (best []fit) {
	most := -1
	for _, t.zone = range t.zones(fields) {
		fits, same := fitAll(t, fields), 0
		for _, f := range fits {
			same += f.same
		}
		if same > most {
			best, most, s.Rule.Value.Zone = fits, same, t.zone
		}
	}
	for i, f := range best {
		isMoment := f.form.Time == config.TimeEpochMS || f.form.Time == config.TimeEpochS || f.form.Time == config.TimeISOUTC
		if zone := s.Rule.Value.Zone; zone != nil && isMoment && s.Shift == 0 {
			at := t.timePairs(fields[i], f.column)[0].cached
			s.Shift = offsetOf(at.In(s.table.Zone)) - offsetOf(at.In(zone))
		}
	}
	return best
}

func (t fitter) zones(fields []field) []*time.Location {
	votes := map[time.Duration]int{}
	for _, f := range fields {
		for column := range t.table.Columns {
			for _, p := range t.timePairs(f, column) {
				// Any other offset is that of another column, or of a value that is out of date.
				if offset := p.offset(t.table.Zone); offset%(15*time.Minute) == 0 && offset.Abs() <= 14*time.Hour {
					votes[offset]++
				}
			}
		}
	}
	const maxOffsets = 4
	offsets := slices.SortedFunc(maps.Keys(votes), func(a, b time.Duration) int { return cmp.Or(votes[b]-votes[a], cmp.Compare(a, b)) })
	offsets = offsets[:min(len(offsets), maxOffsets)]
	zones := []*time.Location{nil}
	for _, offset := range offsets {
		east := int(offset.Seconds())
		zones = append(zones, time.FixedZone(time.Unix(0, 0).In(time.FixedZone("", east)).Format("-07:00"), east))
	}
	return append(zones, summerZones(offsets)...)
}

// summerZones returns well-known zones whose summer and winter offsets were both seen.
func summerZones(offsets []time.Duration) (zones []*time.Location) {
	for _, name := range []string{
		"Europe/London", "Europe/Berlin", "Europe/Helsinki", "America/Halifax", "America/New_York", "America/Chicago",
		"America/Denver", "America/Los_Angeles", "America/Anchorage", "Australia/Adelaide", "Australia/Sydney", "Pacific/Auckland",
	} {
		zone, err := time.LoadLocation(name)
		seen := func(month time.Month) bool {
			return slices.Contains(offsets, offsetOf(time.Date(time.Now().Year(), month, 1, 0, 0, 0, 0, zone)))
		}
		if err == nil && seen(time.January) && seen(time.July) {
			zones = append(zones, zone)
		}
	}
	return zones
}
