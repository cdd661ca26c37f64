package link

import (
	"sync/atomic"

	"github.com/weir/weir/allocation"
)

// A Clock is a node's estimate of the ledger's clock. It is safe for concurrent use.
type Clock struct{ ahead atomic.Int64 }

// Guess sets how far the ledger's clock is ahead of the node's, until an answer says otherwise.
func (c *Clock) Guess(ahead allocation.Micros) { c.ahead.Store(int64(ahead)) }

// Ahead returns the ledger's clock less the node's.
func (c *Clock) Ahead() allocation.Micros { return allocation.Micros(c.ahead.Load()) }

// Observe takes in that the ledger's clock showed an instant between sent and now. It moves
// the estimate only as far as that proves it wrong, so a slow answer does not spoil it.
func (c *Clock) Observe(instant, sent, now allocation.Micros) {
	c.Guess(min(max(c.Ahead(), instant-now), instant-sent))
}
