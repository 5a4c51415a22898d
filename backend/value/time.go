package value

import (
	"bytes"
	"cmp"
	"database/sql/driver"
	"fmt"
	"strconv"
	"strings"
	"time"

	"levee/config"
)

const isoLocal, midnight = "2006-01-02T15:04:05", " 00:00:00"

// IsZeroTime reports whether v is the zero DateTime, whose date is 0000-00-00.
func IsZeroTime(v driver.Value) bool {
	text, _ := v.([]byte)
	return bytes.HasPrefix(text, []byte("0000-00-00"))
}

// isTime includes a date that has a time format of its own.
func (c Column) isTime() bool { return c.Type == DateTime || c.Type == Timestamp || c.Form.Time != "" }

func (f *Format) timeFormatOf(field Column) config.TimeFormat {
	return cmp.Or(field.Form.Time, f.settings.Time)
}

// appendTime appends a field that isTime, and reports whether it wrote JSON, which takes no quotes.
// A value that is no point in time keeps the database's spelling.
//
// Drivers hand a DATE and a TIMESTAMP to a program as they do a DATETIME. So a date, and
// a Timestamp under wall_clock, are first converted to a DateTime.
func (f *Format) appendTime(dst []byte, field Column, v driver.Value) (out []byte, isJSON bool) {
	text, _ := v.([]byte)
	if field.IsDate {
		text = []byte(string(text) + midnight)
	}
	if field.Type == Timestamp && !isWord(v) {
		number := string(AppendNumber(nil, v))
		whole, _, _ := strings.Cut(number, ".")
		fraction := number[len(whole):]
		seconds, _ := strconv.ParseInt(whole, 10, 64)
		part, _ := time.ParseDuration("0" + fraction + "s")
		at := time.Unix(seconds, int64(part))
		if !field.Form.WallClock {
			return f.appendMoment(dst, field, at.In(f.zone), fraction)
		}
		text = []byte(at.In(f.server).Format(time.DateTime) + fraction)
	}
	wall, err := time.Parse(time.DateTime, string(text))
	if err != nil || f.timeFormatOf(field) == config.TimeSQL {
		return append(dst, text...), false
	}
	return f.appendMoment(dst, field, inZone(wall, f.zone), string(text[len(time.DateTime):]))
}

// appendMoment takes the fraction of a second with its point, and with as many digits as the column has.
func (f *Format) appendMoment(dst []byte, field Column, at time.Time, fraction string) (out []byte, isJSON bool) {
	switch f.timeFormatOf(field) {
	case config.TimeEpochMS:
		return strconv.AppendInt(dst, at.UnixMilli(), 10), true
	case config.TimeEpochS:
		return strconv.AppendInt(dst, at.Unix(), 10), true
	case config.TimeSQL:
		return append(at.AppendFormat(dst, time.DateTime), fraction...), false
	case config.TimeISOLocal:
		return append(at.AppendFormat(dst, isoLocal), fraction...), false
	case config.TimeArray:
		return appendTimeArray(dst, at, field.IsDate), true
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
