package follow

import (
	"context"
	"errors"
	"fmt"

	"levee/backend"
	"levee/backend/pause"
	"levee/guard/budget"
)

// watchServer returns once a stream has to be opened again, or ctx has ended. It requests sweeps of the rules whenever
// the server has changed rows without logging them.
func (f *Follower) watchServer(ctx context.Context, stream backend.Stream) error {
	for pause.For(ctx, serverInterval) {
		end, err := ask(ctx, f.opts.Budget, f.end)
		switch {
		case errors.Is(err, backend.ErrReadOnly), errors.Is(err, backend.ErrGap):
			return err
		case err != nil:
			continue
		case !end.SameLog(stream.Start()):
			return fmt.Errorf("the server has restarted, or %s.dsn leads to another", f.opts.Database.Section())
		}
		unlogged, err := ask(ctx, f.opts.Budget, stream.Recheck)
		if unlogged {
			for _, rule := range f.opts.Rules {
				rule.Sweeper.Request("the server has replicated rows that it does not log")
				rule.feedIndex(backend.Change{Inserts: true, Suspected: true})
			}
		}
		if errors.Is(err, backend.ErrOutdated) {
			return err
		}
	}
	return nil
}

func ask[T any](ctx context.Context, account *budget.Account, question func(context.Context, backend.Budget) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, serverInterval)
	defer cancel()
	return budget.Ask(ctx, account, budget.ForCheck, question)
}
