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
	ledger Ledger
	now    micros
	sent   []*Batch
	// lose, if set, says which batches the ledger applies but fails to answer.
	lose func(*Batch) bool
}

func newRig() *rig { return &rig{Table: NewTable(Config{Node: 1, Wake: func() {}})} }

func (r *rig) runFor(span micros) {
	for end := r.now + span; ; {
		batches, next := r.Step(r.now)
		for _, b := range batches {
			r.sent = append(r.sent, b)
			if grants := r.ledger.Apply(b, r.now); r.lose != nil && r.lose(b) {
				r.Fail(b, r.now)
			} else {
				r.Complete(b, grants, r.now)
			}
		}
		if len(batches) > 0 {
			continue
		}
		if r.now = min(next, end); next > end {
			return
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
	ledger := r.ledger.Clone()
	return ledger.Apply(&Batch{Node: 2, Seq: 1, Reports: []Report{{Key: allocation.NewKeyID("r", key)}}}, r.now)[0].Others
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
	r.lose = func(b *Batch) bool { return b.Seq == 1 }
	_, verdict := r.acquire("k")
	equal(t, "verdict", verdict, Unanswered)
	equal(t, "held at first", r.held("k"), 1)
	r.runFor(probeInterval)
	equal(t, "held", r.held("k"), 0)
}

func TestASlotThatIsGrantedAfterItsRequestHasGoneGoesBack(t *testing.T) {
	r, c := newRig(), &Claim{Rule: "r", Key: "k", Limit: 3}
	r.Try(c, millisecond, 0)
	batches, _ := r.Step(0)
	r.Release(c, 0)
	r.Complete(batches[0], r.ledger.Apply(batches[0], 0), 0)
	equal(t, "held at first", r.held("k"), 1)
	r.runFor(0)
	equal(t, "held", r.held("k"), 0)
}

func TestOneFailingShardLeavesTheOthersAlone(t *testing.T) {
	r := newRig()
	var routes [allocation.Tags]int
	for tag := range routes {
		routes[tag] = tag % 2
	}
	r.SetShards(routes)
	r.lose = func(b *Batch) bool { return b.Shard == 1 }
	for i := range 20 {
		key := strconv.Itoa(i)
		_, verdict := r.acquire(key)
		equal(t, "taken", verdict == Taken, allocation.NewKeyID("r", key).Tag()%2 == 0)
	}
}

func TestKeysAreForgottenWithOrWithoutALedger(t *testing.T) {
	for _, down := range []bool{false, true} {
		r := newRig()
		r.lose = func(*Batch) bool { return down }
		for i := range 1000 {
			c, _ := r.acquire(strconv.Itoa(i))
			equal(t, "verdict", r.FallBack(c, 1, r.now).Verdict, Taken)
			r.runFor(millisecond)
			r.Release(c, r.now)
		}
		r.runFor(Life + allocation.Second)
		equal(t, "keys", len(r.keys), 0)
		equal(t, "running", r.Running()["r"], 0)
	}
}
