package server_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/internal/testenv"
)

func TestTokensAreVerifiedWithTheIssuersRotatingKeys(t *testing.T) {
	t.Parallel()
	var published atomic.Value
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, published.Load()) }))
	t.Cleanup(issuer.Close)
	// rotate publishes a new key alone, and returns a request with a token that it signed.
	rotate := func(id string) func(audience string) string {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		check(t, err)
		published.Store(fmt.Sprintf(`{"keys": [{"kty": "RSA", "alg": "RS256", "kid": %q, "e": "AQAB", "n": %q}]}`,
			id, base64.RawURLEncoding.EncodeToString(key.N.Bytes())))
		return func(audience string) string {
			token := jwt.NewWithClaims(jwt.SigningMethodRS256, jwt.MapClaims{"sub": "ann", "aud": audience, "roles": []string{"admin", "pro"}})
			token.Header["kid"] = id
			text, err := token.SignedString(key)
			check(t, err)
			return head("GET /", "Authorization: Bearer "+text)
		}
	}

	first := rotate("first")
	s := serve(t, "rules: [{name: api, key: 'jwt:sub', plan_from: 'jwt:roles', limits: 0, plans: {pro: 2/day}}]",
		"--jwks-url", issuer.URL, "--jwt-audience", "api")
	s.dial(t).send(first("api")).expect(200, "")
	s.dial(t).send(first("another")).expect(401, "missing_key")

	second := rotate("second")
	s.dial(t).send(second("api")).expect(200, "")
	s.dial(t).send(second("api")).expect(429, "2 requests per day")
	s.dial(t).send(first("api")).expect(401, "missing_key")
}

func TestRoutesThatNeedNoTokenAreServedWhileTheIssuerIsDown(t *testing.T) {
	t.Parallel()
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	var up atomic.Bool
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprintf(w, `{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": %q}]}`, base64.RawURLEncoding.EncodeToString(public))
	}))
	t.Cleanup(issuer.Close)
	token, err := jwt.NewWithClaims(jwt.SigningMethodEdDSA, jwt.MapClaims{"sub": "ann"}).SignedString(private)
	check(t, err)

	c := serve(t, "rules: [{name: api, match: {path: /v1}, key: 'jwt:sub', limits: 2/day}, {name: all, limits: 1M/s}]",
		"--jwks-url", issuer.URL, "--jwt-from", "cookie:session, query:token", "--trusted-proxy", "127.0.0.1").dial(t)
	c.send(head("GET /docs", "Cookie: session="+token)).expect(200, "")
	c.send(head("GET /v1", "Cookie: session="+token)).expect(503, "could not be checked")
	up.Store(true)
	testenv.Eventually(t, "the keys", func() bool { return c.send(head("GET /v1", "Cookie: session="+token)).answer().status == 200 })
	c.send(head("GET /", "X-Forwarded-Uri: /v1?token="+token)).expect(200, "")
	c.send(head("GET /v1", "Authorization: Bearer "+token)).expect(429, "2 requests per day")
}
