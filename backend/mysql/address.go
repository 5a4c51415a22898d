package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"levee/backend"
)

const (
	// lookTimeout bounds one look at the server.
	lookTimeout = 2 * time.Second
	// While all is well, only one look in dialEvery is on a new connection.
	dialEvery = 5
	// A server that is still writable is left after this many looks in a row have found
	// the same other one. A balancer in front of several is then no reason to move.
	looksToLeavePrimary = 3
)

// An identity is what a server says of itself.
type identity struct {
	// name tells it from any other.
	name, version, user string
	serverID            uint32
	readOnly            bool
}

func (s *session) identify(ctx context.Context) error {
	rec, err := s.record(ctx, "SELECT CONCAT_WS('/', @@server_id, @@hostname, @@port /*!80000 , @@server_uuid */) AS name,"+
		" @@server_id AS id, VERSION() AS version, CURRENT_USER() AS user, @@read_only AS ro, @@innodb_read_only AS engine")
	if err != nil {
		return err
	}
	id, _ := strconv.ParseUint(rec["id"], 10, 32)
	s.identity = identity{rec["name"], rec["version"], rec["user"], uint32(id), isOn(rec["ro"]) || isOn(rec["engine"])}
	return nil
}

// isOn reads a setting, which is a number on some servers and a word on others.
func isOn(setting driver.Value) bool {
	switch setting := setting.(type) {
	case int64:
		return setting != 0
	case []byte:
		return isOn(string(setting))
	case string:
		return setting != "0" && setting != "OFF"
	}
	return true
}

func (id *identity) isMariaDB() bool { return strings.Contains(id.version, "MariaDB") }

// An addressFollower knows where mysql.dsn has led. Managed services fail over by moving
// that name, and leave open connections with the demoted server, which goes on answering.
type addressFollower struct {
	isFollowed atomic.Bool
	voucher    voucher
	// moves counts the changes of server. The next may differ in make, zone or schema.
	moves atomic.Int64

	// The rest belongs to FollowAddress. inUse and rival are names of servers.
	looks, rivalLooks int
	inUse, rival      string
	// failure is why the last look found no primary, or nil.
	failure error
}

var _ backend.Movable = (*DB)(nil)

// FollowAddress implements backend.Movable.
func (db *DB) FollowAddress(ctx context.Context, budget backend.Budget) error {
	a := &db.address
	a.isFollowed.Store(true)
	a.looks++
	found, err := db.look(ctx, budget, a.failure != nil || a.rivalLooks > 0 || a.looks%dialEvery == 0)
	if err == nil && found.readOnly {
		err = backend.ErrReadOnly
	}
	before := a.failure
	switch {
	case errors.Is(ctx.Err(), context.Canceled), errors.Is(err, errNoBudget):
		return before
	case errors.Is(err, backend.ErrReadOnly) && !errors.Is(before, backend.ErrReadOnly):
		db.log.Warn("misses fail", "error", err)
		db.reconnect()
	case err != nil && before == nil && errorNumber(err) == 0:
		// The others may be as dead as this one, and would each fail a load.
		db.reconnect()
	case err == nil && a.hasMoved(found.name):
		db.log.Warn("mysql.dsn leads to another server", "server", found.name)
		db.reconnect()
		a.moves.Add(1)
	case err == nil && errors.Is(before, backend.ErrReadOnly):
		db.log.Info("the server is writable again")
		db.reconnect() // the name may have led elsewhere in between
	}
	if errorNumber(err) != 0 {
		err = fmt.Errorf("%w: %w", backend.ErrTurnedAway, err)
	}
	a.failure = err
	return err
}

// hasMoved takes the name of a writable server that a look has found.
func (a *addressFollower) hasMoved(found string) bool {
	a.inUse = cmp.Or(a.inUse, found)
	if found != a.rival {
		a.rival, a.rivalLooks = found, 0
	}
	if found == a.inUse {
		return false
	}
	a.rivalLooks++
	if a.failure == nil && a.rivalLooks < looksToLeavePrimary {
		return false
	}
	a.inUse, a.rivalLooks = found, 0
	return true
}

// errNoBudget is a failure that shows nothing about the server.
var errNoBudget = errors.New("no time within the budget")

type lookBudget struct{ backend.Budget }

func (b lookBudget) Spend(ctx context.Context) error {
	if b.Budget.Spend(ctx) != nil {
		return errNoBudget
	}
	return nil
}

// look asks one of the pool's connections, or a new one in its place.
func (db *DB) look(ctx context.Context, budget backend.Budget, dials bool) (found identity, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	err = db.withSession(ctx, lookBudget{budget}, func(s *session) error {
		defer func() { found = s.identity }()
		if !dials {
			return s.identify(ctx)
		}
		_ = s.Close()
		if err := s.connect(ctx); err != nil {
			return explainConnect(err)
		}
		return db.setUp(ctx, s)
	})
	return found, err
}

// reconnect closes the idle connections, and each of the others once it is idle.
func (db *DB) reconnect() {
	db.eras.Add(1)
	db.systemZone.Store(nil)
	db.pool.SetMaxIdleConns(0)
	db.pool.SetMaxIdleConns(db.maxConns)
}
