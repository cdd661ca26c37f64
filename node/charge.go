package node

import (
	"context"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
)

// Charge records a cost that no decision admitted, as debt if it does not fit. A
// negative cost is a refund to the current windows, and takes the key's use no
// lower than zero. Charge does not wait for Redis: other nodes see the change
// after the key's next sync.
func (r *Rule) Charge(key string, cost int64) {
	r.limiter.Charge(r.canonical(key), allocation.Tokens(cost), r.state.node.now())
}

// Peek decides a request whose cost will be reported later, and spends nothing.
// It denies a key that has nothing left or, under charge: always, one that is in
// debt. It asks Redis each time, since what other nodes have charged would
// otherwise never reach this one. If the answer takes longer than MaxWait, it
// decides as the node would for a cost of 1, and sets Fallback. An approximate rule
// always decides that way, and is no fallback.
func (r *Rule) Peek(ctx context.Context, key string) (d Decision) {
	key = r.canonical(key)
	began := time.Since(r.state.node.epoch)
	result := &r.call(ctx, key, 0, engine.Request{Purpose: engine.Peek}).Result
	r.explain(&d, result)
	d.describeTiers(result, key, nil)
	r.record(ctx, &d, sourceOf(result), key, 0, began)
	return d
}
