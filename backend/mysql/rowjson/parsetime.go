package rowjson

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"levee/config"
)

var (
	dateShape     = regexp.MustCompile(`^\d{4}-(0\d|1[0-2])-([0-2]\d|3[01])$`)
	durationShape = regexp.MustCompile(`^-?(\d\d|[1-7]\d\d|8[0-2]\d|83[0-8]):[0-5]\d:[0-5]\d(\.\d+)?$`)
	sqlTimeShape  = regexp.MustCompile(`^(\S{10}) ([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?$`)
)

// isDate accepts zero and partly zero dates too.
func (d *Domain) isDate(text string) bool {
	_, err := time.Parse(time.DateOnly, text)
	return dateShape.MatchString(text) && (err == nil || d.InvalidDates || strings.Contains(text, "-00"))
}

func (d *Domain) checkDuration(text string) error {
	if !durationShape.MatchString(text) {
		return errors.New(`must be a time from "-838:59:59" to "838:59:59"`)
	}
	return d.checkFraction(text)
}

// checkFraction takes a time that ends with its seconds.
func (d *Domain) checkFraction(text string) error {
	if _, fraction, _ := strings.Cut(text, "."); len(strings.TrimRight(fraction, "0")) > d.size {
		return d.misfit("has too many fractional digits")
	}
	return nil
}

// parseTime is the inverse of appendTime.
func (f *Format) parseTime(d *Domain, text string) (Cell, error) {
	var at time.Time
	if parts := sqlTimeShape.FindStringSubmatch(text); parts != nil && d.isDate(parts[1]) {
		wall, err := time.Parse(time.DateTime, text)
		switch isInstant := err == nil; {
		case isInstant && f.value.Time != config.TimeSQL:
			return Cell{}, f.wrongTimeForm()
		case d.Type == DateTime, strings.Trim(text, "0-:. ") == "":
			return Cell{Data: text}, d.checkFraction(text)
		case !isInstant:
			return Cell{}, d.misfit("is out of range")
		}
		at = inZone(wall, f.zone)
	} else {
		var ok bool
		at, ok = f.parseInstant(text)
		if !ok {
			return Cell{}, f.wrongTimeForm()
		}
	}

	const layout = "2006-01-02 15:04:05.999999999"
	if d.Type == DateTime {
		at = at.In(f.zone)
		if at.Year() < 0 || at.Year() > 9999 {
			return Cell{}, d.misfit("is out of range")
		}
		return Cell{Data: at.Format(layout)}, d.checkFraction(at.Format(layout))
	}
	if at.Unix() < 1 || at.Unix() > d.LastSecond {
		return Cell{}, d.misfit("is out of range")
	}
	seconds := fmt.Sprintf("%d.%06d", at.Unix(), at.Nanosecond()/1000)
	return Cell{Kind: Instant, Data: seconds, At: at}, d.checkFraction(at.Format(layout))
}

func (f *Format) parseInstant(text string) (at time.Time, ok bool) {
	n, err := strconv.ParseInt(text, 10, 56) // a wider number could overflow a time.Time
	switch f.value.Time {
	case config.TimeEpochMS:
		at = time.UnixMilli(n)
	case config.TimeEpochS:
		at = time.Unix(n, 0)
	case config.TimeSQL:
		return at, false
	default:
		at, err = time.Parse(time.RFC3339, text)
	}
	return at, err == nil
}

func (f *Format) timeIsNumber() bool {
	return f.value.Time == config.TimeEpochMS || f.value.Time == config.TimeEpochS
}

func (f *Format) wrongTimeForm() error {
	switch f.value.Time {
	case config.TimeEpochMS:
		return errors.New("must be a whole number of milliseconds since 1970")
	case config.TimeEpochS:
		return errors.New("must be a whole number of seconds since 1970")
	case config.TimeSQL:
		return errors.New(`must be a time such as "2024-02-29 10:00:00"`)
	default:
		return errors.New(`must be a time such as "2024-02-29T10:00:00+08:00"`)
	}
}
