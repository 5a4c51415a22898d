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
	// name tells it from any other, and from itself before a restart: it may have undone
	// commits since, or have run without a log.
	name, version, user string
	serverID            uint32
	readOnly            bool
	// startedAt is in Unix seconds.
	startedAt string
}

// startedAt is SQL for when the server started. Both terms go by the start of the statement.
const startedAt = "UNIX_TIMESTAMP() - (SELECT CAST(VARIABLE_VALUE AS SIGNED) FROM" +
	" /*M! information_schema.GLOBAL_STATUS */ /*!80000 performance_schema.global_status */ WHERE VARIABLE_NAME = 'Uptime')"

// identify asks for the server's start only on a new connection, since that is slow.
func (s *session) identify(ctx context.Context) error {
	statement := "SELECT CONCAT_WS('/', @@server_id, @@hostname, @@port /*!80000 , @@server_uuid */) AS name," +
		" @@server_id AS id, VERSION() AS version, CURRENT_USER() AS user, @@read_only AS ro, @@innodb_read_only AS engine"
	if s.identity.startedAt == "" {
		statement += ", " + startedAt + " AS started"
	}
	rec, err := s.record(ctx, statement)
	if err != nil {
		return err
	}
	id, _ := strconv.ParseUint(rec["id"], 10, 32)
	started := cmp.Or(s.identity.startedAt, rec["started"])
	s.identity = identity{
		name: rec["name"] + "/" + started, version: rec["version"], user: rec["user"], serverID: uint32(id),
		readOnly: isOn(rec["ro"]) || isOn(rec["engine"]), startedAt: started,
	}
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

	// inUse is the name of the server, or nil until one has answered.
	inUse atomic.Pointer[string]

	// The rest belongs to FollowAddress. rival is the name of a server.
	looks, rivalLooks int
	rival             string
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
		db.log.Warn("mysql.dsn leads to another server, or the server has restarted", "server", found.name)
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

// Incarnation implements backend.Movable.
func (db *DB) Incarnation() string {
	if name := db.address.inUse.Load(); name != nil {
		return *name
	}
	return ""
}

// hasMoved takes the name of a writable server that a look has found.
func (a *addressFollower) hasMoved(found string) bool {
	if found != a.rival {
		a.rival, a.rivalLooks = found, 0
	}
	if found == *a.inUse.Load() {
		return false
	}
	a.rivalLooks++
	if a.failure == nil && a.rivalLooks < looksToLeavePrimary {
		return false
	}
	a.inUse.Store(&found)
	a.rivalLooks = 0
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
