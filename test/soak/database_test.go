package soak

import (
	"database/sql"
	"encoding/json"
	"sync"
)

// A database is a primary and a spare of one kind. Each has the tables item, note, account and
// product, of an id and a version. Levee may write note, and follow the log.
type database interface {
	// admin and addr are the primary's.
	admin() *sql.DB
	addr() string
	// dsnVia returns Levee's DSN.
	dsnVia(addr string) string
	dialect() dialect

	// freeze suspends the primary until wait returns. crash kills and restarts it, and loses no commit.
	// It may keep the application from writing for that.
	freeze(wait func())
	crash(writers sync.Locker)
	// failOver makes the spare the primary. It returns how to tell that Levee has left the old one.
	failOver() (isLeft func() bool)

	// received is the primary's own count of what it was sent, and connections that of Levee's connections.
	received() int
	connections() int
	// endOfLog returns a test of whether a saved position has passed all the commits so far. It takes
	// admin, so that it can run during a failover.
	endOfLog(admin *sql.DB) (isReached func(position json.RawMessage) bool, err error)
}

// A dialect has the settings and the SQL that differ between kinds of database.
type dialect struct {
	section, writeMode string
	// sleep is an expression that takes five seconds for the ID 0, and otherwise a tenth.
	sleep string
	// update begins a transaction that gives an item, %[1]d, a version, %[2]d. commit ends it. A hot item with an odd ID stays out of the log.
	update, commit string
	// upsert gives a row of a table, %[1]s, its ID and its version.
	upsert string
	// awkwardly makes a statement one that is hard to follow.
	awkwardly string
}
