package grpclimit

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/policy"
)

// A Call is what the functions in Options are given.
type Call struct {
	// Context has the call's metadata and peer.
	Context context.Context
	// Method is the full name, "/package.Service/Method".
	Method string
	// Request is a unary call's message, and nil for a stream. In the rate limit
	// service it is the *RateLimitDescriptor that the rule matched.
	Request any
}

// Options supplies what a policy file cannot. The zero value serves any policy that
// has no jwt: or func: source. Its maps must not change once it is in use.
type Options struct {
	// TrustedProxies are the networks whose ForwardedHeader is believed. With none,
	// a client's address is the socket's peer. A Unix socket's peer is 0.0.0.0.
	TrustedProxies []netip.Prefix
	// ForwardedHeader is the metadata that those proxies write. The default is
	// x-forwarded-for.
	ForwardedHeader string

	// VerifyJWT returns the claims of a bearer token, for jwt:CLAIM, or an error if
	// it is not to be believed. httplimit.NewJWTVerifier makes one.
	VerifyJWT func(token string) (claims map[string]any, err error)
	// JWTFrom lists the headers and cookies that may hold a token, beside authorization.
	JWTFrom []policy.Source

	// KeyFuncs are the functions that a rule's key names as func:NAME. An empty
	// result is a missing key.
	KeyFuncs map[string]func(Call) string
	// PlanFuncs serve plan_from. A result that names no plan gives the rule's own.
	PlanFuncs map[string]func(Call) string
	// CostFuncs serve cost_from. Without ok, the rule's cost applies.
	CostFuncs map[string]func(Call) (cost int64, ok bool)
	// LimitFuncs serve limits_from. With no limits, the call's plan applies.
	LimitFuncs map[string]func(Call) []policy.Limit

	// OmitEnvoyHeaders keeps the X-RateLimit and RateLimit headers out of the rate limit
	// service's answers. Set it if Envoy writes its own, with enable_x_ratelimit_headers.
	OmitEnvoyHeaders bool

	// Logger hears of rules that cannot be applied. Nil means slog.Default.
	Logger *slog.Logger
}

// Check returns an error that names each function or JWT key that p's gRPC and
// Envoy rules need and o lacks. Call it to refuse such a policy before it is in force.
func (o Options) Check(p *policy.Policy) error {
	calls, envoy := o.callProtocol(), o.envoyProtocol()
	return errors.Join(calls.Check(p), envoy.Check(p))
}

func (o Options) funcs() gateway.Protocol[Call] {
	return gateway.Protocol[Call]{KeyFuncs: o.KeyFuncs, PlanFuncs: o.PlanFuncs, CostFuncs: o.CostFuncs, LimitFuncs: o.LimitFuncs}
}

func (o Options) callProtocol() gateway.Protocol[Call] {
	proxies := gateway.NewProxies(o.TrustedProxies, o.ForwardedHeader)
	p := o.funcs()
	p.Serves = func(m *policy.Match) bool { return m.Domain == "" && len(m.Methods)+len(m.Paths) == 0 }
	p.Header, p.VerifyJWT, p.JWTFrom, p.SeesEnd = Call.metadata, o.VerifyJWT, o.JWTFrom, true
	p.Lend = func(c Call, key, value any) Call {
		c.Context = context.WithValue(c.Context, key, value)
		return c
	}
	p.Address = func(c Call) netip.Addr {
		var remote string
		if from, ok := peer.FromContext(c.Context); ok && from.Addr != nil {
			remote = from.Addr.String()
		}
		return proxies.Client(remote, c.metadata(proxies.Header))
	}
	return p
}

func (c Call) metadata(name string) []string {
	if name == "Host" {
		return []string{gateway.HostName(c.authority())}
	}
	return metadata.ValueFromIncomingContext(c.Context, strings.ToLower(name))
}

func (c Call) authority() string {
	return strings.Join(metadata.ValueFromIncomingContext(c.Context, ":authority"), "") // there is at most one
}
