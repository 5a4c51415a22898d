package testserver

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// NewStandby starts a copy of the server that follows it.
func (p *Postgres) NewStandby(t testing.TB) *Postgres {
	t.Helper()
	standby, err := startPostgres(nil, "pg_basebackup", "--no-sync", "--checkpoint=fast", "-U", "admin", "-h", "127.0.0.1", "-p", portOf(p.Addr), "-R")
	return forTest(t, standby, err)
}

// SwitchOver shuts the server down, promotes its standby, and comes back as that one's standby. No commit is lost.
func (p *Postgres) SwitchOver(standby *Postgres) error {
	for deadline, isStreaming := time.Now().Add(patience), false; !isStreaming; time.Sleep(10 * time.Millisecond) {
		err := standby.Admin.QueryRow("SELECT EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming')").Scan(&isStreaming)
		if time.Now().After(deadline) {
			return fmt.Errorf("the standby does not follow (%w):\n%s", err, standby.Log())
		}
	}
	p.Signal(syscall.SIGINT)
	if p.Wait() != 0 {
		return fmt.Errorf("the server has not shut down:\n%s", p.Log())
	}
	if _, err := standby.Admin.Exec("SELECT pg_promote()"); err != nil {
		return err
	}
	for name, text := range map[string]string{
		"standby.signal":       "",
		"postgresql.auto.conf": fmt.Sprintf("primary_conninfo = 'host=127.0.0.1 port=%s user=admin'\n", portOf(standby.Addr)),
	} {
		if err := os.WriteFile(filepath.Join(p.Dir, "data", name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return p.Restart()
}
