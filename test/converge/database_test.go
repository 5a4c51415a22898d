package converge

import "database/sql"

// A database is one seed's server, in a set-up that the seed has drawn. It has the empty tables shop, review,
// accounts.owner and accounts.tenant, and numbers from 1 to shops.
type database struct {
	admin *sql.DB
	addr  string
	// settings returns Levee's section for it, through a proxy.
	settings func(addr string) string
	crash    func() error
	// hidesChanges is set if Levee has a reason to call the log incomplete.
	hidesChanges bool

	// ownChanges are those that only this kind of database has.
	ownChanges []change
	// sleep takes seconds, and insertMissing a table and a SELECT. commitPrepared ends the transaction called x.
	sleep, insertMissing, commitPrepared string
}
