package value

import (
	"bytes"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"levee/config"
)

const isoLocal = "2006-01-02T15:04:05"

// IsZeroTime reports whether v is the zero DateTime, whose date is 0000-00-00.
func IsZeroTime(v driver.Value) bool {
	text, _ := v.([]byte)
	return bytes.HasPrefix(text, []byte("0000-00-00"))
}

// appendTime appends a DateTime or a Timestamp, and reports whether it wrote JSON,
// which takes no quotes. A value that is no point in time keeps the database's spelling.
func (f *Format) appendTime(dst []byte, t Type, v driver.Value) (out []byte, isJSON bool) {
	var at time.Time
	var fraction string // with its point, and as many digits as the column has
	if t == Timestamp && !IsZeroTime(v) {
		text := string(AppendNumber(nil, v))
		whole, _, _ := strings.Cut(text, ".")
		fraction = text[len(whole):]
		seconds, _ := strconv.ParseInt(whole, 10, 64)
		part, _ := time.ParseDuration("0" + fraction + "s")
		at = time.Unix(seconds, int64(part)).In(f.zone)
	} else {
		text, _ := v.([]byte)
		wall, err := time.Parse(time.DateTime, string(text))
		if err != nil || f.settings.Time == config.TimeSQL {
			return append(dst, text...), false
		}
		at, fraction = inZone(wall, f.zone), string(text[len(time.DateTime):])
	}

	switch f.settings.Time {
	case config.TimeEpochMS:
		return strconv.AppendInt(dst, at.UnixMilli(), 10), true
	case config.TimeEpochS:
		return strconv.AppendInt(dst, at.Unix(), 10), true
	case config.TimeSQL:
		return append(at.AppendFormat(dst, time.DateTime), fraction...), false
	case config.TimeISOLocal:
		return append(at.AppendFormat(dst, isoLocal), fraction...), false
	case config.TimeArray:
		return appendTimeArray(dst, at, f.datesOnly), true
	case config.TimeISOUTC:
		return at.UTC().AppendFormat(dst, isoLocal+".000Z"), false
	default:
		if _, offset := at.Zone(); offset%60 != 0 {
			at = at.UTC() // RFC 3339 cannot spell the offset of a local mean time
		}
		dst = append(at.AppendFormat(dst, isoLocal), fraction...)
		return at.AppendFormat(dst, "Z07:00"), false
	}
}

// appendTimeArray ends with the last part that is not zero, but not before the minute.
func appendTimeArray(dst []byte, at time.Time, isDate bool) []byte {
	dst = at.AppendFormat(strconv.AppendInt(append(dst, '['), int64(at.Year()), 10), ",1,2")
	if isDate {
		return append(dst, ']')
	}
	dst = fmt.Appendf(dst, ",%d,%d", at.Hour(), at.Minute())
	switch {
	case at.Nanosecond() > 0:
		dst = fmt.Appendf(dst, ",%d,%d", at.Second(), at.Nanosecond())
	case at.Second() > 0:
		dst = fmt.Appendf(dst, ",%d", at.Second())
	}
	return append(dst, ']')
}

// ParseTimeArray reads a wall-clock time in the form array, as a time in UTC.
func ParseTimeArray(text string) (wall time.Time, ok bool) {
	var parts []int
	if json.Unmarshal([]byte(text), &parts) != nil || len(parts) < 3 || len(parts) > 7 {
		return wall, false
	}
	p := [7]int{}
	copy(p[:], parts)
	wall = time.Date(p[0], time.Month(p[1]), p[2], p[3], p[4], p[5], p[6], time.UTC)
	return wall, p == [7]int{wall.Year(), int(wall.Month()), wall.Day(), wall.Hour(), wall.Minute(), wall.Second(), wall.Nanosecond()}
}

// inZone returns the moment at which clocks in zone show wall. A time that a
// change of offset repeats or skips takes the offset before the change, where
// time.Date would promise neither.
func inZone(wall time.Time, zone *time.Location) time.Time {
	offsetAt := func(shift int) int {
		_, offset := time.Unix(wall.Unix()+int64(shift), 0).In(zone).Zone()
		return offset
	}
	const day = 24 * 60 * 60
	offset, after := offsetAt(-day), offsetAt(day)
	if offsetAt(-offset) != offset && offsetAt(-after) == after {
		offset = after
	}
	return wall.Add(-time.Duration(offset) * time.Second).In(time.FixedZone("", offset))
}
