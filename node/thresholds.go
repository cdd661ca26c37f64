package node

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/syncer"
)

// A Threshold says that a key has used one of its rule's NotifyAt levels of a quota.
type Threshold struct {
	// ID is the same whenever this rule, key, tier, level and period is delivered.
	ID   string
	Rule string
	// Key is empty unless the rule has ShowKeys. KeyID is what [Rule.KeyID] returns for it.
	Key, KeyID string
	Tier       policy.Rate
	Level      policy.Percent
	// Used and Limit are as the ledger had them when it found the level reached.
	Used, Limit            int64
	PeriodStart, PeriodEnd time.Time
	// Context ends when the node has closed. If that is before OnThreshold returns, the
	// threshold counts as not delivered, and goes to another node.
	Context context.Context
}

const (
	maxDeliveries = 64
	// maxOwnCrossings bounds the thresholds of the node's own ledger that wait for a delivery.
	maxOwnCrossings = 1 << 20
	claimEvery      = 5 * time.Second
	claimTimeout    = 3 * time.Second
	// deliveryGrace is how long Close waits for deliveries.
	deliveryGrace = time.Second
)

// A notifier hands thresholds to OnThreshold. Redis queues them in the script call that
// charges the key, and keeps each until a node has delivered it.
type notifier struct {
	node    *Node
	handle  func(Threshold)
	ctx     context.Context
	stop    context.CancelFunc
	wake    chan struct{}
	closing atomic.Bool
	busy    atomic.Int64 // claims in hand
	running sync.WaitGroup

	mu  sync.Mutex
	own []allocation.Crossing // from the node's own ledger
}

// startNotifier returns nil if there is nobody to notify. Such a notifier does nothing.
func startNotifier(n *Node, handle func(Threshold)) *notifier {
	if handle == nil {
		return nil
	}
	nf := &notifier{node: n, handle: handle, wake: make(chan struct{}, 1)}
	nf.ctx, nf.stop = context.WithCancel(context.Background())
	nf.running.Go(nf.run)
	return nf
}

func (nf *notifier) add(crossings []allocation.Crossing) {
	if nf == nil || len(crossings) == 0 {
		return
	}
	nf.mu.Lock()
	defer nf.mu.Unlock()
	if len(nf.own) >= maxOwnCrossings {
		nf.node.log.Error("weir: thresholds dropped, because OnThreshold is too slow", "count", len(crossings))
		return
	}
	nf.own = append(nf.own, crossings...)
	signal(nf.wake)
}

func (nf *notifier) run() {
	var poll <-chan time.Time
	if nf.node.syncer != nil {
		poll = time.Tick(claimEvery)
	}
	for more := false; more || !nf.closing.Load(); {
		polled := false
		select {
		case <-nf.ctx.Done():
			return
		case <-nf.wake:
		case <-poll:
			polled = true
		}
		room := maxDeliveries - int(nf.busy.Load())
		var claims []syncer.Claim
		if poll == nil {
			claims, more = nf.takeOwn(room)
		} else if more = (more || polled) && !nf.closing.Load(); more && room > 0 {
			claims = nf.claim(room)
			more = len(claims) == room
		}
		nf.dispatch(claims)
	}
}

func (nf *notifier) takeOwn(room int) (claims []syncer.Claim, more bool) {
	nf.mu.Lock()
	defer nf.mu.Unlock()
	for ; len(claims) < room && len(nf.own) > 0; nf.own = nf.own[1:] {
		claims = append(claims, syncer.Claim{Crossing: nf.own[0]})
	}
	return claims, len(nf.own) > 0
}

func (nf *notifier) claim(room int) []syncer.Claim {
	n := nf.node
	if !slices.ContainsFunc(n.Policy().Rules, func(r policy.Rule) bool { return len(r.NotifyAt) > 0 }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(nf.ctx, claimTimeout)
	defer cancel()
	claims, err := n.syncer.ClaimCrossings(ctx, room)
	if err != nil && nf.ctx.Err() == nil && !n.storeState().down { // an outage is logged once
		n.log.Warn("weir: thresholds could not be read from Redis, and wait there", "error", err)
	}
	return claims
}

// dispatch delivers the claims of each key in the order of their levels, and the keys side by side.
func (nf *notifier) dispatch(claims []syncer.Claim) {
	nf.busy.Add(int64(len(claims)))
	slices.SortFunc(claims, func(a, b syncer.Claim) int { return cmp.Compare(a.Level, b.Level) })
	last := make(map[[16]byte]chan struct{})
	for _, c := range claims {
		before, done := last[c.ID], make(chan struct{})
		last[c.ID] = done
		nf.running.Go(func() {
			if before != nil {
				<-before
			}
			nf.handle(nf.threshold(&c.Crossing))
			close(done)
		})
		nf.running.Go(func() {
			nf.hold(&c, done)
			nf.busy.Add(-1)
			signal(nf.wake)
		})
	}
}

// hold keeps a claim from other nodes until it is delivered, and then settles it. While
// Redis is away it keeps trying, since the threshold would otherwise be repeated.
func (nf *notifier) hold(c *syncer.Claim, delivered <-chan struct{}) {
	redis := nf.node.syncer
	if redis == nil {
		<-delivered
		return
	}
	for {
		select {
		case <-nf.ctx.Done():
			return
		case <-delivered:
			if delivered = nil; redis.Settle(nf.ctx, c) == nil {
				return
			}
		case <-time.After(claimEvery):
			if delivered != nil {
				_ = redis.Renew(nf.ctx, c) // at worst the threshold is repeated
			} else if redis.Settle(nf.ctx, c) == nil {
				return
			}
		}
	}
}

func (nf *notifier) threshold(c *allocation.Crossing) Threshold {
	spec, _ := nf.node.Policy().Rule(c.Rule)
	row := newUsageRow(&c.PeriodUse, spec.ShowKeys)
	id := allocation.NewKeyID(c.Rule, fmt.Sprintf("%s %d %d %d", row.ID, c.Tier, c.End, c.Level))
	return Threshold{
		ID: hex.EncodeToString(id[:]), Rule: c.Rule, Key: row.Key, KeyID: row.ID,
		Tier: policy.Rate{Count: int64(c.Limit), Per: c.Tier.Period().Duration()}, Level: policy.Percent(c.Level),
		Used: row.Used, Limit: int64(c.Limit), PeriodStart: row.PeriodStart, PeriodEnd: row.PeriodEnd, Context: nf.ctx,
	}
}

// close does not wait beyond deliveryGrace for a handler that ignores its context.
func (nf *notifier) close() {
	if nf == nil {
		return
	}
	defer nf.stop()
	nf.closing.Store(true)
	signal(nf.wake)
	done := make(chan struct{})
	go func() {
		nf.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(deliveryGrace):
	}
}
