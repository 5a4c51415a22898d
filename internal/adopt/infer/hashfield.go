package infer

import (
	"slices"

	"levee/backend"
	"levee/config"
)

// This file recognises hashes that have a field for each row.

// inferHashField reports whether one column gives most of the hashes' field names. If so,
// each field becomes a record, paired with its row.
func (s *inference) inferHashField() bool {
	if s.Rule.Type != config.Hash || !s.table.Many {
		return false
	}
	perRow := make([]*parsedSample, len(s.values))
	possible := 0
	for i, c := range s.values {
		perRow[i] = &parsedSample{Sample: c.Sample, rows: c.rows}
		for pair := range slices.Chunk(slices.Collect(backend.Items(c.Value)), 2) {
			r := newRecord(pair[1])
			r.hashField = string(pair[0])
			perRow[i].records = append(perRow[i].records, r)
		}
		possible += min(len(perRow[i].records), len(c.rows))
	}
	// Columns of small numbers often have the same values, so the fields' contents decide among those.
	best, mostShared := -1, -1
	for column := range s.table.Columns {
		paired, shared := pairByHashField(perRow, column)
		if 2*paired > possible && shared > mostShared {
			best, mostShared = column, shared
		}
	}
	if best < 0 {
		return false
	}
	pairByHashField(perRow, best)
	s.values, s.Rule.Value.Field = perRow, s.table.Columns[best].Name
	return true
}

// pairByHashField gives each record the first row that has its field's name in a column. It counts
// the records that get one, and the values that they share with their rows.
func pairByHashField(samples []*parsedSample, column int) (paired, shared int) {
	for _, c := range samples {
		rows := map[string]*tableRow{}
		for _, row := range slices.Backward(c.rows) {
			if row.values[column] != nil {
				rows[row.texts[column]] = row
			}
		}
		for i := range c.records {
			r := &c.records[i]
			r.row = rows[r.hashField]
			if r.row != nil {
				paired++
				shared += r.sharedWithRow()
			}
		}
	}
	return paired, shared
}

func (r *record) sharedWithRow() (shared int) {
	if slices.Contains(r.row.texts, r.text) {
		return 1
	}
	for _, field := range r.fields {
		if slices.Contains(r.row.texts, bareValue(field.Value)) {
			shared++
		}
	}
	return shared
}

// inferHashColumn reports whether most fields hold one column's own text.
func (s *inference) inferHashColumn() bool {
	pairs := s.pairs()
	best, most := -1, 0
	for column := range s.table.Columns {
		if n := count(pairs, func(p record) bool { return p.text == p.row.texts[column] }); n > most {
			best, most = column, n
		}
	}
	if 2*most <= len(pairs) {
		return false
	}
	s.setColumn(best)
	return true
}
