package inflight

import (
	"container/heap"
	"slices"

	"github.com/weir/weir/allocation"
)

const (
	maxBatch   = 128 // reports
	maxBatches = 4   // on their way to one shard

	batchTimeout  = allocation.Second
	probeInterval = 250 * allocation.Millisecond
	// rejoinTime is the longest that a node takes to find that a shard is back.
	rejoinTime = batchTimeout + probeInterval
)

// A Batch is for the ledger. It must come back, once, through Complete or Fail. The
// ledger may get it any number of times.
type Batch struct {
	Node allocation.NodeID
	// Seq rises with each batch of a node.
	Seq     int64
	Reports []Report
	// Deadline is when to give up and call Fail.
	Deadline allocation.Micros
	// Shard serves all its keys. It is below allocation.Tags.
	Shard int

	keys []*key // one for each report, except a probe
}

// A shard is one Redis primary. A failed batch marks it down. Claims then go
// unanswered without a wait, and only probes are sent until one is answered.
type shard struct {
	queue    []*key
	batches  int
	answered int64 // the latest Seq that was
	down     bool
	probeAt  micros
}

func (t *Table) shardOf(k *key) *shard { return &t.shards[t.routes[k.id.Tag()]] }

// SetShards says which shard serves each tag.
func (t *Table) SetShards(routes [allocation.Tags]int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.routes = routes; len(t.shards) <= slices.Max(routes[:]); {
		t.shards = append(t.shards, shard{})
	}
}

// Step returns the batches to send, and when to Step again unless Wake is called first.
func (t *Table) Step(now allocation.Micros) (batches []*Batch, next allocation.Micros) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stepAt = now // nothing in this step needs to ask for another
	for len(t.agenda) > 0 && t.agenda[0].due <= now {
		t.attend(heap.Pop(&t.agenda).(*key), now)
	}
	if next = allocation.Never; len(t.agenda) > 0 {
		next = t.agenda[0].due
	}
	for i := range t.shards {
		s := &t.shards[i]
		for len(s.queue) > 0 && s.batches < maxBatches {
			batches = append(batches, t.fill(t.newBatch(i, now), now))
		}
		switch tag := slices.Index(t.routes[:], i); {
		case !s.down || s.batches > 0 || tag < 0 || t.closed:
		case now < s.probeAt:
			next = min(next, s.probeAt)
		default:
			probe := t.newBatch(i, now)
			probe.Reports, s.probeAt = []Report{{Key: allocation.KeyID{byte(tag)}}}, now+probeInterval
			batches = append(batches, probe)
		}
	}
	t.stepAt = next
	return batches, next
}

// attend queues a key's report, forgets the key, or puts it back for later.
func (t *Table) attend(k *key, now micros) {
	s, reportAt := t.shardOf(k), k.reportAt(!t.closed, now)
	switch {
	case reportAt == allocation.Never && k.forgetAt() <= now:
		delete(t.keys, k.name)
	case reportAt == allocation.Never:
		t.schedule(k, k.forgetAt())
	case reportAt > now:
		t.schedule(k, reportAt)
	case s.down:
		k.wake(giveUp)
		t.schedule(k, now+probeInterval)
	default:
		k.sending, s.queue = true, append(s.queue, k)
	}
}

func giveUp(c *Claim) { c.outcome.Verdict = Unanswered }

func (t *Table) newBatch(shard int, now micros) *Batch {
	t.seq++
	t.shards[shard].batches++
	return &Batch{Node: t.config.Node, Seq: t.seq, Deadline: now + batchTimeout, Shard: shard}
}

func (t *Table) fill(b *Batch, now micros) *Batch {
	s := &t.shards[b.Shard]
	n := min(len(s.queue), maxBatch)
	b.keys, s.queue, b.Reports = s.queue[:n:n], s.queue[n:], make([]Report, n)
	for i, k := range b.keys {
		b.Reports[i] = k.report(!t.closed, now)
	}
	return b
}

// Complete takes in the ledger's answer to a batch: a grant for each report.
func (t *Table) Complete(b *Batch, grants []Grant, now allocation.Micros) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.shards[b.Shard]
	s.batches, s.answered, s.down = s.batches-1, max(s.answered, b.Seq), false
	for i, k := range b.keys {
		before := k.running
		k.sending = false
		k.complete(&b.Reports[i], grants[i], now)
		t.changed(k, before, now)
	}
	t.stepBy(now)
}

// Fail says that a batch got no answer, though it may have been applied. It reports
// whether that has marked a shard down.
func (t *Table) Fail(b *Batch, now allocation.Micros) (wentDown bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s, failed := &t.shards[b.Shard], b.keys
	for _, k := range failed {
		k.doubtful = true
	}
	if s.batches--; b.Seq > s.answered { // or a later batch has shown that the shard is up
		wentDown, s.down = !s.down, true
		failed, s.queue = append(failed, s.queue...), nil
	}
	for _, k := range failed {
		k.sending = false
		t.schedule(k, now)
	}
	t.stepBy(now)
	return wentDown
}

// Close starts to give back every slot that no request is using. Those of running
// requests stay held until they are released, or for Life after the last Step.
// Claims that need the ledger go unanswered from now on.
func (t *Table) Close(now allocation.Micros) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, k := range t.agenda {
		k.due = now
	}
	t.stepBy(now)
}

// Drained reports, just after a Step, whether Close has done all it can.
func (t *Table) Drained() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.closed && !slices.ContainsFunc(t.shards, func(s shard) bool { return !s.down && s.batches+len(s.queue) > 0 })
}
