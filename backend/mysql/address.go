package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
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
	// These are as they were when the session connected. startedAt is in Unix seconds, and
	// crowding is nil if the server had room for further connections.
	startedAt string
	crowding  error
}

// statusSQL follows a select list. Both terms of started go by the start of the statement.
const statusSQL = ", UNIX_TIMESTAMP() - uptime AS started, uptime, MICROSECOND(NOW(6)) AS micros, connected, @@max_connections AS allowed FROM (SELECT" +
	" MAX(IF(VARIABLE_NAME = 'Uptime', CAST(VARIABLE_VALUE AS SIGNED), 0)) AS uptime," +
	" MAX(IF(VARIABLE_NAME = 'Threads_connected', CAST(VARIABLE_VALUE AS SIGNED), 0)) AS connected" +
	" FROM /*M! information_schema.GLOBAL_STATUS */ /*!80000 performance_schema.global_status */ WHERE VARIABLE_NAME IN ('Uptime', 'Threads_connected')) s"

const readOnlySQL = "@@read_only AS ro, @@innodb_read_only AS engine"

// showsReadOnly takes a row with the columns of readOnlySQL.
func (r record) showsReadOnly() bool { return isOn(r["ro"]) || isOn(r["engine"]) }

// identify asks for the server's status only on a new connection, since that is slow.
func (s *session) identify(ctx context.Context) error {
	statement := "SELECT CONCAT_WS('/', @@server_id, @@hostname, @@port /*!80000 , @@server_uuid */) AS name," +
		" @@server_id AS id, VERSION() AS version, CURRENT_USER() AS user, " + readOnlySQL
	id, isNew := &s.identity, s.identity.name == ""
	if isNew {
		statement += statusSQL
	}
	rec, err := s.record(ctx, statement)
	if err != nil {
		return err
	}
	if isNew && rec["uptime"] == "0" {
		// Within the second of its start, the server could still restart unnoticed.
		time.Sleep(time.Second - time.Duration(rec.number("micros"))*time.Microsecond)
	}
	if isNew {
		id.startedAt, id.crowding = rec["started"], checkRoom(rec.number("connected"), rec.number("allowed"))
	}
	id.name, id.version, id.user = rec["name"]+"/"+id.startedAt, rec["version"], rec["user"]
	id.serverID, id.readOnly = uint32(rec.number("id")), rec.showsReadOnly()
	return nil
}

// ShareOf returns how many of a server's connections may be in use for Levee to open a further one.
func ShareOf(maxConnections int) int { return maxConnections - maxConnections/5 }

// A crowding says that less than a fifth of a server's connections are free. It is severe below a tenth.
type crowding struct {
	allowed  int
	isSevere bool
}

func (c crowding) Error() string {
	return fmt.Sprintf("less than a fifth of the server's %d connections are free", c.allowed)
}

func checkRoom(connected, allowed int) error {
	if connected > ShareOf(allowed) {
		return crowding{allowed, connected > allowed-allowed/10}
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
	// wasShort is set if the pool could not grow at the last look.
	wasShort bool
}

var _ backend.Movable = (*DB)(nil)

// FollowAddress implements backend.Movable.
func (db *DB) FollowAddress(ctx context.Context, budget backend.Budget) error {
	a := &db.address
	a.isFollowed.Store(true)
	a.looks++
	db.pool.trim()
	_, noRoom := db.pool.state()
	found, err := db.look(ctx, lookBudget{budget}, a.failure != nil || noRoom != nil || a.rivalLooks > 0 || a.looks%dialEvery == 0)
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
	if err != nil {
		return err
	}
	return db.shortage()
}

// shortage returns why the pool cannot grow, or nil. It logs a change.
func (db *DB) shortage() error {
	_, noRoom := db.pool.state()
	switch wasShort := db.address.wasShort; {
	case noRoom != nil && !wasShort:
		db.log.Warn("going on with the open connections alone", "error", noRoom)
	case noRoom == nil && wasShort:
		db.log.Info("the server takes new connections again")
	}
	db.address.wasShort = noRoom != nil
	if noRoom == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", backend.ErrNoRoom, noRoom)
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

func (b lookBudget) Spend(ctx context.Context, statements int) error {
	if b.Budget.Spend(ctx, statements) != nil {
		return errNoBudget
	}
	return nil
}

// look asks a new connection if it dials. Otherwise, or if that fails, it asks an open one.
func (db *DB) look(ctx context.Context, budget backend.Budget, dials bool) (found identity, err error) {
	var dialErr error
	if dials {
		dialing, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		found, dialErr = db.pool.renew(dialing, budget)
		if open, _ := db.pool.state(); dialErr == nil || open == 0 || dialing.Err() != nil {
			return found, dialErr
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	err = db.withSession(ctx, budget, func(s *session) error {
		err := s.identify(ctx)
		found = s.identity
		return err
	})
	if err != nil {
		return found, cmp.Or(dialErr, err)
	}
	return found, nil
}

// reconnect gives up every connection, each as soon as it is idle.
func (db *DB) reconnect() {
	db.systemZone.Store(nil)
	db.pool.reset()
}
