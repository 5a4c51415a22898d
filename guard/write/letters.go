package write

import (
	"context"
	"errors"

	"levee/backend"
	"levee/guard/budget"
	"levee/guard/failure"
)

// DeadLetters returns up to n of the writes that the database rejected: from the given
// ID on, after it if "(" comes first, or from "-".
func (b *Backlog) DeadLetters(ctx context.Context, from string, n int) ([]backend.BacklogEntry, error) {
	return b.entries.Dead(ctx, from, n)
}

// Discard deletes a dead letter.
func (b *Backlog) Discard(ctx context.Context, letter backend.BacklogEntry) error {
	defer b.hasWork.Send()
	return b.entries.Discard(ctx, letter.ID)
}

// Retry queues up to limit dead letters again. It leaves those that a later write of their
// key has superseded.
//
// A write that arrives meanwhile is noticed when the retry is queued, or else when the retry
// reaches the database, which rejects it again.
func (b *Backlog) Retry(ctx context.Context, letters []backend.BacklogEntry, limit int) (queued, superseded int, err error) {
	if len(letters) == 0 {
		return 0, 0, nil
	}
	options, err := b.appendOptions()
	if err != nil {
		return 0, 0, err
	}
	retryable, err := b.retryable(ctx, letters)
	if err != nil {
		return 0, 0, err
	}
	for i, letter := range letters {
		if queued >= limit {
			break
		}
		if !retryable[i] {
			superseded++
			continue
		}
		err := b.entries.Retry(ctx, options, letter)
		b.Local.Invalidate(letter.Key)
		b.hasWork.Send()
		switch {
		case err == nil:
			queued++
		case errors.Is(err, backend.ErrSuperseded):
			superseded++
		default:
			return queued, superseded, err
		}
	}
	return queued, superseded, nil
}

// retryable reports which letters have no later write. Writes move from Redis to the
// database, so it asks in that order:
//
//	retry:   asks the database, which has no later write yet
//	drainer: commits a later write, takes it off the backlog
//	retry:   asks Redis, which has none any more
func (b *Backlog) retryable(ctx context.Context, letters []backend.BacklogEntry) (retryable []bool, err error) {
	if !b.Table.IsBound() {
		return nil, failure.ErrDatabase
	}
	ctx, cancel := context.WithTimeout(ctx, b.Timeout)
	defer cancel()
	keys := make([]string, len(letters))
	for i, letter := range letters {
		keys[i] = letter.Key
	}
	pending, err := b.entries.Pending(ctx, keys)
	if err != nil {
		return nil, err
	}
	retryable, err = budget.Ask(ctx, b.Budget, budget.ForBehind, func(ctx context.Context, ticket backend.Budget) ([]bool, error) {
		return b.Table.QueueWriter().Retryable(ctx, ticket, identify(letters))
	})
	if err != nil {
		b.Report("cannot tell whether dead letters may be retried", err)
		return nil, failure.ForClient(err)
	}
	for i := range retryable {
		retryable[i] = retryable[i] && pending[i] == nil
	}
	return retryable, nil
}

// identify converts dead letters to the form in which the database records them.
func identify(letters []backend.BacklogEntry) []backend.DeadLetter {
	known := make([]backend.DeadLetter, len(letters))
	for i, letter := range letters {
		known[i] = backend.DeadLetter{Key: letter.Key, Origin: letter.Origin}
	}
	return known
}
