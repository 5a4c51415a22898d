package config

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
)

// ClientTLS has the certificates for a TLS connection that Levee opens. The zero
// value verifies the server by the system's authorities.
type ClientTLS struct {
	Authorities  *x509.CertPool
	Certificates []tls.Certificate
}

// Given reports whether the file sets any of these.
func (t ClientTLS) Given() bool { return t.Authorities != nil || t.Certificates != nil }

// Equal reports whether the files held the same certificates.
func (t ClientTLS) Equal(other ClientTLS) bool {
	return t.Authorities.Equal(other.Authorities) &&
		slices.EqualFunc(t.Certificates, other.Certificates, func(a, b tls.Certificate) bool { return a.Leaf.Equal(b.Leaf) })
}

// Apply puts t into a client's configuration.
func (t ClientTLS) Apply(c *tls.Config) { c.RootCAs, c.Certificates = t.Authorities, t.Certificates }

func readClientTLS(s *section) ClientTLS {
	return ClientTLS{Authorities: readAuthorities(s.get("ca")), Certificates: readKeyPair(s)}
}

func readServerTLS(s *section) *tls.Config {
	c := &tls.Config{Certificates: readKeyPair(s), ClientCAs: readAuthorities(s.get("client_ca"))}
	if c.ClientCAs != nil {
		c.ClientAuth = tls.RequireAndVerifyClientCert
		s.get("cert").required("client_ca needs the server's own cert and key")
	}
	if c.Certificates == nil {
		return nil
	}
	return c
}

func readKeyPair(s *section) []tls.Certificate {
	if s.get("cert").string()+s.get("key").string() == "" {
		return nil
	}
	cert := readPEM(s.get("cert"), "name the PEM file of the certificate that goes with key")
	key := readPEM(s.get("key"), "name the PEM file of the private key that goes with cert")
	if cert == nil || key == nil {
		return nil
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		s.get("cert").failf("%v; cert and key must be matching PEM files, without a passphrase", err)
	}
	return []tls.Certificate{pair}
}

func readAuthorities(s setting) *x509.CertPool {
	if s.string() == "" {
		return nil
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(readPEM(s, "")) {
		s.failf("holds no certificate; name a PEM file")
	}
	return pool
}

// readPEM does not quote the name in an error, since it may be a pasted key.
func readPEM(s setting, fix string) []byte {
	data, err := ReadFile(s.required(fix))
	if err != nil {
		s.failf("cannot read the file: %v", errors.Unwrap(err))
	}
	return data
}
