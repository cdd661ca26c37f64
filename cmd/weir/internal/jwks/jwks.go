// Package jwks follows the signing keys that an issuer publishes as a JSON Web Key Set.
package jwks

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/time/rate"
)

const (
	// refreshInterval is how long a key that the issuer has withdrawn may still be believed.
	refreshInterval = time.Minute
	// unknownKeyInterval spaces out the fetches for unknown key ids, which anyone can send.
	unknownKeyInterval = 5 * time.Second
	fetchTimeout       = 5 * time.Second
)

// Methods returns the algorithms to accept. HMAC is not among them, since a published
// secret would let anyone sign.
func Methods() []string {
	return []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}
}

// Follow fetches the keys at url, and keeps them current until ctx ends. The first fetch
// must succeed. A later one that fails is logged, and leaves the keys as they were.
func Follow(ctx context.Context, client *http.Client, url string, log *slog.Logger) (jwt.Keyfunc, error) {
	stored, err := jwkset.NewStorageFromHTTP(url, jwkset.HTTPClientStorageOptions{
		Ctx: ctx, Client: client, HTTPTimeout: fetchTimeout, RefreshInterval: refreshInterval,
		// Only the keys are used, so a flaw in the certificate beside one need not refuse the set.
		ValidateOptions: jwkset.JWKValidateOptions{SkipAll: true},
		RefreshErrorHandler: func(_ context.Context, err error) {
			log.Warn("the JWKS could not be fetched, so the last keys stay in use", "error", err)
		},
	})
	if err != nil {
		return nil, err
	}
	if keys, err := stored.KeyReadAll(ctx); err != nil || len(keys) == 0 {
		return nil, errors.Join(err, errors.New("the answer holds no keys; give the jwks_uri of the issuer's OpenID configuration"))
	}
	// This client fetches the set again whenever it is asked for a key that it lacks.
	fetching, err := jwkset.NewHTTPClient(jwkset.HTTPClientOptions{
		HTTPURLs: map[string]jwkset.Storage{url: stored}, RefreshUnknownKID: rate.NewLimiter(rate.Inf, 0), RateLimitWaitMax: fetchTimeout,
	})
	if err != nil {
		return nil, err
	}
	keys, err := keyfunc.New(keyfunc.Options{
		Ctx: ctx, UseWhitelist: []jwkset.USE{jwkset.UseSig, ""},
		Storage: &rotation{Storage: stored, fetching: fetching, fetches: rate.Sometimes{Interval: unknownKeyInterval}},
	})
	if err != nil {
		return nil, err
	}
	return keys.Keyfunc, nil
}

// A rotation has all the requests with a new key wait for one fetch. The library's own
// rate limit would refuse those that arrive during it. A known key never waits.
type rotation struct {
	jwkset.Storage
	fetching jwkset.Storage
	fetches  rate.Sometimes
}

func (r *rotation) KeyRead(ctx context.Context, id string) (jwkset.JWK, error) {
	if key, err := r.Storage.KeyRead(ctx, id); !errors.Is(err, jwkset.ErrKeyNotFound) {
		return key, err
	}
	r.fetches.Do(func() { _, _ = r.fetching.KeyRead(ctx, id) }) // it logs a failed fetch itself
	return r.Storage.KeyRead(ctx, id)
}
