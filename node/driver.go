package node

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/gossip"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/syncer"
)

const (
	shardsTimeout    = time.Second
	slowWarningEvery = 10 * time.Second
	// Close gives up after closeSilence without an answer, or closeLimit in all.
	closeSilence = 500 * time.Millisecond
	closeLimit   = 10 * time.Second
)

// A driver is the goroutines and the real time that the engine does without.
type driver struct {
	ctx      context.Context // ends when the node has closed
	stop     context.CancelFunc
	running  sync.WaitGroup
	wake     chan struct{}
	answered chan struct{} // signalled by each reply
	drained  chan struct{}

	warnedSlow      atomic.Bool
	nextSlowWarning atomic.Int64

	mu     sync.Mutex // for what follows
	engine *engine.Driver
	store  storeState
}

// storeState is what the node has seen of Redis.
type storeState struct {
	reached    bool
	down, slow bool
	cause      syncer.Cause
	err        error
	errAt      time.Time
	rollbacks  int64
}

func (d *driver) init() {
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.wake, d.answered, d.drained = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
}

func (d *driver) wakeUp() { signal(d.wake) }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// drive calls the engine's driver, and has a step follow.
func (n *Node) drive(call func(*engine.Driver)) {
	n.driver.mu.Lock()
	call(n.driver.engine)
	n.driver.mu.Unlock()
	n.driver.wakeUp()
}

func (n *Node) start() {
	next := n.step()
	n.driver.running.Go(func() { n.run(next) })
}

func (n *Node) run(next allocation.Micros) {
	timer := time.NewTimer((next - n.now()).Duration())
	defer timer.Stop()
	for {
		select {
		case <-n.driver.ctx.Done():
			return
		case <-n.driver.wake:
		case <-timer.C:
		}
		timer.Reset((n.step() - n.now()).Duration())
	}
}

// step runs the engine, starts what it asks for, and returns when it is next due.
func (n *Node) step() allocation.Micros {
	d := &n.driver
	d.mu.Lock()
	work := d.engine.Step(n.now())
	n.notifier.add(d.engine.TakeCrossings())
	if d.engine.Drained() {
		signal(d.drained)
	} else if !d.engine.Awaiting() {
		signal(d.answered)
	}
	d.mu.Unlock()
	for _, batch := range work.Batches {
		d.running.Go(func() { n.exchange(batch) })
	}
	for _, message := range work.Messages {
		n.mesh.Send(message.Peer, message.Payload)
	}
	n.publishNotices(work.Notices)
	return work.Next
}

func (n *Node) exchange(batch *engine.Batch) {
	ctx, cancel := context.WithDeadline(n.driver.ctx, n.epoch.Add(batch.Deadline.Duration()))
	defer cancel()
	began := time.Now()
	reply, err := n.syncer.Exchange(ctx, &batch.Batch)
	n.metrics.observeSync(len(batch.Syncs)+len(batch.Slots), time.Since(began), err)

	var before, after storeState
	n.drive(func(d *engine.Driver) {
		if err != nil {
			d.Fail(batch, n.now())
		} else {
			d.Complete(batch, &reply, n.now())
		}
		before = n.driver.store
		n.driver.store.update(d.Health(), err)
		after = n.driver.store
	})
	if n.driver.ctx.Err() == nil {
		n.logChange(before, after)
	}
	if batch.Heartbeat != nil {
		n.followShards()
	}
	if err != nil {
		return
	}
	signal(n.driver.answered)
	if batch.Heartbeat != nil && !before.down {
		n.checkNotices()
	}
	if n.mesh != nil && len(reply.Membership.Peers) > 0 {
		n.mesh.Introduce(reply.Membership.Peers)
	}
}

func (s *storeState) update(health engine.Health, err error) {
	s.down, s.slow, s.rollbacks = health.ShardsDown > 0, health.ShardsSlow > 0, health.Rollbacks
	if err != nil {
		s.cause, s.err, s.errAt = syncer.Classify(err), err, time.Now()
	} else {
		s.reached = true
	}
}

func (n *Node) logChange(before, after storeState) {
	switch {
	case after.down && (!before.down || after.cause != before.cause):
		n.log.Warn("weir: Redis is failing; "+n.whatFollows(), "cause", string(after.cause), "error", after.err)
	case before.down && !after.down:
		n.log.Info("weir: Redis is back")
	}
	if !after.down {
		n.logSpeed(after.slow)
	}
	if after.rollbacks > before.rollbacks {
		n.log.Warn("weir: Redis has lost data; restoring windows and quotas from this node's view")
	}
}

func (n *Node) whatFollows() string {
	if n.mesh != nil {
		return "the peers stand in"
	}
	return "each rule follows its on_outage"
}

// logSpeed says when Redis has become slow, and when it no longer is. One that hovers
// around MaxWait gets a warning only once in slowWarningEvery.
func (n *Node) logSpeed(slow bool) {
	d := &n.driver
	switch now := int64(n.now()); {
	case slow && now >= d.nextSlowWarning.Load() && !d.warnedSlow.Swap(true):
		d.nextSlowWarning.Store(now + slowWarningEvery.Microseconds())
		n.log.Warn("weir: Redis is slower than MaxWait; requests that need it fall back at once. Raise MaxWait, or use mode: approximate")
	case !slow && d.warnedSlow.Swap(false):
		n.log.Info("weir: Redis answers within MaxWait again")
	}
}

// followShards keeps the engine's map of a Cluster current.
func (n *Node) followShards() {
	ctx, cancel := context.WithTimeout(n.driver.ctx, shardsTimeout)
	defer cancel()
	if shards, err := n.syncer.Shards(ctx); err == nil { // else batches fail too, and say why
		n.drive(func(d *engine.Driver) { d.SetShards(shards, n.now()) })
	}
}

func (n *Node) onPeerEvent(event gossip.Event) {
	n.drive(func(d *engine.Driver) {
		switch event.Kind {
		case gossip.Joined:
			d.PeerJoined(event.Peer, n.now())
		case gossip.Left:
			d.PeerLeft(event.Peer, n.now())
		case gossip.Died:
			d.PeerDied(event.Peer, n.now())
		}
	})
}

func (n *Node) onPeerMessage(from string, payload []byte) (err error) {
	n.drive(func(d *engine.Driver) { err = d.Receive(from, payload, n.now()) })
	signal(n.driver.answered)
	return err
}

func (n *Node) close() error {
	n.drive(func(d *engine.Driver) { d.Close(n.now()) })
	err := n.drain()
	n.notifier.close()
	n.driver.stop()
	n.closeNotices()
	n.driver.running.Wait()
	if n.mesh != nil {
		err = errors.Join(err, n.mesh.Close())
	}
	return err
}

// drain waits for the engine's last reports, for as long as Redis or a peer answers them.
func (n *Node) drain() error {
	if n.alone() { // its own ledger always answers, however busy the machine
		<-n.driver.drained
		return nil
	}
	unreported := errors.New("weir: closed without Redis; spending since the last sync is not reported")
	var lost bool
	silence, limit := time.NewTimer(closeSilence), time.NewTimer(closeLimit)
	defer silence.Stop()
	defer limit.Stop()
	for {
		select {
		case <-n.driver.answered:
			silence.Reset(closeSilence)
		case <-silence.C:
			return unreported
		case <-limit.C:
			return unreported
		case <-n.driver.drained:
			n.drive(func(d *engine.Driver) { lost = d.Unreported() })
			if lost {
				return unreported
			}
			return nil
		}
	}
}

func (n *Node) storeState() storeState {
	n.driver.mu.Lock()
	defer n.driver.mu.Unlock()
	return n.driver.store
}
