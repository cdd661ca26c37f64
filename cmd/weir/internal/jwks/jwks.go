// Package jwks follows the signing keys that an issuer publishes as a JSON Web Key Set.
//
// Only an answer with a usable signing key replaces the keys, so an issuer that fails, in
// whatever way, locks out nobody whose key was known.
package jwks

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/weir/weir/httplimit"
)

const (
	// refreshInterval is how long a key that the issuer has withdrawn may still be believed.
	refreshInterval = time.Minute
	// retryInterval takes its place until the first keys have come.
	retryInterval = time.Second
	// unknownKeyInterval spaces out the fetches for unknown key ids, which anyone can send.
	unknownKeyInterval = 5 * time.Second
	fetchTimeout       = 5 * time.Second
	// startupWait is how long a silent issuer holds up the routes that need no token.
	startupWait = time.Second
	maxSetBytes = 4 << 20
)

// Methods returns the algorithms to accept. HMAC is not among them, since a published
// secret would let anyone sign.
func Methods() []string {
	return []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}
}

// Follow fetches the keys at an address, and keeps them current until ctx ends. Until it has
// any, the function that it returns fails with httplimit.ErrJWTKeysUnavailable. Follow itself
// fails only for an address that no retry can mend.
func Follow(ctx context.Context, client *http.Client, address string, log *slog.Logger) (jwt.Keyfunc, error) {
	if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, errors.New("the URL must be like https://HOST/PATH")
	}
	f := &follower{
		client: client, address: address, log: log, tried: make(chan struct{}),
		unknownKeys: rate.Sometimes{Interval: unknownKeyInterval}, warnings: rate.Sometimes{Interval: refreshInterval},
	}
	first := make(chan error, 1)
	go func() {
		first <- f.refresh(ctx)
		close(f.tried)
		f.keepCurrent(ctx)
	}()
	select {
	case err := <-first:
		if errors.Is(err, errConfiguration) {
			return nil, err
		}
	case <-time.After(startupWait):
	}
	return func(token *jwt.Token) (any, error) { return f.keysFor(ctx, token) }, nil
}

type follower struct {
	client  *http.Client
	address string
	log     *slog.Logger

	keys        atomic.Pointer[keySet] // nil until a fetch has succeeded
	tried       chan struct{}          // closed when the first fetch has ended
	fetches     singleflight.Group
	unknownKeys rate.Sometimes

	// The rest belongs to the fetch that is under way.
	published []byte // the answer that keys came from
	failing   bool
	warnings  rate.Sometimes
}

func (f *follower) keepCurrent(ctx context.Context) {
	for {
		pause := refreshInterval
		if f.keys.Load() == nil {
			pause = retryInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			_ = f.refresh(ctx) // which logs its failure
		}
	}
}

// keysFor has all the requests with a new key wait for one fetch. A known key never waits.
func (f *follower) keysFor(ctx context.Context, token *jwt.Token) (jwt.VerificationKeySet, error) {
	<-f.tried
	keys := f.keys.Load()
	if keys == nil {
		return jwt.VerificationKeySet{}, httplimit.ErrJWTKeysUnavailable
	}
	id, _ := token.Header["kid"].(string)
	if id != "" && !keys.has(id) {
		f.unknownKeys.Do(func() { _ = f.refresh(ctx) })
		keys = f.keys.Load()
	}
	return keys.candidates(id, token.Method.Alg()), nil
}

// refresh joins a fetch that is under way, so that no older answer can replace a newer one.
func (f *follower) refresh(ctx context.Context) error {
	_, err, _ := f.fetches.Do("", func() (any, error) {
		err := f.replaceKeys(ctx)
		if ctx.Err() == nil {
			f.report(err)
		}
		return nil, err
	})
	return err
}

func (f *follower) replaceKeys(ctx context.Context) error {
	published, err := f.fetch(ctx)
	if err != nil || f.published != nil && bytes.Equal(published, f.published) {
		return err
	}
	keys, flaws, err := parseSet(published)
	if err != nil {
		return errors.Join(err, flaws)
	}
	if flaws != nil {
		f.log.Warn("some keys of the JWKS cannot be read, and are left out", "error", flaws)
	}
	f.published = published
	f.keys.Store(&keys)
	return nil
}

func (f *follower) fetch(ctx context.Context) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, f.address, nil)
	if err != nil {
		return nil, err
	}
	response, err := f.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the issuer answered with the status %d", response.StatusCode)
	}
	published, err := io.ReadAll(io.LimitReader(response.Body, maxSetBytes+1))
	if len(published) > maxSetBytes {
		return nil, fmt.Errorf("the answer is larger than %d bytes", maxSetBytes)
	}
	return published, err
}

// report logs when fetches begin to fail, now and then while they do, and when they stop.
func (f *follower) report(err error) {
	switch {
	case err == nil && f.failing:
		f.log.Info("the JWKS was fetched")
		f.warnings = rate.Sometimes{Interval: refreshInterval}
	case err != nil && f.keys.Load() == nil:
		f.warnings.Do(func() {
			f.log.Error("the JWKS could not be fetched, so requests whose token a rule needs get 503; trying again", "error", err)
		})
	case err != nil:
		f.warnings.Do(func() { f.log.Warn("the JWKS could not be fetched, so the last keys stay in use", "error", err) })
	}
	f.failing = err != nil
}
