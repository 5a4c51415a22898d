package opaque

import (
	"database/sql/driver"
	"slices"
	"strings"
)

// A Join is a sample, and the rows of another table that belong to one of its rows.
type Join struct {
	Sample
	Related [][]driver.Value
}

// ShowsRelated reports whether most values hold text that only their related rows can have given them. It counts
// only the joins that have such text. Unlike Follow it accepts text that many values share, as a category's name is.
func ShowsRelated(joins []Join) bool {
	tried, found := 0, 0
	for _, j := range joins {
		texts := j.foreignTexts()
		if len(texts) > 0 {
			tried++
		}
		if slices.ContainsFunc(texts, func(text string) bool { return holds(j.Value, text) }) {
			found++
		}
	}
	return 2*found > tried
}

// foreignTexts returns the texts of the related rows that neither the key nor the sample's own rows have.
func (j Join) foreignTexts() (texts []string) {
	var own strings.Builder
	for _, v := range slices.Concat(j.Rows...) {
		own.WriteString(CellText(v) + "\x00")
	}
	for _, v := range slices.Concat(j.Related...) {
		if text := textOf(v); text != "" && !containsFold(j.Key, text) && !strings.Contains(own.String(), text) {
			texts = append(texts, text)
		}
	}
	return texts
}
