package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"levee/backend"
	"levee/backend/postgres/wal"
	"levee/config"
)

// slotStatements is the most statements that a replication connection sends before it reads.
const slotStatements = 4

// A slot is a temporary replication slot, and the connection that it lives on.
type slot struct {
	conn *pgconn.PgConn
	name string
	// confirmed is the earliest LSN at which a stream can start.
	confirmed pglogrepl.LSN
	drop      func()
}

// peerPrefix starts the name of every instance's slot for a publication.
func peerPrefix(publication string) string { return "levee_" + config.Digest(publication)[:8] + "_" }

func newSlotPrefix(publication string) string { return peerPrefix(publication) + randomName() + "_" }

func randomName() string { return strings.ToLower(rand.Text()[:12]) }

// openSlot copies a slot of any instance that still has start. Without one it makes a new slot, unless
// it must resume at start. That waits for every open transaction that has written anything.
func (f *feed) openSlot(ctx context.Context, budget backend.Budget, start wal.Position, mustResume bool) (_ *slot, err error) {
	for i := 0; i < slotStatements && err == nil; i++ {
		err = budget.Spend(ctx, 1)
	}
	if err != nil {
		return nil, err
	}
	conn, err := f.dialReplication(ctx)
	if err != nil {
		return nil, err
	}
	s := &slot{conn: conn, name: f.slotPrefix + randomName(), drop: sync.OnceFunc(func() { _ = hangUp(conn) })}
	if err := s.create(ctx, peerPrefix(f.publication), start, mustResume); err != nil {
		s.drop()
		return nil, err
	}
	return s, nil
}

func (s *slot) create(ctx context.Context, peers string, start wal.Position, mustResume bool) error {
	server, err := s.ask(ctx, "SELECT "+serverNameSQL)
	if err != nil {
		return err
	}
	if server != start.Server {
		return errors.New("the connection for the WAL leads to another server or database than the others; check postgres.wal_dsn")
	}
	// The copy fails if its source is dropped meanwhile.
	copied, err := s.ask(ctx, fmt.Sprintf(`SELECT (pg_copy_logical_replication_slot(slot_name, '%s', true)).lsn FROM (SELECT slot_name FROM pg_replication_slots
		WHERE starts_with(slot_name, '%s') AND database = current_database() AND confirmed_flush_lsn <= '%s' AND wal_status <> 'lost'
		ORDER BY confirmed_flush_lsn DESC LIMIT 1) peer`, s.name, peers, start.LSN))
	if err != nil && serverError(err) == nil {
		return err
	}
	if copied == "" && !mustResume {
		created, err := pglogrepl.CreateReplicationSlot(ctx, s.conn, s.name, "pgoutput", pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "NOEXPORT_SNAPSHOT"})
		if classify(err).Locked {
			pid, _ := s.ask(ctx, "SELECT pid FROM pg_locks WHERE locktype = 'transactionid' AND granted ORDER BY age(transactionid) DESC LIMIT 1")
			return fmt.Errorf("a new replication slot has to wait for every open transaction that has written something, in any database; the oldest has the pid %q", pid)
		} else if err != nil {
			return fmt.Errorf("create a replication slot: %w", err)
		}
		copied = created.ConsistentPoint
	}
	s.confirmed, err = pglogrepl.ParseLSN(copied)
	if mustResume && (err != nil || s.confirmed > start.LSN) {
		return backend.ErrGap
	}
	return err
}

// ask returns the first column of the first row, or "".
func (s *slot) ask(ctx context.Context, sql string) (string, error) {
	results, err := s.conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results[0].Rows) == 0 {
		return "", err
	}
	return string(results[0].Rows[0][0]), nil
}

// dialReplication has the server drop the connection, and so the slot, whenever Levee is silent for long.
func (f *feed) dialReplication(ctx context.Context) (*pgconn.PgConn, error) {
	address, login, setting := f.db.address, f.db.Login(), "postgres.dsn"
	if own := f.address.Load(); own != nil {
		address, login.Password, setting = own, own.Password, "postgres.wal_dsn"
	}
	address = withLogin(address, login)
	silence := fmt.Sprint(wal.StallTime.Milliseconds())
	for name, value := range map[string]string{
		"replication": "database", "application_name": applicationName, "bytea_output": "hex",
		"wal_sender_timeout": silence, "idle_session_timeout": silence, "lock_timeout": "3s", "statement_timeout": "0",
	} {
		address.RuntimeParams[name] = value
	}
	conn, err := dial(ctx, address, setting)
	switch codeOf(err) {
	case notAllowed:
		return nil, needsReplication(address.User)
	case "08P01": // a pooler's answer to the parameters
		return nil, &backend.FeedError{Reason: setting + " takes no replication connection: " + serverError(err).Message, Fix: "set postgres.wal_dsn to the server's own address"}
	}
	return conn, err
}

func needsReplication(role string) error {
	return &backend.FeedError{
		Reason: "the role " + role + " may not read the WAL",
		Fix:    "run ALTER ROLE " + quoteIfNeeded(role) + " REPLICATION, which lets it read the changes to every table, also those that it may not SELECT",
	}
}
