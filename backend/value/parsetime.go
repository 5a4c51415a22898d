package value

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"time"

	"levee/config"
)

var sqlTimeShape = regexp.MustCompile(`^(\S{10}) ([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?$`)

// parseTime is the inverse of appendTime. It returns an Instant for a Timestamp,
// unless text is no point in time.
func (f *Format) parseTime(d Domain, text string) (Cell, error) {
	if wall, err := time.Parse(isoLocal, text); err == nil && f.settings.Time == config.TimeISOLocal {
		return f.cellOfWallClock(d.Type(), wall), nil
	}
	if wall, ok := ParseTimeArray(text); ok && f.settings.Time == config.TimeArray {
		return f.cellOfWallClock(d.Type(), wall), nil
	}
	parts := sqlTimeShape.FindStringSubmatch(text)
	if parts == nil || !d.IsDate(parts[1]) {
		at, ok := f.parseInstant(text)
		if !ok {
			return Cell{}, f.wrongTimeForm()
		}
		return f.cellAt(d.Type(), at), nil
	}
	wall, err := time.Parse(time.DateTime, text)
	switch isInstant := err == nil; {
	case isInstant && f.settings.Time != config.TimeSQL:
		return Cell{}, f.wrongTimeForm()
	case isInstant && d.Type() == Timestamp:
		return f.cellAt(Timestamp, inZone(wall, f.zone)), nil
	}
	return Cell{Data: text}, nil
}

// cellOfWallClock keeps a DateTime as it is, even if a change of offset skips that time.
func (f *Format) cellOfWallClock(t Type, wall time.Time) Cell {
	if t == Timestamp {
		return f.cellAt(t, inZone(wall, f.zone))
	}
	return Cell{Data: wall.Format(sqlTime)}
}

const sqlTime = "2006-01-02 15:04:05.999999999"

func (f *Format) cellAt(t Type, at time.Time) Cell {
	if t == Timestamp {
		return Cell{Kind: Instant, At: at}
	}
	at = at.In(f.zone)
	return Cell{Data: at.Format(sqlTime), At: at}
}

func (f *Format) parseInstant(text string) (at time.Time, ok bool) {
	n, err := strconv.ParseInt(text, 10, 56) // a wider number could overflow a time.Time
	switch f.settings.Time {
	case config.TimeEpochMS:
		at = time.UnixMilli(n)
	case config.TimeEpochS:
		at = time.Unix(n, 0)
	case config.TimeSQL, config.TimeISOLocal, config.TimeArray:
		return at, false
	default:
		at, err = time.Parse(time.RFC3339, text)
	}
	return at, err == nil
}

func (f *Format) timeIsQuoted() bool {
	return !slices.Contains([]config.TimeFormat{config.TimeEpochMS, config.TimeEpochS, config.TimeArray}, f.settings.Time)
}

func (f *Format) wrongTimeForm() error {
	switch f.settings.Time {
	case config.TimeEpochMS:
		return errors.New("must be a whole number of milliseconds since 1970")
	case config.TimeEpochS:
		return errors.New("must be a whole number of seconds since 1970")
	case config.TimeSQL:
		return errors.New(`must be a time such as "2024-02-29 10:00:00"`)
	case config.TimeArray:
		return errors.New("must be a time such as [2024,2,29,10,0]")
	case config.TimeISOLocal:
		return errors.New(`must be a time such as "2024-02-29T10:00:00"`)
	default:
		return errors.New(`must be a time such as "2024-02-29T10:00:00+08:00"`)
	}
}
