package follow

import (
	"context"
	"errors"

	"levee/backend"
	"levee/backend/pause"
	"levee/guard/budget"
)

var errMoved = errors.New("the server has restarted, or mysql.dsn leads to another")

// watchServer returns once a stream has to be opened again, or ctx has ended. It requests sweeps of the rules whenever
// the server has changed rows without logging them.
func (f *Follower) watchServer(ctx context.Context, stream backend.Stream) error {
	for pause.For(ctx, serverInterval) {
		var end backend.Position
		err := ask(ctx, f.opts.Budget, func(ctx context.Context, ticket *budget.Ticket) (err error) {
			end, err = f.end(ctx, ticket)
			return err
		})
		switch {
		case errors.Is(err, backend.ErrReadOnly), errors.Is(err, backend.ErrGap):
			return err
		case err != nil:
			continue
		case !end.SameLog(stream.Start()):
			return errMoved
		}
		var unlogged bool
		err = ask(ctx, f.opts.Budget, func(ctx context.Context, ticket *budget.Ticket) (err error) {
			unlogged, err = stream.Recheck(ctx, ticket)
			return err
		})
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

// End asks where a log ends, on the background budget.
func End(ctx context.Context, source backend.Feed, account *budget.Account) (end backend.Position, err error) {
	err = ask(ctx, account, func(ctx context.Context, ticket *budget.Ticket) error {
		end, err = source.End(ctx, ticket)
		return err
	})
	return end, err
}

func ask(ctx context.Context, account *budget.Account, question func(context.Context, *budget.Ticket) error) error {
	ctx, cancel := context.WithTimeout(ctx, serverInterval)
	defer cancel()
	return account.Run(ctx, budget.ForCheck, question)
}
