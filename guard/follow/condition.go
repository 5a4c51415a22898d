package follow

import (
	"fmt"
	"time"

	"levee/backend"
)

// tolerableLag is the lag that does not yet count as trouble. It allows for a large transaction.
const tolerableLag = 5 * time.Second

// Condition says whether changes are reaching the keys. A log that was never set up does not count as a failure.
func (f *Follower) Condition() backend.Condition {
	const loss = "A changed row stays cached until its key is deleted or expires, and strong reads all go to the database."
	following, lag := f.State()
	var cause error
	if failure := f.failure.Load(); failure != nil {
		cause = *failure
	}
	switch {
	case cause != nil && !f.HasPosition() && f.wantedSince.Load() == 0:
		return backend.Condition{Level: backend.Unused, State: "not followed", Why: "The server or the user is not set up for it; levee check gives the fix.", Cause: cause}
	case cause != nil:
		return backend.Condition{Level: backend.Failed, State: "lost", Why: loss, Cause: cause}
	case !following && f.stuckSince.Load() != 0:
		return backend.Condition{Level: backend.Degraded, State: "held up", Why: "Redis does not take the deletes. They follow once it does."}
	case lag > tolerableLag:
		return backend.Condition{Level: backend.Degraded, State: "behind", Why: fmt.Sprintf("Changes of the last %.0f s have yet to reach the cache.", lag.Seconds())}
	}
	return backend.Condition{Level: backend.Well, State: "followed"}
}
