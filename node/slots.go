package node

import (
	"context"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/internal/inflight/redisledger"
	"github.com/weir/weir/syncer"
)

// slots is the node's requests in flight, and the real time that their table does without.
type slots struct {
	table   *inflight.Table
	ledger  *redisledger.Ledger // nil without Redis
	wake    chan struct{}
	drained chan struct{}
}

func (s *slots) init(config *Config, id allocation.NodeID, prefix string) (err error) {
	s.wake, s.drained = make(chan struct{}, 1), make(chan struct{}, 1)
	s.table = inflight.NewTable(inflight.Config{Node: id, Alone: config.Redis == nil, Wake: func() { signal(s.wake) }})
	if config.Redis != nil {
		s.ledger, err = redisledger.New(config.Redis, prefix)
	}
	return err
}

// reportSlots keeps Redis told of the node's slots, until the node has closed.
func (n *Node) reportSlots() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-n.driver.ctx.Done():
			return
		case <-n.slots.wake:
		case <-timer.C:
		}
		batches, next := n.slots.table.Step(n.now())
		if n.slots.table.Drained() {
			signal(n.slots.drained)
		}
		for _, batch := range batches {
			n.driver.running.Go(func() { n.exchangeSlots(batch) })
		}
		if timer.Stop(); next != allocation.Never {
			timer.Reset((next - n.now()).Duration())
		}
	}
}

func (n *Node) exchangeSlots(batch *inflight.Batch) {
	ctx, cancel := context.WithDeadline(n.driver.ctx, n.epoch.Add(batch.Deadline.Duration()))
	defer cancel()
	began := time.Now()
	grants, err := n.slots.ledger.Exchange(ctx, batch)
	n.metrics.observeSync(len(batch.Reports), time.Since(began), err)
	if err == nil {
		n.slots.table.Complete(batch, grants, n.now())
	} else if n.slots.table.Fail(batch, n.now()) && n.driver.ctx.Err() == nil {
		n.log.Warn("weir: Redis is failing; each in_flight limit follows its on_outage", "cause", string(syncer.Classify(err)), "error", err)
	}
}

// closeSlots starts to give back the slots that no request is using. The function
// that it returns waits for that, briefly: what Redis misses, it frees by itself.
func (n *Node) closeSlots() (wait func()) {
	if n.slots.ledger == nil {
		return func() {}
	}
	n.slots.table.Close(n.now())
	giveUp := time.After(closeSilence)
	return func() {
		select {
		case <-n.slots.drained:
		case <-giveUp:
		}
	}
}
