package instance

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"

	"levee/config"
)

func listen(ctx context.Context, addr string) (net.Listener, error) {
	if path, isSocket := strings.CutPrefix(addr, config.UnixPrefix); isSocket {
		return listenOnSocket(ctx, path)
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", addr)
}

// listenOnSocket lets the user and the group connect. It replaces a socket that a killed
// instance has left, but no other file, and no socket that is in use.
func listenOnSocket(ctx context.Context, path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			_ = conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // or Listen says that it is in the way
		}
	}
	ln, err := new(net.ListenConfig).Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o660); err != nil { //nolint:gosec // the group is how clients are let in
		return nil, errors.Join(err, ln.Close())
	}
	return ln, nil
}
