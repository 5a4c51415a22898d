// Package infer works out a rule from values that an application has cached and the rows
// that they stand for. It goes field by field, so one odd field spoils no other. It talks to
// no server, and what it finds is a guess until a real load has confirmed it.
package infer

import (
	"database/sql/driver"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"levee/backend/catalog"
	"levee/backend/value"
	"levee/config"
)

// A Table describes the rows of samples.
type Table struct {
	catalog.RowLayout
	// Withheld names the columns that were not read, because they look secret.
	Withheld []string
	// Many and Quote are as in catalog.Table.
	Many  bool
	Quote func(column string) string
}

// A Row has a value for each of a table's columns.
type Row = []driver.Value

// A Sample is a cached value, and the rows that have its key.
type Sample struct {
	Value []byte
	// TTL is the time left, and negative for a key that does not expire.
	TTL  time.Duration
	Rows []Row
}

// A Finding is an inferred rule, with the evidence and the open questions that levee init prints as comments.
type Finding struct {
	Rule config.Rule
	// UnmatchedFields are the cached fields that no column gives. Withheld are the columns that were
	// not read, although a field has their name.
	UnmatchedFields, Withheld []string
	// MatchedColumns counts the columns, other than the key's, whose values are cached.
	MatchedColumns int
	// Guessed are the rule's columns that were NULL in every sample.
	Guessed []string
	// OtherOrders fit the cached values as well as the rule's order_by.
	OtherOrders []string
	// Filters are columns by which the application may pick the rows that it caches.
	Filters []string
	// Shift is how much later the cached moments are than the server's zone makes them.
	Shift      time.Duration
	SoftDelete SoftDelete
	// TTLBasis says where the rule's TTL is from. It is empty if there were no values.
	TTLBasis string
	// MayBeCounter is set for strings that hold a number other than an ID, and never expire.
	MayBeCounter bool
}

// ErrNoScore says that the values are sorted sets whose scores are in no column.
var ErrNoScore = errors.New("no column gives the scores of the sorted sets")

// Rule completes base, which has its key and its type.
func Rule(base config.Rule, t Table, samples []Sample) (Finding, error) {
	s := &inference{Finding: Finding{Rule: base}, table: t}
	s.Rule.Columns, s.Rule.Many = nil, t.Many && base.Type.IsString()
	isAbsent := func(sample Sample) bool {
		return len(sample.Rows) == 0 || (base.Type.IsString() && IsMarker(sample.Value))
	}
	s.inferAbsence(filter(samples, isAbsent))
	s.read(slices.DeleteFunc(slices.Clone(samples), isAbsent))
	if s.inferHashField() {
		if !s.inferHashColumn() {
			s.inferFields()
		}
	} else if !s.inferColumn() {
		s.pairObjects()
		s.inferFields()
	}
	err := s.inferScore()
	s.inferSoftDelete()
	s.inferOrder()
	s.inferTTL()
	return s.Finding, err
}

// An inference is the state of one call of Rule.
type inference struct {
	Finding

	table  Table
	values []*parsedSample
}

func (t *Table) column(name string) int {
	return slices.IndexFunc(t.Columns, func(c value.Column) bool { return strings.EqualFold(c.Name, name) })
}

func (t *Table) columnNamedLike(field string) int {
	if exact := t.column(field); exact >= 0 {
		return exact
	}
	return slices.IndexFunc(t.Columns, func(c value.Column) bool { return Fold(c.Name) == Fold(field) })
}

func (s *inference) isKey(column int) bool {
	return slices.ContainsFunc(s.Rule.Key.Names(), func(name string) bool { return s.table.column(name) == column })
}

// isUUIDKey reports whether the rule spells a column as a UUID, unless it is told otherwise.
func (s *inference) isUUIDKey(column int) bool {
	return slices.ContainsFunc(s.Rule.Key.Names(), func(name string) bool { return s.table.column(name) == column && s.Rule.IDs[name].Format != "" })
}

var namesID = regexp.MustCompile(`(^|_)(?i:id)$|[a-z]I[dD]$`)

func (s *inference) holdsAmount() bool {
	name := s.Rule.Value.Column
	return name != "" && s.Rule.Type.IsString() && isNumber(s.table.Columns[s.table.column(name)]) &&
		!namesID.MatchString(name) && !slices.Contains(s.table.Order, name)
}

// LooksSecret reports whether a name suggests something that should not be cached.
func LooksSecret(name string) bool {
	name = Fold(name)
	return slices.ContainsFunc([]string{"password", "passwd", "passphrase", "pwd", "secret", "token", "salt", "apikey", "privatekey", "credential"},
		func(word string) bool { return strings.Contains(name, word) })
}

// Fold gives a column and its field the same name, however either is spelt.
func Fold(name string) string { return strings.ToLower(separators.Replace(name)) }

var separators = strings.NewReplacer("_", "", "-", "")

func filter[T any](list []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool { return !keep(item) })
}

func count[T any](list []T, is func(T) bool) int { return len(filter(list, is)) }
