package inflight

import (
	"slices"

	"github.com/weir/weir/allocation"
)

// A Queue is the keys whose reports wait for one ledger, or are on their way to it.
type Queue []*key

// Attend puts each key whose report is due in the queue for its tag. If that is nil, the
// ledger is out of reach. It returns when to call again, unless Wake is called first.
func (t *Table) Attend(now allocation.Micros, queueOf func(tag int) *Queue) (next allocation.Micros) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.attendAt = now // nothing in this call needs to ask for another
	for t.agenda.Next() <= now {
		k := t.agenda.Pop()
		t.attend(k, queueOf(k.id.Tag()), now)
	}
	t.attendAt = t.agenda.Next()
	return t.attendAt
}

// attend queues a key's report, forgets the key, or puts it back for later.
func (t *Table) attend(k *key, queue *Queue, now micros) {
	switch reportAt := k.reportAt(!t.closed, now); {
	case reportAt == allocation.Never && k.forgetAt() <= now:
		delete(t.keys, k.name)
	case reportAt == allocation.Never:
		t.schedule(k, k.forgetAt())
	case reportAt > now:
		t.schedule(k, reportAt)
	case queue == nil:
		k.wake(func(c *Claim) { c.outcome.Verdict = Unanswered })
		t.schedule(k, now+retryInterval)
	default:
		k.sending, *queue = true, append(*queue, k)
	}
}

// Fill takes up to n keys out of a queue, and returns them with their reports. They must
// come back, once, through Complete or Fail.
func (t *Table) Fill(queue *Queue, n int, now allocation.Micros) (sent Queue, reports []allocation.SlotReport) {
	if n = min(n, len(*queue)); n == 0 {
		return nil, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	sent, *queue = (*queue)[:n:n], (*queue)[n:]
	for _, k := range sent {
		reports = append(reports, k.report(!t.closed, now))
	}
	return sent, reports
}

// Complete takes in the ledger's grant for each report.
func (t *Table) Complete(sent Queue, reports []allocation.SlotReport, grants []allocation.SlotGrant, now allocation.Micros) {
	t.each(sent, func(i int, k *key) {
		before := k.running
		k.complete(&reports[i], grants[i], now)
		t.changed(k, before, now)
	})
}

// Fail says that some reports got no answer, though they may have been applied.
func (t *Table) Fail(sent Queue, now allocation.Micros) {
	t.each(sent, func(_ int, k *key) {
		k.doubtful = true
		t.schedule(k, now)
	})
}

// Clear empties a queue whose ledger is out of reach or has moved.
func (t *Table) Clear(queue *Queue, now allocation.Micros) {
	t.each(*queue, func(_ int, k *key) { t.schedule(k, now) })
	*queue = nil
}

// Move has the keys of some tags report to their new ledger, which knows nothing of their slots.
// Until every node has, each keeps to what the others had left it.
func (t *Table) Move(moved func(tag int) bool, now allocation.Micros) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, k := range t.keys {
		if moved(k.id.Tag()) {
			k.share, k.shareUntil = max(k.running, k.limit-k.grant.Others, 1), now+rejoinTime
			k.doubtful, k.grantUntil = true, now
		}
	}
	for _, k := range slices.Collect(t.agenda.All) { // in an order that a simulation can repeat
		if k.doubtful {
			t.schedule(k, now)
		}
	}
}

func (t *Table) each(keys Queue, do func(int, *key)) {
	if len(keys) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, k := range keys {
		k.sending = false
		do(i, k)
	}
}

// Close starts to give back every slot that no request is using. Those of running
// requests stay held until they are released, or for SlotLife after their last report.
// Claims that need the ledger go unanswered from now on.
func (t *Table) Close(now allocation.Micros) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, k := range slices.Collect(t.agenda.All) {
		t.schedule(k, now)
	}
}
