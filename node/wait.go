package node

import (
	"context"

	"github.com/weir/weir/internal/engine"
)

// Wait is WaitN with a cost of 1.
func (r *Rule) Wait(ctx context.Context, key string) Decision { return r.WaitN(ctx, key, 1) }

// WaitN is AllowN for a caller that would rather be late than denied. The requests of a
// key wait in order, on this node, within the rule's queue bounds and the context's
// deadline. One that cannot be admitted in time is denied as soon as that is known, and
// one whose context ends costs nothing. A leaky bucket's Delay has been served when WaitN
// returns. Rules that degrade or shadow never queue.
func (r *Rule) WaitN(ctx context.Context, key string, cost int64) Decision {
	return r.state.node.reserve(ctx, []Check{r.Check(key, cost)}, engine.AlwaysQueue, false).Decision()
}

// WaitAll is ReserveAll that does as each rule says: it queues like WaitN for
// those with on_breach: delay, and serves any leaky bucket's Delay.
func (n *Node) WaitAll(ctx context.Context, checks ...Check) Reservations {
	return n.reserve(ctx, checks, engine.QueueByRule, false)
}
