package httplimit

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/policy"
)

// Options supplies what a policy file cannot. The zero value serves any policy that
// has no jwt: or func: source. Its maps must not change once it is in use.
type Options struct {
	// TrustedProxies are the networks whose ForwardedHeader is believed. With none,
	// a client's address is the socket's peer. A Unix socket's peer is 0.0.0.0.
	TrustedProxies []netip.Prefix
	// ForwardedHeader is the one header that those proxies write: X-Forwarded-For,
	// which is the default, Forwarded, or one that holds an address, as X-Real-IP does.
	ForwardedHeader string

	// VerifyJWT returns the claims of a token, for jwt:CLAIM, or an error if it is not to
	// be believed. It is called at most once for each token of a request. See NewJWTVerifier
	// and ErrJWTKeysUnavailable. The functions below get the same claims from Claims.
	VerifyJWT func(token string) (claims map[string]any, err error)
	// JWTFrom lists the cookies, query parameters and headers that may hold a token, beside
	// the Authorization header. A browser's WebSocket cannot set that one.
	JWTFrom []policy.Source

	// KeyFuncs are the functions that a rule's key names as func:NAME. An empty
	// result is a missing key. Any of the functions below may read the request's
	// Body, if it leaves another in its place.
	KeyFuncs map[string]func(*http.Request) string
	// PlanFuncs serve plan_from. A result that names no plan gives the rule's own.
	PlanFuncs map[string]func(*http.Request) string
	// CostFuncs serve cost_from. Without ok, the rule's cost applies.
	CostFuncs map[string]func(*http.Request) (cost int64, ok bool)
	// LimitFuncs serve limits_from. With no limits, the request's plan applies.
	LimitFuncs map[string]func(*http.Request) []policy.Limit

	// MaxParsedBodyBytes is the largest body that a rule with a body: source reads into
	// memory. A larger one gets 413. Zero or less means 1 MiB.
	MaxParsedBodyBytes int64

	// CountAll makes every admitted request stay charged, whatever a rule's count
	// says. Set it where the handler's status is not the one that the client gets,
	// as in forward auth. A rule with settle_from, in_flight or a body: source then
	// cannot be applied.
	CountAll bool

	// Deny answers each refused request, in place of Denial.ServeHTTP. The limit
	// headers and Retry-After are already set.
	Deny func(http.ResponseWriter, *http.Request, Denial)

	// CORSOrigins are the origins, such as "https://app.example.com", whose scripts may
	// read a denial and its limit headers. "*" stands for all, but browsers do not
	// accept it for a request with cookies.
	CORSOrigins []string

	// Logger hears of rules that cannot be applied. Nil means slog.Default.
	Logger *slog.Logger
}

// Check returns an error that names each function or JWT key that p's HTTP rules
// need and o lacks. Call it to refuse such a policy before it is in force.
func (o Options) Check(p *policy.Policy) error {
	protocol := o.protocol()
	return protocol.Check(p)
}

func (o Options) protocol() gateway.Protocol[*http.Request] {
	proxies := gateway.NewProxies(o.TrustedProxies, o.ForwardedHeader)
	p := gateway.Protocol[*http.Request]{
		Serves: func(m *policy.Match) bool { return m.Domain == "" && len(m.GRPCMethods) == 0 },
		Header: func(r *http.Request, name string) []string {
			if name == "Host" { // which net/http takes out of the headers
				return []string{gateway.HostName(r.Host)}
			}
			return r.Header[name]
		},
		Query:        func(r *http.Request, name string) []string { return gateway.QueryValues(r.URL.RawQuery, name) },
		Address:      func(r *http.Request) netip.Addr { return proxies.Client(r.RemoteAddr, r.Header[proxies.Header]) },
		AddressTexts: func(r *http.Request) (string, []string) { return r.RemoteAddr, r.Header[proxies.Header] },
		Path:         func(r *http.Request) string { return gateway.RoutedPath(r.URL) },

		Preflight: gateway.IsPreflight, CORSOrigins: o.CORSOrigins,

		Lend: func(r *http.Request, key, value any) *http.Request {
			return r.WithContext(context.WithValue(r.Context(), key, value))
		},
		Reclaim: func(r, lent *http.Request) { // all that reading the body can change
			r.Body, r.GetBody, r.ContentLength = lent.Body, lent.GetBody, lent.ContentLength
			r.Form, r.PostForm, r.MultipartForm = lent.Form, lent.PostForm, lent.MultipartForm
		},

		ReadsResponses: !o.CountAll, SeesEnd: !o.CountAll,

		VerifyJWT: o.VerifyJWT, JWTFrom: o.JWTFrom,
		KeyFuncs: o.KeyFuncs, PlanFuncs: o.PlanFuncs, CostFuncs: o.CostFuncs, LimitFuncs: o.LimitFuncs,
	}
	if !o.CountAll {
		p.Body = newBodyReader(o.MaxParsedBodyBytes).read
		p.HasBody = func(r *http.Request) bool { return r.ContentLength != 0 && hasBody(r) }
		p.RawQuery = func(r *http.Request) string { return r.URL.RawQuery }
	}
	return p
}
