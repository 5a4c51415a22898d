package redis

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"levee/config"
)

// A dialer connects to any server of one Redis. secure is nil for plain connections,
// and its ServerName is the host in redis.url, if there is one.
type dialer struct {
	secure *tls.Config
	trust  atomic.Pointer[config.ClientTLS]
}

func newDialer(secure *tls.Config, trust config.ClientTLS) *dialer {
	d := &dialer{secure: secure}
	d.trust.Store(&trust)
	return d
}

// takeTrust makes new connections use other certificates. It fails, and changes nothing, if the server at addr works
// only with the old ones.
func (d *dialer) takeTrust(ctx context.Context, addr string, trust config.ClientTLS) error {
	if d.secure == nil || trust.Equal(*d.trust.Load()) {
		return nil
	}
	if err := newDialer(d.secure, trust).ping(ctx, addr); err != nil && d.ping(ctx, addr) == nil {
		return fmt.Errorf("the server works with the old certificates, but not with the new: %w", err)
	}
	d.trust.Store(&trust)
	return nil
}

func (d *dialer) hasCertificate() bool { return d.secure != nil && d.trust.Load().Certificates != nil }

// ping succeeds on any reply. It has to read one, because a server refuses a client's certificate only
// after the handshake.
func (d *dialer) ping(ctx context.Context, addr string) error {
	conn, err := d.dial(ctx, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	deadline, _ := ctx.Deadline()
	_ = conn.SetDeadline(deadline)
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return err
	}
	_, err = conn.Read(make([]byte, 1))
	return err
}

// dial leaves the handshake to the first write, so that it does not wait for Redis.
func (d *dialer) dial(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil || d.secure == nil {
		return conn, err
	}
	host, _, _ := net.SplitHostPort(addr)
	return tls.Client(conn, d.configFor(host)), nil
}

// configFor accepts a certificate for the server's own host, or for that in redis.url.
// Clusters and sentinels announce IP addresses, which few certificates list.
func (d *dialer) configFor(host string) *tls.Config {
	c, given := d.secure.Clone(), d.secure.ServerName
	d.trust.Load().Apply(c)
	if given == "" || net.ParseIP(host) == nil {
		c.ServerName = host
	}
	if c.InsecureSkipVerify || given == "" || given == host {
		return c
	}
	c.InsecureSkipVerify = true // VerifyConnection takes its place
	c.VerifyConnection = func(state tls.ConnectionState) error {
		leaf := state.PeerCertificates[0]
		options := x509.VerifyOptions{Roots: c.RootCAs, Intermediates: x509.NewCertPool(), DNSName: given}
		if leaf.VerifyHostname(host) == nil {
			options.DNSName = host
		}
		for _, certificate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(certificate)
		}
		_, err := leaf.Verify(options)
		return err
	}
	return c
}
