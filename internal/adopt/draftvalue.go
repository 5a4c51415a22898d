package adopt

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"levee/config"
	"levee/internal/adopt/infer"
)

// valueLines returns a draft's value section.
func (d *draft) valueLines() []string {
	if d.compared == nil {
		return nil
	}
	v := d.Rule.Value
	lines := slices.Concat(setting("field", v.Field), setting("column", v.Column), setting("score", v.Score), setting("lon", v.Lon), setting("lat", v.Lat),
		setting("type_hint", v.TypeHint), section("constants", constantLines(v.Constants)))
	if v.Column == "" {
		lines = append(lines, setting("names", v.Names)...)
	}
	if v.Column == "" && !d.Rule.HasFieldPerColumn() {
		lines = append(lines, setting("nulls", v.Nulls)...)
	}
	if v.Time != config.TimeRFC3339 {
		lines = append(lines, setting("time", v.Time)...)
	}
	return section("value", lines, d.zoneLines(), section("fields", d.fieldLines()),
		section("envelope", setting("data", v.Envelope.Data), setting("expires", v.Envelope.Expires)))
}

func constantLines(constants []config.Constant) (lines []string) {
	for _, c := range constants {
		spelt := c.JSON // any other JSON is YAML too
		var text string
		if strings.HasPrefix(spelt, `"`) && json.Unmarshal([]byte(spelt), &text) == nil {
			spelt = strconv.Quote(plain(text))
		}
		if !infer.NamesType(c.Name) {
			spelt += "  # the same in every sample; make sure that it never varies"
		}
		lines = append(lines, mapKey(c.Name)+": "+spelt)
	}
	return lines
}

func (d *draft) zoneLines() []string {
	zone := d.Rule.Value.Zone
	if zone == nil {
		return nil
	}
	why := "The cached times are in another zone than the server's."
	if d.Shift != 0 {
		direction := "later"
		if d.Shift < 0 {
			direction = "earlier"
		}
		why = "The cached times are " + spellDuration(d.Shift.Abs()) + " " + direction + " than the server's zone makes them. " +
			"The application's driver or process reads them in this zone, so Levee does too."
	}
	if !strings.Contains(zone.String(), "/") {
		why += " If the zone has summer time, write its name."
	}
	return append(comment("%s", why), setting("zone", zone.String())...)
}

func (d *draft) fieldLines() (lines []string) {
	for _, column := range d.Rule.Columns {
		f := d.Rule.Value.Fields[strings.ToLower(column)]
		settings := slices.Concat(setting("name", f.Name), setting("as", f.As), setting("time", f.Time), setting("type_hint", f.TypeHint))
		if f.WallClock {
			settings = append(settings, "wall_clock: true")
		}
		if settings != nil {
			lines = append(lines, mapKey(column)+": {"+strings.Join(settings, ", ")+"}")
		}
	}
	return lines
}
