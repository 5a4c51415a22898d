package infer

import (
	"slices"
	"strconv"

	"levee/backend"
	"levee/backend/value"
	"levee/config"
)

// inferScore finds the columns that give the members of sorted sets their scores.
func (s *inference) inferScore() error {
	if s.Rule.Type != config.ZSet {
		return nil
	}
	t := fitter{table: &s.table, pairs: s.pairs(), isPlain: true}
	if s.inferGeo(t.pairs) {
		return nil
	}
	scores := newField("score", t.pairs, func(p record) []byte { return []byte(p.score) })
	membersZone := s.Rule.Value.Zone
	best := s.inBestZone(t, []field{scores}, func(t fitter, _ []field) []fit { return []fit{t.fitScore(scores)} })[0]
	if membersZone != nil {
		s.Rule.Value.Zone = membersZone
	}
	// Scores are often counted up in Redis, and so ahead of their rows.
	if 2*best.same <= best.pairs {
		return ErrNoScore
	}
	s.Rule.Value.Score = s.table.Columns[best.column].Name
	if best.form.Time == config.TimeEpochS && s.Rule.Value.Column != "" {
		s.Rule.Value.Time = config.TimeEpochS
	}
	return nil
}

func (t fitter) fitScore(scores field) fit {
	best := noFit
	for column, c := range t.table.Columns {
		if !isNumber(c) && (!isTime(c) || c.IsDate) {
			continue
		}
		if next, _ := t.try(scores, column, config.Field{Time: t.timeForm(scores, column)}); next.same > best.same {
			best = next
		}
	}
	return best
}

func isNumber(c value.Column) bool { return c.Type == value.Number || c.Type == value.Bits }

// inferGeo reports whether two columns give most scores, as a longitude and a latitude.
func (s *inference) inferGeo(pairs []record) bool {
	const enough = 10
	pairs = pairs[:min(len(pairs), enough)]
	for lon, x := range s.table.Columns {
		for lat, y := range s.table.Columns {
			if x.HasFraction && y.HasFraction && lon != lat && 2*s.countGeoMatches(pairs, lon, lat) > len(pairs) {
				s.Rule.Type, s.Rule.Value.Lon, s.Rule.Value.Lat = config.Geo, x.Name, y.Name
				return true
			}
		}
	}
	return false
}

func (s *inference) countGeoMatches(pairs []record, lon, lat int) int {
	x, y := s.table.Columns[lon], s.table.Columns[lat]
	format := value.NewFormat(config.Value{Column: x.Name, Lon: x.Name, Lat: y.Name}, s.table.Zone)
	layout, _ := format.NewLayout([]value.Column{x, y}, value.Shape{Type: config.Geo}) // any two numbers will do
	return count(pairs, func(p record) bool {
		var b value.Builder
		layout.Add(&b, Row{p.row.values[lon], p.row.values[lat]})
		items := slices.Collect(backend.Items(b.Value))
		return items != nil && parseFloat(string(items[0])) == parseFloat(p.score)
	})
}

func parseFloat(text string) float64 {
	n, _ := strconv.ParseFloat(text, 64)
	return n
}
