package infer

import (
	"slices"
	"strconv"

	"levee/backend/value"
	"levee/config"
)

// findEnvelope looks for a field that is more like a row than the object around it.
func (s *inference) findEnvelope(samples []Sample) {
	votes, best := map[config.Envelope]int{}, &s.Rule.Value.Envelope
	for _, sample := range samples {
		e := s.envelopeOf(membersOf(sample.Value))
		votes[e]++
		if votes[e] > votes[*best] {
			*best = e
		}
	}
	if best.Data == "" {
		return
	}
	for _, sample := range samples {
		for _, m := range membersOf(sample.Value) {
			if m.Name != best.Data && m.Name != best.Expires && !slices.Contains(s.UnmatchedFields, m.Name) {
				s.UnmatchedFields = append(s.UnmatchedFields, m.Name)
			}
		}
	}
}

func (s *inference) envelopeOf(outer []value.Member) (e config.Envelope) {
	const epochMS2001 = 1e12
	for _, m := range outer {
		if s.columnsIn(firstFields(config.String, m.Value)) > s.columnsIn(outer) {
			e.Data = m.Name
		} else if n, _ := strconv.ParseInt(string(m.Value), 10, 64); n > epochMS2001 {
			e.Expires = m.Name
		}
	}
	if e.Data == "" {
		return config.Envelope{}
	}
	return e
}

// columnsIn counts the fields that are named after columns.
func (s *inference) columnsIn(fields []value.Member) int {
	return count(fields, func(field value.Member) bool { return s.table.columnNamedLike(field.Name) >= 0 })
}
