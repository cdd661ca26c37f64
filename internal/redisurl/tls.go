package redisurl

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
)

type tlsFiles struct{ ca, cert, key string }

// load adds the files to config, which may be nil if there are none.
func (f tlsFiles) load(config *tls.Config) error {
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return fmt.Errorf("has a bad ca_file: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("has a bad ca_file: no PEM certificate in %s", f.ca)
		}
	}
	if f.cert != "" || f.key != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return fmt.Errorf("has a bad cert_file or key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// dialerForManyHosts returns a dialer that checks each server's certificate against
// that server's own name. go-redis checks them all against config's ServerName, which
// is the URL's host. That name is still accepted from a server that is known only by
// its IP address, since managed services announce addresses and certify one name.
//
// It returns nil, for go-redis's own dialer, if there is no name to check.
func dialerForManyHosts(config *tls.Config) dialer {
	if config == nil || config.ServerName == "" || config.InsecureSkipVerify {
		return nil
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		host, _, err := net.SplitHostPort(addr)
		if err != nil {
			return nil, err
		}
		own := config.Clone()
		if net.ParseIP(host) == nil {
			own.ServerName = host
		} else {
			own.InsecureSkipVerify = true // VerifyConnection takes its place
			own.VerifyConnection = func(state tls.ConnectionState) error {
				return verify(state.PeerCertificates, config.RootCAs, host, config.ServerName)
			}
		}
		return (&tls.Dialer{Config: own}).DialContext(ctx, network, addr)
	}
}

// verify checks a server's chain as crypto/tls does, but for either of two hosts.
func verify(chain []*x509.Certificate, roots *x509.CertPool, host, otherHost string) error {
	options := x509.VerifyOptions{DNSName: host, Roots: roots, Intermediates: x509.NewCertPool()}
	if chain[0].VerifyHostname(otherHost) == nil {
		options.DNSName = otherHost
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
