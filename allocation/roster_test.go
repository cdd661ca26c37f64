package allocation

import (
	"math/rand/v2"
	"testing"
)

func TestFractionsNeverSumPastTheWholeAndSettleEqual(t *testing.T) {
	type node struct {
		using Parts
		until Micros
	}
	var (
		ledger Ledger
		nodes  [12]node
		seq    int64
	)
	r, now := rand.New(rand.NewPCG(1, 2)), epoch
	beat := func(i int, leave, answered bool) {
		n := &nodes[i]
		if leave || now >= n.until {
			n.using = 0
		}
		seq++
		b := &Batch{Node: NodeID(i + 1), Seq: seq, Heartbeat: &Heartbeat{Using: n.using, Leave: leave}}
		if m := ledger.Apply(b, now).Membership; answered {
			n.using, n.until = m.Parts, now+HeartbeatLife
		}
		if again := ledger.Apply(b, now).Membership; again.Nodes != 0 {
			t.Fatalf("a repeated heartbeat got %+v", again)
		}
	}
	for range 20_000 {
		now += Micros(r.Int64N(int64(300 * Millisecond)))
		beat(r.IntN(len(nodes)), r.IntN(10) == 0, r.IntN(4) != 0)
		var sum Parts
		for _, n := range nodes {
			if now < n.until {
				sum += n.using
			}
		}
		if sum > WholeFleet {
			t.Fatalf("the nodes use %d parts of %d", sum, WholeFleet)
		}
	}

	const survivors = 5
	for range 8 {
		now += Second
		for i := range survivors {
			beat(i, false, true)
		}
	}
	for i, n := range nodes[:survivors] {
		if n.using != WholeFleet/survivors {
			t.Errorf("node %d has %d parts, want %d", i, n.using, WholeFleet/survivors)
		}
	}
}
