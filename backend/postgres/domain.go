package postgres

import (
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"levee/backend/sqlsource"
	"levee/backend/sqlwrite"
	"levee/backend/value"
)

// A domain is the set of values that a column can hold. It implements sqlwrite.Domain. It knows what
// the server would round, cut or reinterpret in silence, and leaves the rest for the server to refuse.
type domain struct {
	columnType
	isNullable bool
}

func (*dialect) Domain(_ value.Type, c sqlsource.Column) sqlwrite.Domain {
	return domain{parseType(c.SQLType), c.Nullable}
}

func (d domain) Nullable() bool { return d.isNullable }

func (domain) IsDate(text string) bool { return isCalendarDate(text) }

func (d domain) IsLossless() bool {
	return d.base == "boolean" || d.base == "numeric" || families[d.base] != 0
}

func (d domain) Alters(text string) bool {
	return d.base == "character" && strings.HasSuffix(text, " ")
}

var integerBits = map[string]int{"smallint": 16, "integer": 32, "bigint": 64}

func (d domain) Fit(cell value.Cell) (value.Cell, error) {
	var err error
	switch {
	case cell.Kind != value.Bytes && !isText(cell.Data):
		err = errors.New("has a NUL character, which PostgreSQL cannot store")
	case integerBits[d.base] > 0:
		cell.Data, err = d.fitInteger(cell.Data)
	case d.base == "numeric" && d.hasSize:
		err = d.checkScale(cell.Data)
	case strings.HasPrefix(d.base, "character") && d.hasSize && utf8.RuneCountInString(cell.Data) > d.size:
		err = fmt.Errorf("is longer than %d characters", d.size)
	case d.base == "date" && !isCalendarDate(cell.Data):
		err = errors.New(`must be a date such as "2024-02-29"`)
	case strings.HasPrefix(d.base, "timestamp"):
		err = d.checkFraction(cell.At)
	}
	if cell.Kind == value.Instant {
		cell.Data = cell.At.UTC().Format(time.RFC3339Nano)
	}
	return cell, err
}

// fitInteger also takes a whole number that is spelt as 1.0 or 1e3.
func (d domain) fitInteger(text string) (string, error) {
	if n, ok := new(big.Rat).SetString(text); ok && n.IsInt() {
		text = n.Num().String()
	}
	if _, err := strconv.ParseInt(text, 10, integerBits[d.base]); err != nil {
		return "", errors.New("must be a whole number that fits " + d.base)
	}
	return text, nil
}

func (d domain) checkScale(text string) error {
	n, ok := new(big.Rat).SetString(text)
	unit, _ := new(big.Rat).SetString(fmt.Sprintf("1e%d", -d.scale))
	if !ok || !n.Quo(n, unit).IsInt() {
		return fmt.Errorf("would be rounded to %d decimals", d.scale)
	}
	return nil
}

func (d domain) checkFraction(at time.Time) error {
	digits := 6
	if d.hasSize {
		digits = d.size
	}
	if fraction := at.Format(".999999999"); len(fraction) > digits+len(".") {
		return fmt.Errorf("has more than %d digits after the second", digits)
	}
	return nil
}
