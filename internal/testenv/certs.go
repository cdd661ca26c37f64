package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Certs is a throwaway authority, and a certificate from it for localhost and
// 127.0.0.1 that suits both servers and clients. The files are PEM.
type Certs struct {
	CAFile, CertFile, KeyFile string

	roots *x509.CertPool
	pair  tls.Certificate
	ca    *x509.Certificate
	caKey *ecdsa.PrivateKey
}

// NewCerts generates certificates in a temporary directory.
func NewCerts(t testing.TB) *Certs {
	t.Helper()
	ca, caKey := issue(t, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "Weir test authority"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil, nil)
	return (&Certs{ca: ca, caKey: caKey}).For(t, "localhost", loopback)
}

// For returns a certificate from the same authority for other names or addresses.
func (c *Certs) For(t testing.TB, hosts ...string) *Certs {
	t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: hosts[0]},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	leaf, key := issue(t, template, c.ca, c.caKey)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)

	issued := &Certs{
		ca:       c.ca,
		caKey:    c.caKey,
		CAFile:   writePEM(t, "CERTIFICATE", c.ca.Raw),
		CertFile: writePEM(t, "CERTIFICATE", leaf.Raw),
		KeyFile:  writePEM(t, "PRIVATE KEY", keyDER),
		roots:    x509.NewCertPool(),
		pair:     tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key},
	}
	issued.roots.AddCert(c.ca)
	return issued
}

// Config returns a configuration that trusts the authority and presents the certificate.
func (c *Certs) Config() *tls.Config {
	return &tls.Config{RootCAs: c.roots, Certificates: []tls.Certificate{c.pair}}
}

// issue signs a certificate with a new key. With no parent, it signs itself.
func issue(t testing.TB, template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().Add(24 * time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	check(t, err)
	cert, err := x509.ParseCertificate(der)
	check(t, err)
	return cert, key
}

func writePEM(t testing.TB, kind string, der []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tls.pem")
	check(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
	return path
}
