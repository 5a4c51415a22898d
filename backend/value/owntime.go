package value

import (
	"cmp"
	"database/sql/driver"
	"errors"
	"strings"
	"time"

	"levee/config"
)

// This file has the fields with a time or a wall_clock of their own. Drivers hand a DATE
// and a TIMESTAMP to a program as they do a DATETIME, so such a field is first converted to a DateTime.

const midnight = " 00:00:00"

// HasUsualForm reports whether no setting under fields changes what a field says.
func (c Column) HasUsualForm() bool { return c.Form.As == "" && !c.hasOwnTime() }

func (c Column) hasOwnTime() bool { return c.Form.Time != "" || c.Form.WallClock }

// ownTime applies a field's own time and wall_clock. It returns a format, a field and a value that
// give the same result without those settings.
func (f *Format) ownTime(field Column, v driver.Value) (*Format, Column, driver.Value) {
	if !field.hasOwnTime() {
		return f, field, v
	}
	format := *f
	format.settings.Time, format.datesOnly = cmp.Or(field.Form.Time, f.settings.Time), field.IsDate
	switch {
	case v == nil:
	case field.IsDate:
		date, _ := v.([]byte)
		v = []byte(string(date) + midnight)
	case field.Form.WallClock:
		clocks := NewFormat(config.Value{Time: config.TimeSQL}, f.server)
		v, _ = clocks.appendTime(nil, Timestamp, v)
	}
	if field.IsDate || field.Form.WallClock {
		field.Type = DateTime
	}
	field.Form.Time, field.Form.WallClock = "", false
	return &format, field, v
}

// ownTimeDomain returns the domain of the field that ownTime returns.
func (f *Format) ownTimeDomain(field Column, d Domain) Domain {
	switch {
	case field.IsDate:
		return dateAsDateTime{d, f.zone}
	case field.Form.WallClock:
		return serverClocks{d, f.server}
	}
	return d
}

// dateAsDateTime is a domain of dates, as the DateTimes at which they begin.
type dateAsDateTime struct {
	Domain
	zone *time.Location
}

func (dateAsDateTime) Type() Type { return DateTime }

func (m dateAsDateTime) Fit(cell Cell) (Cell, error) {
	date, _, _ := strings.Cut(cell.Data, " ")
	// Where summer time starts at midnight, that day begins at another time.
	wall, _ := time.Parse(time.DateOnly, date)
	if cell.Data != date+midnight && !cell.At.Equal(inZone(wall, m.zone)) {
		return Cell{}, errors.New("must be the start of a day")
	}
	return m.Domain.Fit(Cell{Data: date})
}

// serverClocks is a domain of Timestamps, as wall-clock times in the server's zone.
type serverClocks struct {
	Domain
	server *time.Location
}

func (serverClocks) Type() Type { return DateTime }

func (s serverClocks) Fit(cell Cell) (Cell, error) {
	if wall, err := time.Parse(time.DateTime, cell.Data); err == nil {
		cell = Cell{Kind: Instant, At: inZone(wall, s.server)}
	}
	return s.Domain.Fit(cell)
}
