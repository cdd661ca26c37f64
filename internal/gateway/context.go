package gateway

import (
	"context"

	"github.com/weir/weir/node"
)

// A Context carries a request's Ticket to its handler, in one allocation.
type Context struct {
	context.Context
	Ticket Ticket

	onSettle func(rule string, cost int64)
}

type contextKey struct{}

// Value returns c itself, or the request's tokens, for this package's keys.
func (c *Context) Value(key any) any {
	if key == (contextKey{}) {
		return c
	}
	if key == (tokenKey{}) && c.Ticket.tokens != nil {
		return c.Ticket.tokens
	}
	return c.Context.Value(key)
}

// WithDecision returns a context with a decision that no node took. onSettle may be nil.
func WithDecision(ctx context.Context, d node.Decision, onSettle func(rule string, cost int64)) context.Context {
	return &Context{Context: ctx, Ticket: Ticket{Decision: d}, onSettle: onSettle}
}

// Decision returns the innermost decision in ctx, or that of a request with no limit.
func Decision(ctx context.Context) node.Decision {
	if c, ok := ctx.Value(contextKey{}).(*Context); ok {
		return c.Ticket.Decision
	}
	return node.Reservations(nil).Decision()
}

// Settle settles a rule in the innermost ticket of ctx that has it, and reports
// whether there was one.
func Settle(ctx context.Context, rule string, cost int64) bool {
	c, ok := ctx.Value(contextKey{}).(*Context)
	if ok && c.onSettle != nil {
		c.onSettle(rule, cost)
		return true
	}
	return ok && (c.Ticket.settle(rule, cost) || Settle(c.Context, rule, cost))
}
