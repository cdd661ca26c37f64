// Package jwtverify holds tokens to the same requirements, wherever their keys come from.
package jwtverify

import (
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// Requirements are what a token must meet beside its signature. An empty Issuer or
// Audience allows any.
type Requirements struct {
	Issuer, Audience string
	// Leeway allows for clocks that differ, in checking exp and nbf.
	Leeway time.Duration
}

// Verifier returns a function that gives the claims of a token, if it meets the
// requirements and is signed by one of the methods with a key from keyFor.
func (r Requirements) Verifier(methods []string, keyFor jwt.Keyfunc) func(token string) (map[string]any, error) {
	options := []jwt.ParserOption{jwt.WithValidMethods(methods), jwt.WithJSONNumber(), jwt.WithLeeway(r.Leeway), jwt.WithIssuer(r.Issuer)}
	if r.Audience != "" {
		options = append(options, jwt.WithAudience(r.Audience))
	}
	parser := jwt.NewParser(options...)
	return func(token string) (map[string]any, error) {
		claims := jwt.MapClaims{}
		if _, err := parser.ParseWithClaims(token, claims, keyFor); err != nil {
			return nil, err
		}
		return claims, nil
	}
}
