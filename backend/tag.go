package backend

import (
	"context"
	"time"
)

// A TagStore lists one rule's keys under tags. A tag stands for a row whose change reaches keys that the
// row does not spell out.
//
// Redis may evict any part of a TagStore, so a tag without keys proves nothing unless its part is still
// sealed. A part that is lost stays unsealed until the next call of Seal.
type TagStore interface {
	// Add lists each key under its tag. It must return before the key's value is stored. If Redis refuses
	// an entry, Add unseals its part instead, and does not fail.
	Add(ctx context.Context, keys []TaggedKey) ([]TagState, error)

	// NoteChanged records that the tags' rows have changed, which counts as recent for the given time. It returns
	// the tags' keys. isComplete is false if there are more than limit, or if some may have been lost.
	NoteChanged(ctx context.Context, tags []string, recent time.Duration, limit int) (entries []TagEntry, isComplete bool, err error)

	// Remove removes each entry, unless its key has been added again since.
	Remove(ctx context.Context, entries []TagEntry) error

	// Seal promises that every key is listed, or will be deleted or listed by a sweep that begins now.
	Seal(ctx context.Context) error

	// BeginAdoption seals a store of which no part is sealed, for values that were stored before it existed.
	// Until EndAdoption, the store remembers every tag that changes.
	BeginAdoption(ctx context.Context) error
	// ResumeAdoption is BeginAdoption for a store that is in use already. It seals nothing.
	ResumeAdoption(ctx context.Context) error
	// IsAdopting also renews the store, which expires a day after its last use.
	IsAdopting(ctx context.Context) (bool, error)
	EndAdoption(ctx context.Context) error

	// ScanOrphans visits, a page at a time, the entries that are older than age and whose keys do not exist.
	// What an adoption has remembered counts among them.
	ScanOrphans(ctx context.Context, age time.Duration, visit func(orphans []TagEntry) error) error
}

// TagsPerPage is the most entries that one step of ScanOrphans looks at.
const TagsPerPage = 1000

// A TaggedKey is a key and one of its tags.
type TaggedKey struct{ Tag, Key string }

// A TagState says what is known of a tag's changes.
type TagState struct {
	// Recent is how much longer the last change counts as recent, or 0.
	Recent time.Duration
	// ChangedInAdoption is set if the tag has changed since BeginAdoption, and the adoption has not ended.
	ChangedInAdoption bool
}

// A TagEntry is a key as one call of Add has listed it. Only its TagStore knows what ID is made of.
type TagEntry struct{ Key, ID string }
