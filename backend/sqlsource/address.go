package sqlsource

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"levee/backend"
)

const (
	// probeTimeout bounds one probe of the server.
	probeTimeout = 2 * time.Second
	// While all is well, only one probe in dialEvery uses a new connection.
	dialEvery = 5
	// Levee leaves a server that is still writable only after this many probes in a row have
	// found the same other server. A balancer in front of several is then no reason to move.
	probesToLeavePrimary = 3
)

// An addressFollower tracks which server the DSN leads to. Managed services fail over by moving
// a DNS name, and leave open connections with the demoted server, which goes on answering.
type addressFollower struct {
	// isFollowed is set once FollowAddress has been called.
	isFollowed atomic.Bool
	// moves counts the changes of server, and the calls of RefreshPlans. The next server may differ in version, zone or schema.
	moves atomic.Int64
	// inUse is the name of the server, or nil until one has answered.
	inUse atomic.Pointer[string]

	// The rest belongs to FollowAddress. candidate is the name of the server that the last probe
	// found, and candidateProbes counts the probes in a row that found it in place of inUse.
	probes, candidateProbes int
	candidate               string
	// failure is why the last probe found no primary, or nil.
	failure error
	// hadNoRoom is set if the pool could not grow at the last probe.
	hadNoRoom bool
}

// FollowAddress implements backend.Movable.
func (db *DB) FollowAddress(ctx context.Context, budget backend.Budget) error {
	a, log := &db.address, db.opts.Log
	a.isFollowed.Store(true)
	a.probes++
	db.pool.trim()
	_, noRoom := db.pool.state()
	found, err := db.probe(ctx, probeBudget{budget}, a.failure != nil || noRoom != nil || a.candidateProbes > 0 || a.probes%dialEvery == 0)
	if err == nil && found.ReadOnly {
		err = backend.ErrReadOnly
	}
	before, isFromServer := a.failure, db.classify(err).FromServer
	switch {
	case errors.Is(ctx.Err(), context.Canceled), errors.Is(err, errNoBudget):
		return before
	case errors.Is(err, backend.ErrReadOnly) && !errors.Is(before, backend.ErrReadOnly):
		log.Warn("misses fail", "error", err)
		db.pool.reset()
	case err != nil && before == nil && !isFromServer:
		// The other connections may be as dead as this one, and would each fail a load.
		db.pool.reset()
	case err == nil && a.hasMoved(found.Name):
		log.Warn(db.opts.DSNSetting()+" leads to another server, or the server has restarted", "server", found.Name)
		db.pool.reset()
		a.moves.Add(1)
	case err == nil && errors.Is(before, backend.ErrReadOnly):
		log.Info("the server is writable again")
		db.pool.reset() // the name may have led elsewhere in between
	}
	if isFromServer {
		err = fmt.Errorf("%w: %w", backend.ErrTurnedAway, err)
	}
	a.failure = err
	if err != nil {
		return err
	}
	return db.reportRoom()
}

// reportRoom returns why the pool cannot grow, or nil. It logs a change.
func (db *DB) reportRoom() error {
	_, noRoom := db.pool.state()
	switch hadNoRoom := db.address.hadNoRoom; {
	case noRoom != nil && !hadNoRoom:
		db.opts.Log.Warn("going on with the open connections alone", "error", noRoom)
	case noRoom == nil && hadNoRoom:
		db.opts.Log.Info("the server takes new connections again")
	}
	db.address.hadNoRoom = noRoom != nil
	if noRoom == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", backend.ErrNoRoom, noRoom)
}

// RefreshPlans has every rule read the schema again before its next statement.
func (db *DB) RefreshPlans() { db.address.moves.Add(1) }

// Incarnation implements backend.Movable.
func (db *DB) Incarnation() string {
	if name := db.address.inUse.Load(); name != nil {
		return *name
	}
	return ""
}

// hasMoved takes the name of a writable server that a probe has found. It reports whether that
// server now replaces the one in use.
func (a *addressFollower) hasMoved(found string) bool {
	if found != a.candidate {
		a.candidate, a.candidateProbes = found, 0
	}
	if found == *a.inUse.Load() {
		return false
	}
	a.candidateProbes++
	if a.failure == nil && a.candidateProbes < probesToLeavePrimary {
		return false
	}
	a.inUse.Store(&found)
	a.candidateProbes = 0
	return true
}

// errNoBudget is a failure that shows nothing about the server.
var errNoBudget = errors.New("no time within the budget")

// A probeBudget fails with errNoBudget, so that its failures can be told from the server's.
type probeBudget struct{ backend.Budget }

func (b probeBudget) Spend(ctx context.Context, statements int) error {
	if b.Budget.Spend(ctx, statements) != nil {
		return errNoBudget
	}
	return nil
}

// probe asks the server for its identity, on a new connection if dials is set. Otherwise, or if
// that fails, it uses an open connection.
func (db *DB) probe(ctx context.Context, budget backend.Budget, dials bool) (found ServerInfo, err error) {
	var dialErr error
	if dials {
		dialing, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		found, dialErr = db.pool.renew(dialing, budget)
		if open, _ := db.pool.state(); dialErr == nil || open == 0 || dialing.Err() != nil {
			return found, dialErr
		}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err = db.WithSession(ctx, budget, func(s *Session) error {
		err := db.driver.Identify(ctx, s)
		found = s.Identity
		return err
	})
	if err != nil {
		return found, cmp.Or(dialErr, err)
	}
	return found, nil
}
