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

func tokenOf(claims jwt.MapClaims) string {
	return strings.TrimPrefix(signed(claims), "Authorization: Bearer ")
}

func TestATokenMayBeInACookieTheQueryOrAnotherHeader(t *testing.T) {
	options := verifying(httplimit.JWTConfig{Secret: []byte(secret)})
	for _, from := range []string{"cookie:session", "query:access_token", "header:x-token"} {
		options.JWTFrom = append(options.JWTFrom, must(policy.ParseSource(from)))
	}
	ann, bob := tokenOf(jwt.MapClaims{"sub": "ann"}), tokenOf(jwt.MapClaims{"sub": "bob"})
	annToo, expired := tokenOf(jwt.MapClaims{"sub": "ann", "iat": 1}), tokenOf(jwt.MapClaims{"sub": "bob", "exp": 1})
	for i, c := range []struct {
		status          int
		target, headers string
	}{
		{200, "/", "Authorization: Bearer " + ann},
		{200, "/", "Cookie: a=1; session=" + ann},
		{200, "/", "Cookie: session=Bearer%20" + ann},
		{200, "/?access_token=" + ann, "A: b"},
		{200, "/", "X-Token: " + ann},
		{200, "/", "X-Token: bearer " + ann},
		{200, "/", "Authorization: Bearer an-api-key\nCookie: session=" + ann},
		{200, "/", "Cookie: session=" + expired + "; session=" + ann},
		{200, "/", "Authorization: Bearer " + annToo + "\nCookie: session=" + ann},
		{401, "/?token=" + ann, "Cookie: other=" + ann},
		{401, "/", "Cookie: session=" + ann + "x"},
		{400, "/", "Authorization: Bearer " + bob + "\nCookie: session=" + ann},
		{400, "/", "Cookie: session=" + bob + "; session=" + ann},
		{400, "/?access_token=x&ACCESS_TOKEN=" + ann, "A: b"},
		{400, "/", "X-Token: x\nX-Token: " + ann},
		{400, "/", "Cookie: session=1; session=2; session=3; session=4; session=" + ann},
	} {
		s := newSite(t, options, "name: r, limits: 1/h, key: jwt:sub")
		s.backend = func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, httplimit.Claims(r.Context())["sub"]) }
		w := s.get(c.target, strings.Split(c.headers, "\n")...)
		if equal(t, fmt.Sprint("status of case ", i), w.Code, c.status); w.Code == 200 {
			equal(t, "key and claim", s.keys[0]+" "+w.Body.String(), "ann ann")
		}
	}
}

func TestAPlaceForTokensThatWouldDoNothingIsRefused(t *testing.T) {
	verify := verifying(httplimit.JWTConfig{Secret: []byte(secret)}).VerifyJWT
	for want, options := range map[string]httplimit.Options{
		"need Options.VerifyJWT": {JWTFrom: []policy.Source{{Kind: policy.FromCookie, Name: "session"}}},
		"needs a name":           {VerifyJWT: verify, JWTFrom: []policy.Source{{Kind: policy.FromCookie}}},
		"no place for a token":   {VerifyJWT: verify, JWTFrom: []policy.Source{{Kind: policy.FromBody, Name: "token"}}},
	} {
		if err := options.Check(parse(t, "name: r, limits: 1/h")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestATokenThatCannotBeCheckedIsNotAMissingOne(t *testing.T) {
	options := httplimit.Options{
		VerifyJWT: func(string) (map[string]any, error) {
			return nil, fmt.Errorf("fetching: %w", httplimit.ErrJWTKeysUnavailable)
		},
		KeyFuncs: map[string]func(*http.Request) string{
			"claim": func(r *http.Request) string { return fmt.Sprint(httplimit.Claims(r.Context())["sub"]) },
			"path":  func(r *http.Request) string { return r.URL.Path },
		},
	}
	const shadow = "name: shadow, limits: 9/h, key: jwt:sub, on_breach: shadow"
	for fields, want := range map[string]int{
		"key: jwt:sub": 503, "key: jwt:sub, on_missing_key: ip": 503, "key: jwt:sub, on_missing_key: skip": 503,
		"plans: {pro: 99/h}, plan_from: jwt:plan": 503, "key: func:claim": 503,
		"key: ip": 200, "key: bearer": 200, "key: func:path": 200,
	} {
		w := newSite(t, options, shadow, "name: r, limits: 9/h, "+fields).get("/", "Authorization: Bearer t")
		equal(t, fields, w.Code, want)
		equal(t, fields+": has Retry-After", w.Header().Get("Retry-After") == "1", want == 503)
	}
	newSite(t, options, "name: r, limits: 9/h, key: jwt:sub, on_missing_key: ip").expect([]int{200}, "/")
}
