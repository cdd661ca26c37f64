package allocation

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

const day = 24 * 3600 * Second

// A fixture is a ledger with a clock, and one key's tiers.
type fixture struct {
	Ledger
	now   Micros
	seq   int64
	key   KeyID
	tiers []Tier
}

func newFixture(tiers ...Tier) *fixture { return &fixture{now: epoch, tiers: tiers} }

func daily(kind Kind, count Tokens) Tier {
	return Tier{Kind: kind, Count: count, Capacity: count, Period: day}
}

func (f *fixture) batch(node NodeID, s Sync) *Batch {
	f.seq++
	s.Key, s.Tiers = f.key, f.tiers
	return &Batch{Node: node, Seq: f.seq, Syncs: []Sync{s}}
}

func (f *fixture) send(node NodeID, s Sync) Result {
	return f.Apply(f.batch(node, s), f.now).Results[0]
}

func (f *fixture) ask(cost Tokens) Result { return f.send(99, Sync{Asks: []Ask{{Cost: cost}}}) }

func (f *fixture) wantSpare(t *testing.T, want Tokens) {
	t.Helper()
	if got := f.send(99, Sync{}).Spare; got != want {
		t.Fatalf("%d tokens are spare, want %d", got, want)
	}
}

func wanting(tokens Tokens) LeaseRequest {
	return LeaseRequest{Life: Second, Want: tokens, Demand: tokens}
}

func TestKeyIDKeepsRuleAndKeyApart(t *testing.T) {
	if NewKeyID("ab", "c") == NewKeyID("a", "bc") {
		t.Error("two pairs have one id")
	}
}

func TestAsksAreDecidedInOrderAgainstEveryTier(t *testing.T) {
	f := newFixture(daily(TokenBucket, 100), daily(FixedWindow, 10))
	r := f.send(1, Sync{Asks: []Ask{{Cost: 6}, {Cost: 6}, {Cost: 4}, {Cost: 1}}})
	if !slices.Equal(r.Granted, []bool{true, false, true, false}) || r.States[0].Used != 10 || r.States[1].Used != 10 {
		t.Errorf("got %+v", r)
	}
	f.now++
	if denied := f.ask(1); denied.Granted[0] || denied.Revision != r.Revision {
		t.Errorf("a denial gave %+v", denied)
	}
}

func TestRepeatedAndLateSyncsChargeNothingTwice(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind, r *rand.Rand) {
		f := newFixture(daily(kind, 10_000))
		f.send(1, Sync{Lease: wanting(1000)})
		var (
			sent    []*Batch
			charges []Charge
		)
		for i := range Tokens(20) {
			lease := wanting(1000)
			lease.Spent, lease.Keep = 10*(i+1), 500
			charges = append(charges, Charge{Number: f.seq + 1, Tokens: 3, At: f.now})
			sent = append(sent, f.batch(1, Sync{Lease: lease, Charges: charges}))
			for range 3 {
				f.Apply(sent[r.IntN(len(sent))], f.now)
			}
		}
		f.Apply(sent[len(sent)-1], f.now)
		if used := f.ask(1).States[0].Used; used != 20*(10+3)+1 {
			t.Errorf("%d tokens are used, want 261", used)
		}
	})
}

func TestUnaccountedLeaseIsChargedOnce(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind, _ *rand.Rand) {
		f := newFixture(daily(kind, 1000))
		if r := f.send(1, Sync{Lease: wanting(40)}); r.Lease != 40 || r.States[0].Used != 0 {
			t.Fatalf("got %+v", r)
		}
		f.wantSpare(t, 960)
		f.now += Second + leaseGrace
		if r := f.send(2, Sync{}); r.States[0].Used != 40 || r.Others != 0 {
			t.Fatalf("after the lease expired, got %+v", r)
		}
		f.send(1, Sync{Lease: LeaseRequest{Life: Second, Spent: 25}})
		f.wantSpare(t, 960)
	})
}

func TestHoldIsFreeToGiveBack(t *testing.T) {
	f := newFixture(daily(FixedWindow, 5))
	if r := f.send(1, Sync{Asks: []Ask{{Cost: 4, Hold: true}}, Lease: wanting(0)}); !r.Granted[0] || r.Lease != 4 {
		t.Fatalf("got %+v", r)
	}
	f.wantSpare(t, 1)
	f.send(1, Sync{Lease: wanting(0)})
	f.wantSpare(t, 5)
}

func TestLeaseEndsWithItsWindowAndIsChargedToIt(t *testing.T) {
	f := newFixture(Tier{Kind: FixedWindow, Count: 1000, Capacity: 1000, Period: 10 * Second})
	f.now += 10*Second - Millisecond
	if r := f.send(1, Sync{Lease: wanting(40)}); r.Lease != 40 || r.Life != Millisecond {
		t.Fatalf("got %+v", r)
	}
	f.now += Millisecond
	f.wantSpare(t, 1000)
	f.send(1, Sync{Lease: LeaseRequest{Life: Second, Spent: 40}})
	f.wantSpare(t, 1000)
}

// Nodes spend at any moment of a lease, lose replies and fall silent. An exact
// limiter that sees the spending as it happens must never be overdrawn.
func TestLeasesAndAsksNeverOverdraw(t *testing.T) {
	type node struct {
		spent, limit Tokens
		until        Micros
	}
	eachKind(t, func(t *testing.T, kind Kind, r *rand.Rand) {
		tier := Tier{Kind: kind, Count: 60, Capacity: 60, Period: 2 * Second}
		f := newFixture(tier)
		var (
			nodes  [4]node
			exact  State
			leased Tokens
		)
		spend := func(tokens Tokens) {
			tier.Advance(&exact, f.now)
			if tier.Charge(&exact, tokens, f.now, f.now); tier.Available(&exact, f.now) < 0 {
				t.Fatalf("overdrawn by %d at %v", -tier.Available(&exact, f.now), (f.now - epoch).Duration())
			}
		}
		for range 50_000 {
			f.now += Micros(r.Int64N(int64(200 * Millisecond)))
			i := r.IntN(len(nodes))
			n := &nodes[i]
			if f.now >= n.until {
				n.limit = n.spent
			}
			if r.IntN(2) == 0 {
				tokens := Tokens(r.Int64N(int64(n.limit-n.spent) + 1))
				n.spent, leased = n.spent+tokens, leased+tokens
				spend(tokens)
				continue
			}
			lease, cost := wanting(1+Tokens(r.IntN(60))), 1+Tokens(r.IntN(8))
			lease.Spent, lease.Keep, lease.Age = n.spent, n.limit-n.spent, lease.Life/2
			if result := f.send(NodeID(i+1), Sync{Lease: lease, Asks: []Ask{{Cost: cost}}}); r.IntN(8) != 0 {
				n.limit, n.until = n.spent+result.Lease, f.now+result.Life
				if result.Granted[0] {
					spend(cost)
				}
			}
		}
		if leased < 5000 {
			t.Errorf("only %d tokens were spent from leases", leased)
		}
	})
}

func TestStepBackOfTheClockMakesNoTokens(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind, _ *rand.Rand) {
		f := newFixture(Tier{Kind: kind, Count: 10, Capacity: 10, Period: Second})
		f.ask(10)
		f.now -= day
		f.wantSpare(t, 0)
		f.now += 2 * Second
		f.wantSpare(t, 10)
	})
}

func TestUseCarriesOverToAnotherPlan(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind, _ *rand.Rand) {
		f := newFixture(daily(FixedWindow, 100))
		f.ask(70)
		f.tiers = []Tier{daily(kind, 500)}
		f.wantSpare(t, 430)
		f.ask(20)
		f.tiers = []Tier{daily(FixedWindow, 100)}
		f.wantSpare(t, 10)
	})
}

func TestLostWindowIsRepairedByMaximumButAResetStands(t *testing.T) {
	for _, kind := range []Kind{FixedWindow, SlidingWindow, SlidingLog} {
		f := newFixture(daily(kind, 1000))
		seen := f.ask(300)
		f.Ledger = Ledger{}
		for node := range NodeID(5) {
			f.now += Millisecond
			if r := f.send(node+1, Sync{Seen: seen.States, Revision: seen.Revision}); r.Repaired == 0 {
				t.Errorf("kind %d: the loss went unreported", kind)
			}
		}
		f.wantSpare(t, 700)
		f.send(1, Sync{Reset: true})
		f.send(2, Sync{Seen: seen.States, Revision: seen.Revision})
		f.wantSpare(t, 1000)
	}
}

func TestFullLedgerKeepsItsExhaustedKeys(t *testing.T) {
	f := newFixture(daily(TokenBucket, 10))
	f.MaxRecords = 50
	f.ask(10)
	for i := range 2000 {
		f.key = NewKeyID("flood", strconv.Itoa(i))
		if f.ask(1); f.Len() > f.MaxRecords {
			t.Fatalf("%d records", f.Len())
		}
	}
	f.key = KeyID{}
	f.wantSpare(t, 0)

	f.now += 3 * day
	for range f.MaxRecords {
		f.Apply(&Batch{}, f.now)
	}
	if f.Len() != 0 {
		t.Errorf("%d idle records remain", f.Len())
	}
}
