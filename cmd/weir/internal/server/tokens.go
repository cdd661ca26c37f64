package server

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/weir/weir/cmd/weir/internal/jwks"
	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/internal/gateway/jwtverify"
	"github.com/weir/weir/policy"
)

// jwtLeeway allows for an issuer's clock that differs from ours.
const jwtLeeway = 30 * time.Second

// tokenSources returns Options.JWTFrom.
func (c *Config) tokenSources() (sources []policy.Source, _ error) {
	for _, text := range c.JWTFrom {
		source, err := policy.ParseSource(strings.TrimSpace(text))
		if err != nil || gateway.CheckTokenSource(source) != nil {
			return nil, fmt.Errorf("--jwt-from: %q is not like cookie:NAME, query:NAME or header:NAME", text)
		}
		sources = append(sources, source)
	}
	return sources, nil
}

// tokenVerifier returns Options.VerifyJWT, which is nil if no flag speaks of tokens.
func (c *Config) tokenVerifier(ctx context.Context, log *slog.Logger) (verify func(string) (map[string]any, error), err error) {
	if c.JWKSURL != "" {
		keyFor, err := jwks.Follow(ctx, http.DefaultClient, strings.TrimSpace(c.JWKSURL), log)
		if err != nil {
			return nil, fmt.Errorf("--jwks-url: %w", err)
		}
		required := jwtverify.Requirements{Issuer: c.JWTIssuer, Audience: c.JWTAudience, Leeway: jwtLeeway}
		return required.Verifier(jwks.Methods(), keyFor), nil
	}
	if c.JWTSecret+c.JWTKey+c.JWTIssuer+c.JWTAudience == "" {
		return nil, nil
	}
	config := httplimit.JWTConfig{
		Secret: []byte(strings.TrimSpace(c.JWTSecret)), Issuer: c.JWTIssuer, Audience: c.JWTAudience, Leeway: jwtLeeway,
	}
	if c.JWTKey != "" {
		if config.PublicKeys, err = os.ReadFile(c.JWTKey); err != nil {
			return nil, fmt.Errorf("--jwt-key: %w", err)
		}
	}
	if verify, err = httplimit.NewJWTVerifier(config); err != nil {
		return nil, fmt.Errorf("--jwks-url, --jwt-secret or --jwt-key: %w", err)
	}
	return verify, nil
}
