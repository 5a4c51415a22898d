package database

import (
	"errors"
	"strings"
	"testing"
	"time"

	"levee/backend"
)

func upsert(id int, name string) backend.Upsert {
	return backend.Upsert{ID: idsOf(id)[0], Value: []byte(name)}
}

func noStep() error { return nil }

func (f *fixture) writer() backend.Writer { return f.source.(backend.Writer) }

// write reports which upserts were rejected.
func (f *fixture) write(mode backend.WriteMode, upserts ...backend.Upsert) (isRejected []bool) {
	f.Helper()
	rejected, err := f.writer().Write(f.Context(), unlimited, upserts, mode, noStep)
	f.must(err)
	for _, cause := range rejected {
		_, isValueError := errors.AsType[*backend.ValueError](cause)
		if cause != nil && !isValueError {
			f.Errorf("a rejection is no ValueError: %v", cause)
		}
		isRejected = append(isRejected, cause != nil)
	}
	return isRejected
}

func TestWriteUpdatesAndInsertsInOrder(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		rejected := f.write(backend.WriteMode{}, upsert(1, "first"), upsert(3, "first"), upsert(1, "last"), upsert(3, "last"))
		want(f, rejected, false, false, false, false)
		want(f, f.load(1, 2, 3), "last", "two", "last")
	})
}

func TestCheckRefusesAValueThatDoesNotFit(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		f.must(f.writer().Check(upsert(1, strings.Repeat("x", maxName))))
		err := f.writer().Check(upsert(1, strings.Repeat("x", maxName+1)))
		if _, ok := errors.AsType[*backend.ValueError](err); !ok {
			f.Errorf("got %v, want a ValueError", err)
		}
	})
}

func TestRejectionCostsTheOtherRowsOnlyIfTheWriteIsWhole(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		upserts := []backend.Upsert{upsert(1, "new"), upsert(2, forbiddenName), upsert(3, "new")}
		want(f, f.write(backend.WriteMode{Whole: true}, upserts...), false, true, false)
		want(f, f.load(1, 2, 3), "one", "two", "absent")
		want(f, f.write(backend.WriteMode{}, upserts...), false, true, false)
		want(f, f.load(1, 2, 3), "new", "two", "new")
	})
}

// Levee deletes the keys in that step. A load that follows the delete must not cache the old row.
func TestRowsAreUncacheableBeforeCommitAndRolledBackIfThatStepFails(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		errStep := errors.New("the step has failed")
		upserts := []backend.Upsert{upsert(1, "new"), upsert(3, "new")}
		_, err := f.writer().Write(f.Context(), unlimited, upserts, backend.WriteMode{}, func() error {
			want(f, f.load(1, 3), "uncacheable one", "uncacheable absent")
			return errStep
		})
		if !errors.Is(err, errStep) {
			f.Errorf("got %v, want the step's error", err)
		}
		want(f, f.load(1, 3), "one", "absent")
	})
}

func TestWriteOfALockedRowFailsWhole(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		f.Begin().Lock("item", 2)
		upserts := []backend.Upsert{upsert(1, "new"), upsert(2, "new")}
		if _, err := f.writer().Write(f.Context(), unlimited, upserts, backend.WriteMode{}, noStep); !errors.Is(err, backend.ErrLocked) {
			f.Errorf("got %v, want ErrLocked", err)
		}
		want(f, f.load(1, 2), "one", "two")
	})
}

func TestWriteWaitsForALockIfAsked(t *testing.T) {
	onEachKind(t, func(f *fixture) {
		tx := f.Begin()
		tx.Put("item", new("earlier"), 1)
		done := make(chan error, 1)
		go func() {
			_, err := f.writer().Write(f.Context(), unlimited, []backend.Upsert{upsert(1, "later")}, backend.WriteMode{Waits: true}, noStep)
			done <- err
		}()
		select {
		case err := <-done:
			f.Fatalf("the write has ended with %v while the row was locked", err)
		case <-time.After(50 * time.Millisecond):
		}
		tx.Commit()
		f.must(<-done)
		want(f, f.load(1), "later")
	})
}
