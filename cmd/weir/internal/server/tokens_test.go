package server_test

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/golang-jwt/jwt/v5"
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
