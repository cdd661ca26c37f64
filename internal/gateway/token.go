package gateway

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"sync"
)

const maxTokenBytes = 16 << 10

// A token is a request's bearer token. It is verified once, when a rule, a function or
// the handler first asks for its claims.
type token struct {
	text   string
	verify func(string) (map[string]any, error)

	once     sync.Once
	verified map[string]any
}

type tokenKey struct{}

func (t *token) claims() map[string]any {
	t.once.Do(func() {
		if t.text == "" || len(t.text) > maxTokenBytes {
			return
		}
		if claims, err := t.verify(t.text); err == nil {
			t.verified = claims
		}
	})
	return t.verified
}

// Claims returns the claims of the token in ctx, or nil if there is no valid one.
func Claims(ctx context.Context) map[string]any {
	if t, ok := ctx.Value(tokenKey{}).(*token); ok {
		return t.claims()
	}
	return nil
}

// bearerToken returns the token in the lines of an Authorization header, if they agree.
func bearerToken(lines []string) string {
	if len(lines) == 0 || differ(lines) {
		return ""
	}
	credentials := strings.TrimSpace(lines[0])
	if i := strings.IndexAny(credentials, " \t"); i > 0 && strings.EqualFold(credentials[:i], "Bearer") {
		return strings.TrimSpace(credentials[i:])
	}
	return ""
}

// findClaim returns the claim of a name or, failing that, of a path such as "org.id".
func findClaim(claims map[string]any, name string) any {
	if value := claims[name]; value != nil {
		return value
	}
	if outer, inner, nested := strings.Cut(name, "."); nested {
		if object, ok := claims[outer].(map[string]any); ok {
			return findClaim(object, inner)
		}
	}
	return nil
}

// claimText returns a claim as text, or "" if it is an array, an object or absent.
func claimText(claim any) string {
	switch value := claim.(type) {
	case string:
		return value
	case json.Number:
		return value.String()
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64)
	case bool:
		return strconv.FormatBool(value)
	}
	return ""
}

// claimTexts returns the items of an array, or any other claim as the only one.
func claimTexts(claim any) (texts []string) {
	switch items := claim.(type) {
	case []string:
		return items
	case []any:
		for _, item := range items {
			texts = append(texts, claimText(item))
		}
		return texts
	}
	return []string{claimText(claim)}
}
