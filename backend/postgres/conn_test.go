package postgres

import (
	"context"
	"net"
	"testing"
	"time"

	"levee/backend"
	"levee/backend/sqlsource"
)

// A stallingConn's writes return late, as on a machine that is short of processor time.
type stallingConn struct{ net.Conn }

func (c stallingConn) Write(p []byte) (int, error) {
	defer time.Sleep(40 * time.Millisecond)
	return c.Conn.Write(p)
}

// During a slow write pgconn reads in the background, and that read may go on while the connection is idle.
func TestConnectionIsUsableAfterASlowWrite(t *testing.T) {
	f := newFixture(t, shops)
	f.db.address.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := sqlsource.DialSocket(ctx, network, addr)
		return stallingConn{socket}, err
	}
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 3 && err == nil; i++ {
			err = f.db.WithSession(t.Context(), backend.Unlimited{}, func(s *session) error { return s.Exec(t.Context(), "SELECT 1") })
		}
		done <- err
	}()
	select {
	case err := <-done:
		f.must(err)
	case <-time.After(20 * time.Second):
		t.Error("the pool hangs")
	}
}
