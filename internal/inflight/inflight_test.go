package inflight

import (
	"strconv"
	"testing"

	"github.com/weir/weir/allocation"
)

const millisecond = allocation.Millisecond

// A rig is one table on a ledger that answers at once. Package sim tests fleets.
type rig struct {
	*Table
	ledger allocation.Ledger
	queue  Queue
	now    micros
	sent   []*allocation.Batch
	// down has the ledger apply what is on its way, and answer nothing.
	down, failed bool
	looks        int64
}

func newRig() *rig {
	r := new(rig)
	r.Table = NewTable(Config{Wake: func() {}, Down: func(int) bool { return r.failed }})
	return r
}

func (r *rig) queueOf(int) *Queue {
	if r.failed = r.failed && r.down; r.failed {
		return nil
	}
	return &r.queue
}

func (r *rig) send() (Queue, *allocation.Batch) {
	keys, reports := r.Fill(&r.queue, 100, r.now)
	r.sent = append(r.sent, &allocation.Batch{Node: 1, Seq: int64(len(r.sent) + 1), Slots: reports})
	return keys, r.sent[len(r.sent)-1]
}

func (r *rig) runFor(span micros) {
	for end := r.now + span; ; {
		if next := r.Attend(r.now, r.queueOf); len(r.queue) == 0 {
			if r.now = min(next, end); next > end {
				return
			}
			continue
		}
		keys, b := r.send()
		if reply := r.ledger.Apply(b, r.now); r.down {
			r.failed = true
			r.Fail(keys, r.now)
		} else {
			r.Complete(keys, b.Slots, reply.Grants, r.now)
		}
	}
}

func (r *rig) acquire(key string) (*Claim, Verdict) {
	c := &Claim{Rule: "r", Key: key, Limit: 3, Wake: func() {}}
	r.Try(c, r.now+20*millisecond, r.now)
	r.runFor(0)
	return c, r.Try(c, 0, r.now).Verdict
}

// held returns what the ledger holds for the node.
func (r *rig) held(key string) int64 {
	r.looks++
	look := allocation.Batch{Node: 2, Seq: r.looks, Slots: []allocation.SlotReport{{Key: allocation.NewKeyID("r", key)}}}
	return r.ledger.Apply(&look, r.now).Grants[0].Others
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func TestRepeatedAndLateReportsLeakNothing(t *testing.T) {
	r := newRig()
	first, _ := r.acquire("k")
	second, _ := r.acquire("k")
	for held, c := range []*Claim{first, second} {
		r.Release(c, r.now)
		r.runFor(millisecond)
		for _, b := range r.sent {
			r.ledger.Apply(b, r.now)
			equal(t, "held", r.held("k"), int64(1-held))
		}
	}
}

func TestASlotWhoseGrantIsLostGoesBack(t *testing.T) {
	r := newRig()
	r.down = true
	_, verdict := r.acquire("k")
	equal(t, "verdict", verdict, Unanswered)
	equal(t, "held at first", r.held("k"), 1)
	r.down = false
	r.runFor(retryInterval)
	equal(t, "held", r.held("k"), 0)
}

func TestASlotThatIsGrantedAfterItsRequestHasGoneGoesBack(t *testing.T) {
	r, c := newRig(), &Claim{Rule: "r", Key: "k", Limit: 3}
	r.Try(c, millisecond, 0)
	r.Attend(0, r.queueOf)
	keys, b := r.send()
	r.Release(c, 0)
	r.Complete(keys, b.Slots, r.ledger.Apply(b, 0).Grants, 0)
	equal(t, "held at first", r.held("k"), 1)
	r.runFor(0)
	equal(t, "held", r.held("k"), 0)
}

func TestKeysAreForgottenWithOrWithoutALedger(t *testing.T) {
	for _, down := range []bool{false, true} {
		r := newRig()
		r.down = down
		for i := range 1000 {
			c, _ := r.acquire(strconv.Itoa(i))
			equal(t, "verdict", r.FallBack(c, 1, r.now).Verdict, Taken)
			r.runFor(millisecond)
			r.Release(c, r.now)
		}
		r.runFor(allocation.SlotLife + allocation.Second)
		equal(t, "keys", len(r.keys), 0)
		equal(t, "running", r.Running()["r"], 0)
	}
}
