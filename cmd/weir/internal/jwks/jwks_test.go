package jwks_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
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

func TestTheFirstFetchMustGiveKeys(t *testing.T) {
	for body, want := range map[string]string{`{"issuer": "https://issuer.test"}`: "jwks_uri", "<html>": "decode"} {
		var i issuer
		i.body.Store(body)
		_, err := jwks.Follow(t.Context(), &http.Client{Transport: &i}, "https://issuer.test/keys", slog.Default())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", body, err, want)
		}
	}
}
