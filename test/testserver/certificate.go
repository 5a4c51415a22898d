package testserver

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// A Certificate is self-signed for 127.0.0.1. It serves as an authority, a
// server's certificate and a client's at once.
type Certificate struct {
	// Name is the certificate's common name.
	Name              string
	CertFile, KeyFile string
	// Client trusts the certificate, and shows it.
	Client *tls.Config
}

// NewCertificate writes a certificate that lasts as long as the test. If any hosts are
// given, it is for those instead.
func NewCertificate(t testing.TB, hosts ...string) Certificate {
	t.Helper()
	c, err := WriteCertificate(t.TempDir(), hosts...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// WriteCertificate is NewCertificate for a caller that has a directory of its own.
func WriteCertificate(dir string, hosts ...string) (Certificate, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	if hosts != nil {
		template.IPAddresses, template.DNSNames = nil, hosts
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})

	c := Certificate{template.Subject.CommonName, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), &tls.Config{
		RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
	}}
	c.Client.RootCAs.AppendCertsFromPEM(certPEM)
	return c, errors.Join(err, os.WriteFile(c.CertFile, certPEM, 0o600), os.WriteFile(c.KeyFile, keyPEM, 0o600))
}
