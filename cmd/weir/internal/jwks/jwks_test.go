package jwks_test

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/cmd/weir/internal/jwks"
	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/gateway/jwtverify"
)

// An issuer answers fetches in memory, so that tests can run in virtual time.
type issuer struct {
	body    atomic.Value
	fetches atomic.Int64
	// during, if set, runs in each fetch.
	during func()
}

func (i *issuer) RoundTrip(*http.Request) (*http.Response, error) {
	i.fetches.Add(1)
	if i.during != nil {
		i.during()
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(i.body.Load().(string)))}, nil
}

func (i *issuer) publish(keys ...string) { i.body.Store(`{"keys": [` + strings.Join(keys, ",") + `]}`) }

func privateKey(id string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(id))
	return ed25519.NewKeyFromSeed(seed[:])
}

func publicKey(id, use string) string {
	x := base64.RawURLEncoding.EncodeToString(privateKey(id).Public().(ed25519.PublicKey))
	return fmt.Sprintf(`{"kty": "OKP", "crv": "Ed25519", "kid": %q, "use": %q, "x": %q}`, id, use, x)
}

func sign(method jwt.SigningMethod, id string, key any) string {
	token := jwt.New(method)
	token.Header["kid"] = id
	text, err := token.SignedString(key)
	if err != nil {
		panic(err)
	}
	return text
}

func signedBy(id string) string { return sign(jwt.SigningMethodEdDSA, id, privateKey(id)) }

// follow returns a function that fails the test unless a token is believed, or not, as wanted.
func follow(t *testing.T, i *issuer, log io.Writer) func(what, token string, want bool) {
	t.Helper()
	keyFor, err := jwks.Follow(t.Context(), &http.Client{Transport: i}, "https://issuer.test/keys", slog.New(slog.NewTextHandler(log, nil)))
	if err != nil {
		t.Fatal(err)
	}
	verify := jwtverify.Requirements{}.Verifier(jwks.Methods(), keyFor)
	return func(what, token string, want bool) {
		t.Helper()
		if _, err := verify(token); (err == nil) != want {
			t.Errorf("%s: got the error %v, want believed to be %t", what, err, want)
		}
	}
}

func TestKeysRotate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var i issuer
		var log strings.Builder
		i.publish(publicKey("old", "sig"))
		believes := follow(t, &i, &log)
		believes("the first key", signedBy("old"), true)

		i.publish(publicKey("old", "sig"), publicKey("new", ""))
		believes("a new key, at once", signedBy("new"), true)

		i.publish(publicKey("new", ""))
		time.Sleep(61 * time.Second)
		believes("a withdrawn key", signedBy("old"), false)

		i.body.Store("<h1>Down for maintenance</h1>")
		time.Sleep(time.Hour)
		synctest.Wait()
		believes("a known key, while the issuer is down", signedBy("new"), true)
		if !strings.Contains(log.String(), "the last keys stay in use") {
			t.Errorf("the log has %q", log.String())
		}
	})
}

func TestRequestsWithANewKeyShareOneFetch(t *testing.T) {
	var i issuer
	var requests sync.WaitGroup
	i.publish(publicKey("old", "sig"))
	believes := follow(t, &i, io.Discard)
	i.publish(publicKey("old", "sig"), publicKey("new", "sig"))
	i.during = func() {
		for range 20 {
			requests.Go(func() { believes("a request that came during the fetch", signedBy("new"), true) })
		}
		believes("a known key, without waiting", signedBy("old"), true)
	}
	believes("the first request", signedBy("new"), true)
	requests.Wait()
	if got := i.fetches.Load(); got != 2 {
		t.Errorf("got %d fetches, want the first and one more", got)
	}
}

func TestInventedKeysNeitherFloodTheIssuerNorHideANewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var i issuer
		i.publish(publicKey("old", "sig"))
		believes := follow(t, &i, io.Discard)
		for n := range 200 {
			if n == 140 {
				i.publish(publicKey("new", "sig"))
			}
			believes("an invented key", signedBy(fmt.Sprint(n)), false)
			time.Sleep(100 * time.Millisecond)
		}
		if got := i.fetches.Load(); got != 5 {
			t.Errorf("got %d fetches in 20 s, want the first and one in each 5 s", got)
		}
		believes("the new key", signedBy("new"), true)
	})
}

func TestOnlyPublicSigningKeysCount(t *testing.T) {
	var i issuer
	i.publish(publicKey("a", "sig"), publicKey("b", "enc"), `{"kty": "oct", "kid": "c", "k": "c2VjcmV0"}`)
	believes := follow(t, &i, io.Discard)
	believes("a signing key", signedBy("a"), true)
	believes("another key under its id", sign(jwt.SigningMethodEdDSA, "a", privateKey("b")), false)
	believes("a key for encryption", signedBy("b"), false)
	believes("a published secret", sign(jwt.SigningMethodHS256, "c", []byte("secret")), false)
	believes("no signature", sign(jwt.SigningMethodNone, "a", jwt.UnsafeAllowNoneSignatureType), false)
}

func TestAnAnswerWithoutSigningKeysErasesNone(t *testing.T) {
	for _, answer := range []string{
		`{"error": "maintenance"}`, `{"keys": []}`, `{"keys": null}`, `null`, `[]`, ``, `{"issuer": "https://issuer.test"}`,
		`{"keys": [{"kty": "RSA", "kid": "a"}]}`, `{"keys": [` + publicKey("a", "enc") + `]}`,
		`{"keys": [` + publicKey("b", "sig") + `]}` + strings.Repeat(" ", 4<<20),
	} {
		synctest.Test(t, func(t *testing.T) {
			var i issuer
			var log strings.Builder
			i.publish(publicKey("a", "sig"))
			believes := follow(t, &i, &log)
			i.body.Store(answer)
			time.Sleep(90 * time.Second)
			synctest.Wait()
			believes(fmt.Sprintf("after %.60q", answer), signedBy("a"), true)
			if !strings.Contains(log.String(), "the last keys stay in use") {
				t.Errorf("after %.60q, the log has %q", answer, log.String())
			}
		})
	}
}

// with returns a key with more members.
func with(key, members string) string { return "{" + members + ", " + key[1:] }

func TestOneBadKeyCostsOnlyItsOwnTokens(t *testing.T) {
	var i issuer
	var log strings.Builder
	i.publish(`{"kty": "RSA", "kid": "short", "n": "!"}`, `{"kty": "AKP", "kid": "future"}`, `{"kid": 7}`, `"text"`,
		with(publicKey("a", "sig"), `"x5c": ["bm8gY2VydGlmaWNhdGU="], "x5t": "?"`), with(publicKey("b", "sig"), `"x5c": "no list"`))
	believes := follow(t, &i, &log)
	believes("a key with a bad certificate", signedBy("a"), true)
	believes("a key with a malformed chain", signedBy("b"), true)
	if got := log.String(); !strings.Contains(got, "key 4: ") || strings.Contains(got, "key 5: ") {
		t.Errorf("the log has %q, want the first four keys", got)
	}
}

func TestAnotherKeyWithTheSameIDHidesNothing(t *testing.T) {
	twin := func(use string) string { return strings.Replace(publicKey("twin", use), `"twin"`, `"a"`, 1) }
	for other, signs := range map[string]bool{
		twin("enc"): false, with(twin(""), `"key_ops": ["encrypt"]`): false, with(twin(""), `"alg": "ECDH-ES"`): false,
		with(twin("sig"), `"alg": "RS256"`): false, twin("sig"): true,
	} {
		var i issuer
		i.publish(other, publicKey("a", "sig"), other)
		believes := follow(t, &i, io.Discard)
		believes("the signing key, beside "+other, signedBy("a"), true)
		believes("the same, with no id", sign(jwt.SigningMethodEdDSA, "", privateKey("a")), true)
		believes(other, sign(jwt.SigningMethodEdDSA, "a", privateKey("twin")), signs)
	}
}

func TestAnIssuerThatIsDownAtTheStartIsTriedAgain(t *testing.T) {
	for _, silence := range []time.Duration{0, 4 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			i := issuer{during: func() { time.Sleep(silence) }}
			var log strings.Builder
			i.body.Store(`{"error": "maintenance"}`)
			ctx, stop := context.WithCancel(t.Context())
			defer time.Sleep(silence) // for the last fetch to end
			defer stop()
			began := time.Now()
			keyFor, err := jwks.Follow(ctx, &http.Client{Transport: &i}, "https://issuer.test/keys", slog.New(slog.NewTextHandler(&log, nil)))
			if took := time.Since(began); err != nil || took > time.Second {
				t.Fatalf("got %v after %v", err, took)
			}
			verify := jwtverify.Requirements{}.Verifier(jwks.Methods(), keyFor)
			time.Sleep(30 * time.Second)
			if _, err := verify(signedBy("a")); !errors.Is(err, httplimit.ErrJWTKeysUnavailable) {
				t.Errorf("while it is down: got %v", err)
			}
			i.publish(publicKey("a", "sig"))
			time.Sleep(time.Second + silence)
			synctest.Wait()
			if _, err := verify(signedBy("a")); err != nil {
				t.Errorf("once it is back: got %v", err)
			}
			if got := log.String(); strings.Count(got, "get 503") != 1 || !strings.Contains(got, "the JWKS was fetched") {
				t.Errorf("the log has %q, want the failure once, and its end", got)
			}
		})
	}
}

func TestATokenWaitsForASlowFirstFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := issuer{during: func() { time.Sleep(3 * time.Second) }}
		i.publish(publicKey("a", "sig"))
		follow(t, &i, io.Discard)("the first request", signedBy("a"), true)
	})
}

func TestAnAddressThatCanNeverGiveKeysIsRefused(t *testing.T) {
	for address, want := range map[string]string{"https://issuer.test/.well-known/openid-configuration": "jwks_uri", "issuer.test/keys": "must be like"} {
		synctest.Test(t, func(t *testing.T) {
			var i issuer
			i.body.Store(`{"issuer": "https://issuer.test", "jwks_uri": "https://issuer.test/keys"}`)
			_, err := jwks.Follow(t.Context(), &http.Client{Transport: &i}, address, slog.New(slog.DiscardHandler))
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %q", address, err, want)
			}
		})
	}
}
