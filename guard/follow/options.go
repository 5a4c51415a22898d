package follow

import (
	"log/slog"
	"time"

	"levee/backend"
	"levee/config"
	"levee/guard/budget"
	"levee/guard/sweep"
	"levee/guard/tags"
	"levee/guard/worker"
)

// An Index is told of a rule's new rows. None of its methods may block.
type Index interface {
	Add(key string)
	// MarkIncomplete says that Add may have missed a row. Distrust says the same of a miss so
	// unlikely that it can be left to the next regular build.
	MarkIncomplete()
	Distrust()
	// SetInsertsLogged says whether Add will be told of every insert from now on.
	SetInsertsLogged(logged bool)
}

// A Member is one of the rules that a Follower serves.
type Member struct {
	*worker.Env
	// Index is nil if the rule has none.
	Index Index
	// IsNew is set unless the index has had every change up to Options.Resume.
	IsNew   bool
	Sweeper *sweep.Sweeper
	Tags    *tags.Index
	Parents *tags.Parents
}

// Options configure a Follower.
type Options struct {
	Source   backend.Feed
	Database config.Database
	Rules    []Member
	Budget   *budget.Account
	// Resume is where an earlier Follower has stopped, or nil.
	Resume backend.Position
	// BarrierBudget pays for the statements of strong reads.
	BarrierBudget *budget.Account
	Log           *slog.Logger
}

// callTimeout bounds a call to Redis, and the statement of a CatchUp or a Barrier.
func (o *Options) callTimeout() time.Duration { return o.Database.Timeout / 2 }

// maxCatchUp bounds their wait for the stream.
func (o *Options) maxCatchUp() time.Duration { return min(250*time.Millisecond, o.Database.Timeout/4) }
