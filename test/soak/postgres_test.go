package soak

import (
	"database/sql"
	"encoding/json"
	"strings"
	"sync"
	"testing"

	"levee/test/testserver"
)

// A postgresPair's spare is a streaming standby.
type postgresPair struct {
	t              *testing.T
	primary, spare *testserver.PostgresDatabase
}

func newPostgresPair(t *testing.T) database {
	const columns = " (id bigint PRIMARY KEY, version int NOT NULL)"
	db := testserver.NewPostgres(t).NewDatabase(t, "CREATE TABLE item"+columns+" PARTITION BY LIST (id);"+
		"CREATE TABLE unpublished PARTITION OF item FOR VALUES IN (1, 3); CREATE TABLE published PARTITION OF item DEFAULT;"+
		"CREATE TABLE note"+columns+"; CREATE TABLE account"+columns+"; CREATE TABLE product"+columns)
	db.Exec(t, "GRANT INSERT, UPDATE ON note TO "+db.Name)
	db.Publish(t, "published, note, account, product")
	p := &postgresPair{t, db, db.On(t, db.Server.NewStandby(t))}
	p.primary.Admin.SetMaxIdleConns(2 * hotRows)
	p.spare.Admin.SetMaxIdleConns(2 * hotRows)
	return p
}

func (p *postgresPair) admin() *sql.DB { return p.primary.Admin }

func (p *postgresPair) addr() string { return p.primary.Server.Addr }

func (p *postgresPair) dsnVia(addr string) string { return p.primary.DSNVia(addr) }

// An asynchronous commit is visible before the log has it.
func (*postgresPair) dialect() dialect {
	return dialect{
		section: "postgres", writeMode: "through", sleep: "pg_sleep(CASE id WHEN 0 THEN 5 ELSE 0.1 END)",
		update: "BEGIN; UPDATE item SET version = %[2]d WHERE id = %[1]d", commit: "COMMIT",
		upsert: "INSERT INTO %s VALUES (%d, %d) ON CONFLICT (id) DO UPDATE SET version = excluded.version", awkwardly: "SET LOCAL synchronous_commit = off; %s",
	}
}

func (p *postgresPair) freeze(wait func()) {
	thaw, err := p.primary.Server.FreezeAll()
	must(p.t, err)
	wait()
	thaw()
}

// crash first has the asynchronous commits flushed.
func (p *postgresPair) crash(writers sync.Locker) {
	writers.Lock()
	defer writers.Unlock()
	p.primary.Exec(p.t, "CHECKPOINT")
	must(p.t, p.primary.Server.Restart())
}

func (p *postgresPair) failOver() (isLeft func() bool) {
	must(p.t, p.primary.Server.SwitchOver(p.spare.Server))
	p.primary, p.spare = p.spare, p.primary
	return func() bool { return true } // it is a standby, and was down
}

func (p *postgresPair) received() (transactions int) {
	return p.primary.Number(p.t, "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()")
}

func (p *postgresPair) connections() int {
	return p.primary.Number(p.t, "SELECT count(*) FROM pg_stat_activity WHERE usename = current_database()")
}

// endOfLog writes a commit of its own, which is flushed with all before it.
func (*postgresPair) endOfLog(admin *sql.DB) (isReached func(json.RawMessage) bool, err error) {
	var started string
	var end uint64
	err = admin.QueryRow("SELECT extract(epoch FROM pg_postmaster_start_time())::text, pg_logical_emit_message(true, 'soak', '') - '0/0'").Scan(&started, &end)
	return func(saved json.RawMessage) bool {
		var p struct {
			Server string
			LSN    uint64
		}
		// A later run of the server has a later start, and its rules are swept.
		return json.Unmarshal(saved, &p) == nil && p.LSN >= end && p.Server[strings.LastIndexByte(p.Server, '/')+1:] >= started
	}, err
}
