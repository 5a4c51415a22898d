package infer

import (
	"levee/backend/value"
	"levee/config"
)

// This file finds the row of each record.

// inferColumn reports whether most records are one column's own text, and pairs them by that.
func (s *inference) inferColumn() bool {
	best, most, records := -1, 0, 0
	for _, c := range s.values {
		records += len(c.records)
	}
	for column := range s.table.Columns {
		if n := s.pairBy(column); n > most || (n == most && best >= 0 && s.isKey(best)) {
			best, most = column, n
		}
	}
	if best < 0 || 2*most < records || s.Rule.Type == config.Hash || s.values[0].isArray || s.Rule.Value.Envelope.Data != "" {
		return false
	}
	s.pairBy(best)
	s.Rule.Value.Column, s.Rule.Many = s.table.Columns[best].Name, false
	if !s.isKey(best) {
		s.MatchedColumns = 1
	}
	if isTime(s.table.Columns[best]) {
		s.Rule.Value.Time = config.TimeSQL
	}
	return true
}

// pairBy gives each record a row that has its text in a column, and counts those that get one.
func (s *inference) pairBy(column int) (paired int) {
	for _, c := range s.values {
		rows := map[string][]int{}
		for i, texts := range c.texts {
			rows[texts[column]] = append(rows[texts[column]], i)
		}
		for i := range c.records {
			r := &c.records[i]
			r.row = -1
			if left := rows[r.text]; len(left) > 0 && r.text != "" {
				r.row, rows[r.text] = left[0], left[1:]
				paired++
			}
		}
	}
	return paired
}

// pairObjects gives each record the row with which it shares the rarest values.
func (s *inference) pairObjects() {
	const tooCommon = 20
	for _, c := range s.values {
		index := s.rowsByText(c)
		for i := range c.records {
			r := &c.records[i]
			r.row = -1
			weights := map[int]float64{}
			for _, field := range r.fields {
				rows := index[bareValue(field.Value)]
				if len(rows) > tooCommon {
					continue
				}
				for _, row := range rows {
					weights[row] += 1 / float64(len(rows))
					if weights[row] > weights[r.row] {
						r.row = row
					}
				}
			}
			if len(c.Rows) == 1 && len(c.records) == 1 {
				r.row = 0
			}
		}
	}
}

func (s *inference) rowsByText(c *parsedSample) map[string][]int {
	index := map[string][]int{}
	for row, texts := range c.texts {
		for column, text := range texts {
			if s.table.Columns[column].Type == value.Binary || s.isUUIDKey(column) {
				text = string(value.AppendUUID(nil, []byte(text)))
			}
			if rows := index[text]; text != "" && (rows == nil || rows[len(rows)-1] != row) {
				index[text] = append(rows, row)
			}
		}
	}
	return index
}

// A recordWithRow is a record and its row.
type recordWithRow struct {
	record

	values Row
	texts  []string
}

// pairs returns a few hundred pairs at most, an equal share from each sample.
func (s *inference) pairs() (pairs []recordWithRow) {
	const wanted = 300
	for _, c := range s.values {
		share := wanted/len(s.values) + 1
		for _, r := range c.records {
			if r.row >= 0 && share > 0 {
				pairs, share = append(pairs, recordWithRow{r, c.Rows[r.row], c.texts[r.row]}), share-1
			}
		}
	}
	return pairs
}
