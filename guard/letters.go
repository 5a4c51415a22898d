package guard

import (
	"context"
	"errors"

	"levee/backend"
)

// A Letter is a queued write that the database rejected.
type Letter = backend.Entry

var errNotBehind = errors.New("the rule does not write behind")

// DeadLetters returns up to n letters, from the given ID on, after it if "(" comes
// first, or from "-".
func (r *Rule) DeadLetters(ctx context.Context, from string, n int) ([]Letter, error) {
	if r.drainer == nil {
		return nil, errNotBehind
	}
	return r.drainer.backlog.Dead(ctx, from, n)
}

// Retry queues up to limit letters from DeadLetters again. It leaves those that a
// later write of their key has superseded.
//
// A write that arrives meanwhile is caught when the retry is queued, or else when
// that is settled, which makes it a letter again.
func (r *Rule) Retry(ctx context.Context, letters []Letter, limit int) (queued, superseded int, err error) {
	if len(letters) == 0 {
		return 0, 0, nil
	}
	options, err := r.drainer.appendOptions()
	if err != nil {
		return 0, 0, err
	}
	retryable, err := r.retryable(ctx, letters)
	if err != nil {
		return 0, 0, err
	}
	for i := 0; i < len(letters) && queued < limit; i++ {
		if !retryable[i] {
			superseded++
			continue
		}
		err := r.drainer.backlog.Retry(ctx, options, letters[i])
		r.Forget(letters[i].Key)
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

// retryable reports which letters have no later write. Writes move from Redis to
// the database, so asking in that order misses none.
func (r *Rule) retryable(ctx context.Context, letters []Letter) (retryable []bool, err error) {
	if r.bound.Load() == nil {
		return nil, ErrDatabase
	}
	ctx, cancel := context.WithTimeout(ctx, r.guard.timeout)
	defer cancel()
	keys := make([]string, len(letters))
	for i, l := range letters {
		keys[i] = l.Key
	}
	pending, err := r.drainer.backlog.Pending(ctx, keys)
	if err != nil {
		return nil, err
	}
	err = r.background(ctx, forBehind, func(ctx context.Context, t *ticket) (err error) {
		retryable, err = r.drainer.database().Retryable(ctx, t, identify(letters))
		return err
	})
	if err != nil {
		r.report("cannot tell whether dead letters may be retried", err)
		return nil, forClient(err)
	}
	for i := range retryable {
		retryable[i] = retryable[i] && pending[i] == nil
	}
	return retryable, nil
}

// identify returns letters as the database knows them.
func identify(letters []Letter) []backend.Letter {
	known := make([]backend.Letter, len(letters))
	for i, l := range letters {
		known[i] = backend.Letter{Key: l.Key, Origin: l.Origin}
	}
	return known
}

// Discard deletes a letter from DeadLetters.
func (r *Rule) Discard(ctx context.Context, l Letter) error {
	return r.drainer.backlog.Discard(ctx, l.ID)
}
