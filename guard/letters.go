package guard

import (
	"context"
	"errors"

	"levee/backend"
	"levee/backend/store"
)

// A Letter is a queued write that the database rejected.
type Letter = store.Entry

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
// The database knows of the later writes that are settled, and Redis of those that
// wait. One that passes between the two questions is caught when the retry is
// settled, which makes that a letter again.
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
		case errors.Is(err, store.ErrSuperseded):
			superseded++
		default:
			return queued, superseded, err
		}
	}
	return queued, superseded, nil
}

func (r *Rule) retryable(ctx context.Context, letters []Letter) (retryable []bool, err error) {
	if r.bound.Load() == nil {
		return nil, ErrDatabase
	}
	ctx, cancel := context.WithTimeout(ctx, r.guard.timeout)
	defer cancel()
	err = r.background(ctx, forBehind, func(ctx context.Context, t *ticket) (err error) {
		retryable, err = r.drainer.database().Retryable(ctx, t, identify(letters))
		return err
	})
	if err != nil {
		r.report("cannot tell whether dead letters may be retried", err)
		return nil, forClient(err)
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
