package httplimit

import (
	"context"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/node"
)

// Decision returns the decision that admitted a request, given the request's
// context. Its OverLimit is set only when a rule with on_breach: degrade had no
// room; shadow rules never show. If no rule applied, it is allowed and has no Tier.
func Decision(ctx context.Context) node.Decision { return gateway.Decision(ctx) }

// Settle replaces what a request was charged under one rule with its true cost, as
// node.Reservation.Settle does, and reports whether that rule applied to it. Only
// the first settlement counts, and a status that the rule does not count is one.
// It may be called from any goroutine, also after the handler has returned.
func Settle(ctx context.Context, rule string, cost int64) bool {
	return gateway.Settle(ctx, rule, cost)
}

// Claims returns the claims of the request's first valid token, as Options.VerifyJWT gave
// them, or nil if it has none. They are in the context that the functions in
// Options get, and in the handler's if a rule applied. The map must not be changed.
func Claims(ctx context.Context) map[string]any { return gateway.Claims(ctx) }

// WithDecision returns a context for a handler's unit test, which then needs no
// node: Decision returns d, and Settle calls onSettle unless that is nil.
func WithDecision(ctx context.Context, d node.Decision, onSettle func(rule string, cost int64)) context.Context {
	return gateway.WithDecision(ctx, d, onSettle)
}
