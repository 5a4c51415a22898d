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
	s.setColumn(best)
	return true
}

// setColumn makes a column the rule's value.column.
func (s *inference) setColumn(column int) {
	s.Rule.Value.Column, s.Rule.Many = s.table.Columns[column].Name, false
	if !s.isKey(column) {
		s.MatchedColumns = 1
	}
	if isTime(s.table.Columns[column]) {
		s.Rule.Value.Time = config.TimeSQL
	}
}

// pairBy gives each record a row that has its text in a column, and counts those that get one.
func (s *inference) pairBy(column int) (paired int) {
	for _, c := range s.values {
		rows := map[string][]*tableRow{}
		for _, row := range c.rows {
			rows[row.texts[column]] = append(rows[row.texts[column]], row)
		}
		for i := range c.records {
			r := &c.records[i]
			r.row = nil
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
	for _, c := range s.values {
		index := s.rowsByText(c)
		for i, r := range c.records {
			c.records[i].row = likeliestRow(r, index)
		}
		if len(c.rows) == 1 && len(c.records) == 1 {
			c.records[0].row = c.rows[0]
		}
	}
}

func likeliestRow(r record, rowsByText map[string][]*tableRow) (best *tableRow) {
	const tooCommon = 20
	weights := map[*tableRow]float64{}
	for _, field := range r.fields {
		rows := rowsByText[bareValue(field.Value)]
		if len(rows) > tooCommon {
			continue
		}
		for _, row := range rows {
			weights[row] += 1 / float64(len(rows))
			if weights[row] > weights[best] {
				best = row
			}
		}
	}
	return best
}

func (s *inference) rowsByText(c *parsedSample) map[string][]*tableRow {
	index := map[string][]*tableRow{}
	for _, row := range c.rows {
		for column, text := range row.texts {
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

// pairs returns the records that have a row: a few hundred at most, an equal share from each sample.
func (s *inference) pairs() (pairs []record) {
	const wanted = 300
	for _, c := range s.values {
		paired := filter(c.records, func(r record) bool { return r.row != nil })
		pairs = append(pairs, paired[:min(len(paired), wanted/len(s.values)+1)]...)
	}
	return pairs
}

// cachedRows returns the rows that have a record, in the order of those.
func cachedRows(samples ...*parsedSample) (rows []*tableRow) {
	for _, c := range samples {
		for _, r := range c.records {
			if r.row != nil {
				rows = append(rows, r.row)
			}
		}
	}
	return rows
}
