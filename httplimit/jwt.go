package httplimit

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/internal/gateway/jwtverify"
)

// ErrJWTKeysUnavailable is for a VerifyJWT, here or in grpclimit, that has not been able to
// fetch its keys. A request whose rule needs the token then gets 503, and not 401.
var ErrJWTKeysUnavailable = gateway.ErrKeysUnavailable

// JWTConfig says which tokens to believe. It needs Secret or PublicKeys, not both.
type JWTConfig struct {
	// Secret verifies HS256, HS384 and HS512.
	Secret []byte
	// PublicKeys is PEM: RSA, ECDSA or Ed25519 public keys, or certificates. A token
	// may be signed by any of them, so that keys can rotate.
	PublicKeys []byte
	// Issuer and Audience, if set, must be the token's iss and in its aud.
	Issuer, Audience string
	// Leeway allows for clocks that differ, in checking exp and nbf.
	Leeway time.Duration
}

// NewJWTVerifier returns a function for Options.VerifyJWT, here or in grpclimit. It
// takes only the algorithms that belong to the keys, and never "none".
func NewJWTVerifier(config JWTConfig) (func(token string) (map[string]any, error), error) {
	keys, methods, err := config.keys()
	if err != nil {
		return nil, err
	}
	keyFor := func(*jwt.Token) (any, error) { return jwt.VerificationKeySet{Keys: keys}, nil }
	required := jwtverify.Requirements{Issuer: config.Issuer, Audience: config.Audience, Leeway: config.Leeway}
	return required.Verifier(methods, keyFor), nil
}

func (c JWTConfig) keys() (keys []jwt.VerificationKey, methods []string, err error) {
	if (len(c.Secret) == 0) == (len(c.PublicKeys) == 0) {
		return nil, nil, errors.New("verifying JWTs takes either a secret or public keys")
	}
	if len(c.Secret) > 0 {
		if block, _ := pem.Decode(c.Secret); block != nil { // anyone could sign with a public key
			return nil, nil, errors.New("the JWT secret is a PEM key; give it as a public key")
		}
		return []jwt.VerificationKey{slices.Clone(c.Secret)}, []string{"HS256", "HS384", "HS512"}, nil
	}
	for block, rest := pem.Decode(c.PublicKeys); block != nil; block, rest = pem.Decode(rest) {
		key, err := publicKey(block)
		if err != nil {
			return nil, nil, fmt.Errorf("JWT public key %d: %w", len(keys)+1, err)
		}
		switch key.(type) {
		case *rsa.PublicKey:
			methods = append(methods, "RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
		case *ecdsa.PublicKey:
			methods = append(methods, "ES256", "ES384", "ES512")
		case ed25519.PublicKey:
			methods = append(methods, "EdDSA")
		default:
			return nil, nil, fmt.Errorf("JWT public key %d is not RSA, ECDSA or Ed25519", len(keys)+1)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, nil, errors.New("the JWT public key is not PEM: it has no -----BEGIN block")
	}
	return keys, methods, nil
}

func publicKey(block *pem.Block) (jwt.VerificationKey, error) {
	switch block.Type {
	case "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	default:
		return nil, fmt.Errorf("a %q block is not a public key or a certificate", block.Type)
	}
}
