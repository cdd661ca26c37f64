package httplimit_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/policy"
)

const secret = "a secret that only this test knows"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func bearer(method jwt.SigningMethod, key crypto.PrivateKey, claims jwt.MapClaims) string {
	return "Authorization: Bearer " + must(jwt.NewWithClaims(method, claims).SignedString(key))
}

func signed(claims jwt.MapClaims) string {
	return bearer(jwt.SigningMethodHS256, []byte(secret), claims)
}

func verifying(config httplimit.JWTConfig) httplimit.Options {
	return httplimit.Options{VerifyJWT: must(httplimit.NewJWTVerifier(config))}
}

func encode(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}

func TestOnlyVerifiedTokensGiveClaims(t *testing.T) {
	s := newSite(t, verifying(httplimit.JWTConfig{Secret: []byte(secret), Issuer: "us", Audience: "api"}), "name: r, limits: 1/h, key: jwt:sub")
	good := jwt.MapClaims{"sub": "ann", "iss": "us", "aud": "api"}
	for _, header := range []string{
		"Authorization: Bearer junk",
		bearer(jwt.SigningMethodHS256, []byte("another secret"), good),
		bearer(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, good),
		signed(jwt.MapClaims{"sub": "ann", "iss": "them", "aud": "api"}),
		signed(jwt.MapClaims{"sub": "ann", "iss": "us", "aud": "other"}),
		signed(jwt.MapClaims{"sub": "ann", "iss": "us", "aud": "api", "exp": time.Now().Add(-time.Minute).Unix()}),
		signed(jwt.MapClaims{"sub": "ann", "iss": "us", "aud": "api", "pad": strings.Repeat("x", 16<<10)}),
		signed(jwt.MapClaims{"iss": "us", "aud": "api"}),
	} {
		s.expect([]int{401}, "/", header)
	}
	s.expect([]int{200, 429}, "/", signed(good))
}

func TestClaimsGiveKeyPlanLimitsAndCostFromOneVerification(t *testing.T) {
	verify, calls := verifying(httplimit.JWTConfig{Secret: []byte(secret)}).VerifyJWT, 0
	s := newSite(t, httplimit.Options{VerifyJWT: func(token string) (map[string]any, error) { calls++; return verify(token) }},
		"name: r, limits: 1/h, plans: {pro: 4/h}, key: jwt:org.id, plan_from: jwt:https://example.com/plan, limits_from: jwt:rate, cost_from: jwt:cost")
	s.expect([]int{200, 200, 429}, "/", signed(jwt.MapClaims{"org": jwt.MapClaims{"id": 1<<53 + 1}, "https://example.com/plan": "pro", "cost": 2}))
	equal(t, "key", s.keys[0], "9007199254740993")
	equal(t, "verifications", calls, 3)
	s.expect([]int{200, 200, 200, 429}, "/", signed(jwt.MapClaims{"org.id": "b", "rate": "3/h"}))
}

func TestPublicKeysVerifyTheirOwnAlgorithms(t *testing.T) {
	rsaKey, ecKey := must(rsa.GenerateKey(rand.Reader, 2048)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	edKey := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	keys := encode("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&rsaKey.PublicKey))
	keys = append(keys, encode("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(ecKey.Public())))...)
	keys = append(keys, encode("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, edKey.Public(), edKey)))...)

	s, claims := newSite(t, verifying(httplimit.JWTConfig{PublicKeys: keys}), "name: r, limits: 9/h, key: jwt:sub"), jwt.MapClaims{"sub": "ann"}
	s.expect([]int{200}, "/", bearer(jwt.SigningMethodRS256, rsaKey, claims))
	s.expect([]int{200}, "/", bearer(jwt.SigningMethodES256, ecKey, claims))
	s.expect([]int{200}, "/", bearer(jwt.SigningMethodEdDSA, edKey, claims))
	s.expect([]int{401}, "/", bearer(jwt.SigningMethodHS256, keys, claims))
	s.expect([]int{401}, "/", bearer(jwt.SigningMethodES256, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), claims))
}

func TestABadJWTConfigNamesItsFault(t *testing.T) {
	for want, config := range map[string]httplimit.JWTConfig{
		"either a secret or":      {},
		"a secret or public keys": {Secret: []byte("s"), PublicKeys: []byte("k")},
		"not PEM":                 {PublicKeys: []byte("k")},
		`"PRIVATE KEY" block`:     {PublicKeys: encode("PRIVATE KEY", []byte("k"))},
		"public key 1":            {PublicKeys: encode("PUBLIC KEY", []byte("k"))},
		"secret is a PEM key":     {Secret: encode("PUBLIC KEY", []byte("k"))},
	} {
		if _, err := httplimit.NewJWTVerifier(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRulesFunctionsAndTheHandlerShareOneVerification(t *testing.T) {
	verify, verified := verifying(httplimit.JWTConfig{Secret: []byte(secret)}).VerifyJWT, 0
	var seen []string
	subject := func(r *http.Request) string {
		sub, _ := httplimit.Claims(r.Context())["sub"].(string)
		seen = append(seen, sub)
		return sub
	}
	s := newSite(t, httplimit.Options{
		VerifyJWT:  func(token string) (map[string]any, error) { verified++; return verify(token) },
		KeyFuncs:   map[string]func(*http.Request) string{"f": subject},
		PlanFuncs:  map[string]func(*http.Request) string{"f": subject},
		LimitFuncs: map[string]func(*http.Request) []policy.Limit{"f": func(r *http.Request) []policy.Limit { subject(r); return nil }},
		CostFuncs: map[string]func(*http.Request) (int64, bool){"f": func(r *http.Request) (int64, bool) {
			r.Body = io.NopCloser(strings.NewReader(subject(r)))
			return 1, true
		}},
	}, "name: a, limits: 9/h, plans: {p: 1/s}, key: func:f, plan_from: func:f, limits_from: func:f, cost_from: func:f", "name: b, limits: 9/h, key: jwt:sub")
	s.backend = func(w http.ResponseWriter, r *http.Request) { subject(r); _, _ = io.Copy(w, r.Body) }
	equal(t, "the body that a function left", s.get("/", signed(jwt.MapClaims{"sub": "ann"})).Body.String(), "ann")
	equal(t, "seen", strings.Join(seen, " "), "ann ann ann ann ann")
	equal(t, "verifications", verified, 1)
	s.expect([]int{401}, "/", bearer(jwt.SigningMethodHS256, []byte("another secret"), jwt.MapClaims{"sub": "ann"}))
}

func TestAnArrayClaimNamesAPlan(t *testing.T) {
	s := newSite(t, verifying(httplimit.JWTConfig{Secret: []byte(secret)}),
		"name: r, limits: 1/h, key: jwt:sub, plan_from: jwt:access.roles, plans: {pro: 2/h, max: 3/h}")
	for want, roles := range map[string]any{"1": []any{"admin", nil, []any{"max"}}, "2": []any{"admin", 7, "pro", "max"}, "3": "max"} {
		w := s.get("/", signed(jwt.MapClaims{"sub": want, "access": map[string]any{"roles": roles}}))
		equal(t, fmt.Sprint(roles), w.Header().Get("X-RateLimit-Limit"), want)
	}
}
