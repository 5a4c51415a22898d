package config

import (
	"cmp"
	"math"
	"regexp"
	"time"
)

// A Rule ties the keys of one pattern to the rows of one table.
type Rule struct {
	Name string
	// Database names an entry of databases, or is empty for the main database.
	Database    string
	Type        Type
	Key         Pattern
	DB          int
	Mode        Mode
	Consistency Consistency
	Fill        Fill
	// Under FillClient, FillWait is the longest that a reader waits for another's SET. MaxLag is how far the
	// application's own reads may lag behind a commit.
	FillWait, MaxLag time.Duration
	// IDs holds the optional checks, by placeholder.
	IDs map[string]IDCheck

	Table string
	// Columns is ["*"] for all of them, and empty when Query is set.
	Columns []string
	Query   string
	// AlsoReads says which keys depend on a row of another table.
	AlsoReads []Dependency
	// Where and OrderBy are SQL. Limit and MaxRows are 0 for none.
	Where, OrderBy string
	Limit, MaxRows int
	// Page is the placeholder that picks a page of Limit rows, or empty.
	Page  string
	Many  bool
	Value Value

	TTL time.Duration
	// Jitter is the largest share of TTL, from 0 to 1, that a fill adds to it.
	Jitter float64
	// Stale is how long past TTL a value is still served, or Forever.
	Stale time.Duration
	// RefreshAhead is how close to the end of TTL a read starts a refresh.
	RefreshAhead time.Duration
	// Warm is a SELECT of the IDs to keep cached, or empty.
	Warm    string
	Local   Local
	Absent  Absent
	OnError OnError
	Write   Write
	// MaxBacklog bounds the writes that wait for the database under WriteBehind.
	MaxBacklog int
	Index      Index
}

// Consistency says what a read may return after a COMMIT.
type Consistency string

// The values of consistency.
const (
	Eventual Consistency = "eventual"
	Strong   Consistency = "strong"
)

// Fill says who computes a missing value.
type Fill string

// The values of fill.
const (
	FillLevee  Fill = "levee"
	FillClient Fill = "client"
)

// FilledByClient reports whether the application computes the values, and Levee never reads them.
func (r *Rule) FilledByClient() bool { return r.Fill == FillClient }

// Type is what Redis holds under a rule's keys.
type Type string

// The values of type.
const (
	String Type = "string"
	Hash   Type = "hash"
	List   Type = "list"
	Set    Type = "set"
	ZSet   Type = "zset"
	Geo    Type = "geo"
)

// InRedis returns the name that Redis's TYPE gives.
func (t Type) InRedis() string {
	if t == Geo {
		return string(ZSet)
	}
	return string(cmp.Or(t, String))
}

// IsString is true of the zero Type too.
func (t Type) IsString() bool { return t == String || t == "" }

// IsCollection reports whether a value has an element for each row.
func (t Type) IsCollection() bool { return !t.IsString() && t != Hash }

// HasFieldPerColumn reports whether a value is a hash that holds one row.
func (r *Rule) HasFieldPerColumn() bool { return r.Type == Hash && r.Value.Field == "" }

// HasElementPerRow reports whether a value is a collection, or a hash with a field for each row.
func (r *Rule) HasElementPerRow() bool { return r.Type.IsCollection() || r.Value.Field != "" }

// HasManyRows reports whether a key may stand for several rows.
func (r *Rule) HasManyRows() bool { return r.Many || r.HasElementPerRow() }

// TakesOverWrites reports whether Levee handles a client's SET of a string itself, instead of relaying it.
func (r *Rule) TakesOverWrites() bool {
	return r.Type.IsString() && (r.Write.ReachesTable() || r.Consistency == Strong || (r.SharesSpellings() && r.Mode == ModeServe))
}

// DropsWrites reports whether a client's write only deletes the key, and is stored nowhere.
func (r *Rule) DropsWrites() bool {
	return r.Mode == ModeServe && (!r.Type.IsString() || (r.TakesOverWrites() && !r.Write.ReachesTable()))
}

// A Dependency is a table whose changes invalidate a rule's keys.
type Dependency struct {
	Table string
	// Key has the table's column for each placeholder. Keys is instead a SELECT of the IDs
	// that a changed row reaches. Without either, any change may reach every key.
	Key  []string
	Keys string
}

// Forever is the Stale of values that never expire.
const Forever = time.Duration(math.MaxInt64)

// Local configures a rule's in-process cache.
type Local struct {
	// MaxBytes is zero if there is none.
	MaxBytes int
}

// An IDCheck names the values of a placeholder that can have a row.
type IDCheck struct {
	// Min and Max are canonical decimal integers, or empty for no bound.
	Min, Max string
	// Pattern is anchored at both ends, or nil.
	Pattern *regexp.Regexp
	// Format is empty if a key spells the ID as the table does.
	Format IDFormat
	// Collated is set if the column's collation decides what matches.
	Collated bool
	// Free is set if the placeholder has no column. Only Pattern applies to it.
	Free bool `json:",omitempty"`
}

// An IDFormat is how keys spell an ID that the table stores in another form.
type IDFormat string

// The values of format. Both are dashed text in lower case. The table has a UUID in 16 bytes, or
// as text in either case. It has a SwappedUUID as UUID_TO_BIN(id, 1) gives it.
const (
	UUID        IDFormat = "uuid"
	SwappedUUID IDFormat = "uuid_swapped"
)

// Absent says how a missing row is answered, and how long that is cached.
type Absent struct {
	// Reply is nil for a null reply.
	Reply *string
	// TTL is zero when absence is not cached.
	TTL time.Duration
}

// Index configures a rule's Bloom index of valid IDs.
type Index struct {
	Enabled   bool
	ErrorRate float64
	Rebuild   time.Duration
	// Filter is the key of the BF.* filter in which new IDs are announced.
	Filter string
	// Confirm is false if the application announces every new ID, so that a rejection needs no SQL.
	Confirm bool
}

// OnError is what a client gets when a load fails.
type OnError string

// The values of on_error.
const (
	OnErrorError OnError = "error"
	OnErrorMiss  OnError = "miss"
)

// Write is what a SET of one of a rule's keys does to the row.
type Write string

// The values of write.
const (
	WriteAside   Write = "aside"
	WriteThrough Write = "through"
	WriteBehind  Write = "behind"
)

// ReachesTable reports whether a SET changes the row.
func (w Write) ReachesTable() bool { return w == WriteThrough || w == WriteBehind }

// Mode says whether a rule answers misses, only compares its answers, or is switched off.
type Mode string

// The values of mode.
const (
	ModeServe  Mode = "serve"
	ModeShadow Mode = "shadow"
	ModeBypass Mode = "bypass"
)
