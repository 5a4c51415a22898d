package value

import (
	"encoding/json"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"levee/config"
)

var sqlTimeShape = regexp.MustCompile(`^\S{10} ([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?$`)

// parseTime is the inverse of appendTime. It returns an Instant for a Timestamp,
// unless text is no point in time.
func (f *Format) parseTime(field Column, d Domain, text string) (Cell, error) {
	at, expected, ok := f.readMoment(f.timeFormatOf(field), text)
	cell := Cell{Data: at.Format(time.DateTime + ".999999999"), At: at}
	switch {
	case !ok && !isOffCalendar(d, text):
		return Cell{}, errors.New("must be " + expected)
	case !ok:
		cell = Cell{Data: text}
	case field.Form.WallClock:
		wall, _ := time.Parse(time.DateTime, cell.Data)
		return Cell{Kind: Instant, At: inZone(wall, f.server)}, nil
	case field.Type == Timestamp:
		return Cell{Kind: Instant, At: at}, nil
	}
	if !field.IsDate {
		return cell, nil
	}
	date, _, _ := strings.Cut(cell.Data, " ")
	// Where summer time starts at midnight, that day begins at another time.
	wall, _ := time.Parse(time.DateOnly, date)
	if cell.Data != date+midnight && !cell.At.Equal(inZone(wall, f.zone)) {
		return Cell{}, errors.New("must be the start of a day")
	}
	return Cell{Data: date}, nil
}

// readMoment is the inverse of appendMoment. A wall-clock time keeps its reading, even if a change
// of offset skips it. expected describes the format.
func (f *Format) readMoment(format config.TimeFormat, text string) (at time.Time, expected string, ok bool) {
	const epochBits = 56 // a wider number could overflow a time.Time
	switch format {
	case config.TimeEpochMS:
		n, err := strconv.ParseInt(text, 10, epochBits)
		return time.UnixMilli(n).In(f.zone), "a whole number of milliseconds since 1970", err == nil
	case config.TimeEpochS:
		n, err := strconv.ParseInt(text, 10, epochBits)
		return time.Unix(n, 0).In(f.zone), "a whole number of seconds since 1970", err == nil
	case config.TimeSQL:
		wall, err := time.Parse(time.DateTime, text)
		return inZone(wall, f.zone), `a time such as "2024-02-29 10:00:00"`, err == nil && sqlTimeShape.MatchString(text)
	case config.TimeISOLocal:
		wall, err := time.Parse(isoLocal, text)
		return inZone(wall, f.zone), `a time such as "2024-02-29T10:00:00"`, err == nil
	case config.TimeArray:
		wall, ok := ParseTimeArray(text)
		return inZone(wall, f.zone), "a time such as [2024,2,29,10,0]", ok
	default:
		at, err := time.Parse(time.RFC3339, text)
		return at.In(f.zone), `a time such as "2024-02-29T10:00:00+08:00"`, err == nil
	}
}

// isOffCalendar reports whether text is a DateTime that the column takes, though no calendar has its date.
func isOffCalendar(d Domain, text string) bool {
	date, _, _ := strings.Cut(text, " ")
	_, err := time.Parse(time.DateOnly, date)
	return err != nil && sqlTimeShape.MatchString(text) && d.IsDate(date)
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
