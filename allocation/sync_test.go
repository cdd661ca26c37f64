package allocation

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func (f *fixture) holders() int { return len(f.records[f.key].holders) }

// settle sends one charge of a token, as Settle does.
func (f *fixture) settle(node NodeID) Charge {
	c := Charge{Number: f.seq + 1, Tokens: 1, At: f.now}
	f.send(node, Sync{Charges: []Charge{c}})
	return c
}

func undoing(f *fixture, cost Tokens, at Micros) Sync {
	return Sync{Charges: []Charge{{Number: f.seq + 1, Tokens: -cost, At: at, Undo: true}}}
}

func TestCountIsChargedAsDebtAndLeavesNoTraceOfItsNode(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind, _ *rand.Rand) {
		f := newFixture(daily(kind, 100))
		f.send(1, Sync{Count: 70, CountAt: f.now})
		f.send(2, Sync{Count: 70, CountAt: f.now})
		f.wantSpare(t, -40)
		if r := f.send(3, Sync{Count: -50, CountAt: f.now}); r.Spare != 10 || r.Lowered != r.Revision || f.holders() != 0 {
			t.Errorf("a refund gave %+v, and the record has %d holders", r, f.holders())
		}
	})
}

func TestLookWritesNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind, _ *rand.Rand) {
		f := newFixture(daily(kind, 10))
		if f.send(1, Sync{Passive: true, Look: true}); f.Len() != 0 {
			t.Error("a look made a record")
		}
		f.ask(10)
		f.send(2, Sync{Lease: wanting(1)})
		before := fmt.Sprint(*f.records[f.key])
		f.now += 60 * Second
		f.tiers = []Tier{daily(kind, 100), {Kind: FixedWindow, Count: 500, Capacity: 500, Period: 7 * day}}
		if r := f.send(1, Sync{Passive: true, Look: true}); r.States[0].Used != 10 || r.States[1].Used != 10 {
			t.Errorf("under another plan, the look saw %+v", r.States)
		}
		if after := fmt.Sprint(*f.records[f.key]); after != before {
			t.Errorf("the record went from %s to %s", before, after)
		}
	})
}

func TestPassiveSyncLeavesTheRateOfTheKeysPlan(t *testing.T) {
	trial, full := daily(TokenBucket, 10), daily(TokenBucket, 1_000_000)
	for passive, want := range map[bool]Tokens{true: 0, false: 10} {
		f := newFixture(trial)
		f.ask(9)
		f.tiers = []Tier{full}
		f.send(1, Sync{Passive: passive, Count: 1, CountAt: f.now})
		f.now += 60 * Second
		f.tiers = []Tier{trial}
		f.wantSpare(t, want)
	}
}

func TestUndoGivesBackAnAskOnce(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind, _ *rand.Rand) {
		f := newFixture(daily(kind, 100))
		f.ask(30)
		undo := undoing(f, 20, f.ask(20).Now)
		f.send(1, undo)
		f.send(1, undo)
		f.wantSpare(t, 70)
	})
}

// Had the first ask never been made, the bucket would have stood full until the second.
func TestUndoDoesNotGiveBackWhatABucketHasRefilled(t *testing.T) {
	f := newFixture(Tier{Kind: TokenBucket, Count: 10, Capacity: 100, Period: Second})
	asked := f.ask(20).Now
	f.now += 3 * Second / 2
	f.ask(50)
	f.send(1, undoing(f, 20, asked))
	f.wantSpare(t, 50)
}

func TestUndoGoesToTheWindowOfItsAsk(t *testing.T) {
	f := newFixture(Tier{Kind: FixedWindow, Count: 100, Capacity: 100, Period: Second})
	asked := f.ask(20).Now
	f.now += Second
	f.ask(50)
	f.send(1, undoing(f, 20, asked))
	f.wantSpare(t, 50)
}

func TestWindowsThatCarryKeepTheirRateWhateverTheOverspending(t *testing.T) {
	for _, kind := range []Kind{FixedWindow, SlidingWindow, SlidingLog} {
		for _, lump := range []Tokens{10, 70, 200, 1000} {
			f := newFixture(Tier{Kind: kind, Count: 100, Capacity: 100, Period: Second, Carries: true})
			var spent Tokens
			for range 200 * 20 {
				if f.now += Second / 20; f.send(1, Sync{}).Spare > 0 {
					f.send(1, Sync{Report: lump})
					spent += lump
				}
			}
			if spent < 18_000 || spent > 21_000+lump {
				t.Errorf("kind %d, in lumps of %d: %d are spent in 200 windows of 100", kind, lump, spent)
			}
		}
	}
}

func TestRecordForgetsDepartedNodes(t *testing.T) {
	for gap, most := range map[Micros]int{Millisecond: maxHolders + 1, 60 * Second: maxLasting + 1} {
		f := newFixture(daily(FixedWindow, 1000))
		for node := range NodeID(256) {
			f.now += gap
			if f.settle(node + 1); f.holders() > most {
				t.Fatalf("with a new node every %v, the record has %d holders", gap.Duration(), f.holders())
			}
		}
		f.wantSpare(t, 1000-256)
	}
}

func TestCrowdDisplacesNeitherALeaseNorAnUndo(t *testing.T) {
	f := newFixture(daily(FixedWindow, 1000))
	f.send(1, Sync{Lease: wanting(40)})
	undo := f.batch(2, undoing(f, 20, f.ask(20).Now))
	f.Apply(undo, f.now)
	for node := range NodeID(100) {
		f.now += Millisecond
		f.settle(node + 3)
	}
	f.Apply(undo, f.now)
	f.wantSpare(t, 1000-40-100)
}

func TestQuotaKnowsAChargeThatIsRepeatedAfterALongOutage(t *testing.T) {
	f := newFixture(daily(FixedWindow, 1000))
	unanswered := f.settle(1)
	f.now += 3600 * Second
	f.ask(1)
	f.send(1, Sync{Charges: []Charge{unanswered}})
	f.wantSpare(t, 998)
}
