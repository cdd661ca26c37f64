package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/policy"
)

const (
	maxTokenBytes = 16 << 10
	// maxTokens bounds the signatures that one request can have checked.
	maxTokens = 4
)

// ErrKeysUnavailable is how a verifier says that it cannot tell whether a token is valid.
var ErrKeysUnavailable = errors.New("the keys that verify tokens are not available")

// tokens are those of one request: usually one, but a browser may send a cookie beside a
// bearer token. They are verified once, when a rule, a function or the handler first asks.
type tokens struct {
	texts []string
	// ambiguous says that a server might find a token that is not among texts.
	ambiguous bool
	verify    func(string) (map[string]any, error)

	once        sync.Once
	verified    []map[string]any
	unavailable bool
	// unanswered counts the calls of valid that got nothing for lack of keys.
	unanswered atomic.Int32

	// These back the slices, to save most requests two allocations.
	oneText     [1]string
	oneVerified [1]map[string]any
}

type tokenKey struct{}

// tokensOf finds a request's tokens, in Authorization and then in JWTFrom.
func (p *Protocol[R]) tokensOf(request R) *tokens {
	lines := p.Header(request, "Authorization")
	t := &tokens{verify: p.VerifyJWT, ambiguous: differ(lines)}
	t.texts, t.verified = t.oneText[:0], t.oneVerified[:0]
	t.add(bearerToken(lines))
	for _, from := range p.JWTFrom {
		switch {
		case from.Kind == policy.FromHeader:
			t.addOnly(p.Header(request, textproto.CanonicalMIMEHeaderKey(from.Name)))
		case from.Kind == policy.FromQuery && p.Query != nil:
			t.addOnly(p.Query(request, from.Name))
		case from.Kind == policy.FromCookie:
			// A browser sends a cookie of the name for each path and domain that has set one.
			carrier := http.Request{Header: http.Header{"Cookie": p.Header(request, "Cookie")}}
			for _, cookie := range carrier.CookiesNamed(from.Name) {
				text, _ := url.QueryUnescape(cookie.Value) // no token has a stray "%"
				t.add(withoutScheme(text))
			}
		}
	}
	return t
}

// addOnly takes the values of a place that should have one.
func (t *tokens) addOnly(values []string) {
	if differ(values) {
		t.ambiguous = true
	} else if len(values) > 0 {
		t.add(withoutScheme(values[0]))
	}
}

func (t *tokens) add(text string) {
	switch {
	case text == "" || len(text) > maxTokenBytes || slices.Contains(t.texts, text):
	case len(t.texts) == maxTokens:
		t.ambiguous = true
	default:
		t.texts = append(t.texts, text)
	}
}

// valid returns the claims of each token that is.
func (t *tokens) valid() []map[string]any {
	t.once.Do(func() {
		for _, text := range t.texts {
			claims, err := t.verify(text)
			if t.unavailable = t.unavailable || errors.Is(err, ErrKeysUnavailable); err == nil {
				t.verified = append(t.verified, claims)
			}
		}
	})
	if t.unavailable {
		t.unanswered.Add(1)
	}
	return t.verified
}

// unansweredCalls is zero for nil, which is the tokens of a program that verifies none.
func (t *tokens) unansweredCalls() int32 {
	if t == nil {
		return 0
	}
	return t.unanswered.Load()
}

// Claims returns the claims of the first valid token in ctx, or nil if there is none.
func Claims(ctx context.Context) map[string]any {
	if t, ok := ctx.Value(tokenKey{}).(*tokens); ok {
		if valid := t.valid(); len(valid) > 0 {
			return valid[0]
		}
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

// withoutScheme drops the word Bearer, which some clients write wherever they put a token.
func withoutScheme(text string) string {
	if token := bearerToken([]string{text}); token != "" {
		return token
	}
	return strings.TrimSpace(text)
}

// CheckTokenSource refuses a source in which no token can be.
func CheckTokenSource(s policy.Source) error {
	if s.Kind != policy.FromHeader && s.Kind != policy.FromCookie && s.Kind != policy.FromQuery {
		return fmt.Errorf("%q is no place for a token; write cookie:NAME, query:NAME or header:NAME", s.String())
	}
	_, err := policy.ParseSource(s.String())
	return err
}

// checkJWTFrom returns why an entry of JWTFrom would have no effect.
func (p *Protocol[R]) checkJWTFrom() error {
	for _, from := range p.JWTFrom {
		switch err := CheckTokenSource(from); {
		case err != nil:
			return fmt.Errorf("in Options.JWTFrom, %w", err)
		case from.Kind == policy.FromQuery && p.Query == nil:
			return fmt.Errorf("in Options.JWTFrom, %s cannot be read, because a gRPC call has no query", from)
		case p.VerifyJWT == nil:
			return errors.New("the tokens of Options.JWTFrom need Options.VerifyJWT")
		}
	}
	return nil
}
