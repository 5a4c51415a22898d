package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"levee/test/testserver"
)

const startTimeout = time.Minute

// A lab owns the servers of one suite.
type lab struct {
	dir       string
	leveePath string
	chartPath string
	// requests is the length of a run of 50 clients with no pipeline.
	requests int
	// only is part of the names of the jobs to run.
	only string

	servers []server
	closers []func()
}

func (l *lab) close() {
	for _, closer := range slices.Backward(l.closers) {
		closer()
	}
}

func (l *lab) startRedis(args ...string) (addr string, err error) {
	redis, err := testserver.StartRedis(args...)
	if err != nil {
		return "", err
	}
	l.closers, l.servers = append(l.closers, redis.Close), append(l.servers, server{redisRole, redis})
	return redis.Addr, nil
}

// startMySQL starts a server, and returns an empty database on it.
func (l *lab) startMySQL(args ...string) (*testserver.Database, error) {
	mysql, err := testserver.StartMySQL(args...)
	if err != nil {
		return nil, err
	}
	l.closers, l.servers = append(l.closers, mysql.Close), append(l.servers, server{mysqlRole, mysql})
	db, err := mysql.CreateDatabase()
	if err != nil {
		return nil, err
	}
	l.closers = append(l.closers, db.Close)
	return db, nil
}

// start runs command, with the path of a file that holds config as its last
// argument, and waits until ready succeeds.
func (l *lab) start(ctx context.Context, config string, ready func() error, command ...string) (*testserver.Process, error) {
	dir, err := os.MkdirTemp(l.dir, "")
	if err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "config")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return nil, err
	}
	process, err := testserver.StartProcess(exec.Command(command[0], append(command[1:], file)...))
	if err != nil {
		return nil, err
	}
	l.closers, l.servers = append(l.closers, process.Kill), append(l.servers, server{proxyRole, process})

	for deadline := time.Now().Add(startTimeout); ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		err := ready()
		if err == nil {
			return process, nil
		}
		if process.Exited() || time.Now().After(deadline) {
			return nil, fmt.Errorf("%s did not start: %w\n%s", command[0], err, process.Log())
		}
	}
	return nil, ctx.Err()
}

func listening(addr string) func() error {
	return func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// output runs a program to its end and returns its standard output.
func output(ctx context.Context, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", program, err, &stderr)
	}
	return string(stdout), nil
}
