package main

import (
	"context"
	"fmt"
	"net"

	"levee/test/testserver"
)

// twemproxyConfig keeps to one upstream connection, on which twemproxy merges
// the most requests into each write.
const twemproxyConfig = `bench:
  listen: %s
  redis: true
  preconnect: true
  backlog: 1024
  server_connections: 1
  servers:
    - %s:1
`

// haproxyConfig logs nothing, and leaves HAProxy its default of a thread a core.
const haproxyConfig = `global
  maxconn 2000
listen bench
  mode tcp
  timeout connect 5s
  timeout client 5m
  timeout server 5m
  bind %s
  server redis %s
`

func (l *lab) startTwemproxy(ctx context.Context, redis string) (addr string, err error) {
	addr, err = testserver.FreeAddr()
	if err != nil {
		return "", err
	}
	// The statistics port cannot be turned off, and is public by default.
	stats, err := testserver.FreeAddr()
	if err != nil {
		return "", err
	}
	host, port, err := net.SplitHostPort(stats)
	if err != nil {
		return "", err
	}
	_, err = l.start(ctx, fmt.Sprintf(twemproxyConfig, addr, redis), listening(addr),
		"nutcracker", "--stats-addr", host, "--stats-port", port, "--verbose=4", "--output=/dev/stderr", "--conf-file")
	return addr, err
}

func (l *lab) startHAProxy(ctx context.Context, redis string) (addr string, err error) {
	addr, err = testserver.FreeAddr()
	if err != nil {
		return "", err
	}
	_, err = l.start(ctx, fmt.Sprintf(haproxyConfig, addr, redis), listening(addr), "haproxy", "-db", "-f")
	return addr, err
}
