package backend

import (
	"context"
	"errors"
)

// MaxWrite is the most upserts that one call of Writer.Write takes.
const MaxWrite = 1024

// A Writer is the Source of a rule that writes to its table.
type Writer interface {
	// Check reports, without asking the database, why u could not be written:
	// its value does not decode, names a column outside the rule or another ID,
	// or does not fit a column. The error is a *ValueError.
	Check(u Upsert) error

	// Write has the effect of applying the upserts in order, in one transaction.
	// They may repeat an ID. Once it holds the lock of every row that it changes
	// it calls beforeCommit, and rolls back if that fails.
	//
	// rejected has, per upsert, nil or the *ValueError that the database would
	// always give it. ErrLocked means that none was committed. After any other
	// error, either all or none of them may have been.
	Write(ctx context.Context, budget Budget, upserts []Upsert, mode WriteMode, beforeCommit func() error) (rejected []error, err error)
}

// A WriteMode says what a Write does about a rejected upsert or a locked row.
type WriteMode struct {
	// Whole rolls everything back if any upsert is rejected. Otherwise the rest are committed.
	Whole bool
	// Waits makes the Write wait for a lock, until about its deadline.
	Waits bool
}

// ErrLocked means that a write has run into another transaction's lock, and changed nothing.
var ErrLocked = errors.New("a row is locked by another transaction")

// An Upsert is a value that a client has SET, envelope included.
type Upsert struct {
	ID    ID
	Value []byte
}

// A ValueError says why a value cannot be a row. Its text is shown to the
// client, so it may name the rule's columns but no other row's data.
type ValueError struct {
	Problem string
}

func (e *ValueError) Error() string { return e.Problem }
