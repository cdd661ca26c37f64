package allocation

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"testing"
)

// epoch is an ordinary instant of the ledger's clock, on a whole hour.
const epoch = 1_800_000_000 * Second

func eachKind(t *testing.T, test func(*testing.T, Kind, *rand.Rand)) {
	for kind := TokenBucket; kind <= LeakyBucket; kind++ {
		t.Run(fmt.Sprint("kind ", kind), func(t *testing.T) { test(t, kind, rand.New(rand.NewPCG(1, uint64(kind)))) })
	}
}

// anySize draws from 1 to 2^bits, every magnitude as often as any other.
func anySize(r *rand.Rand, bits int) int64 { return 1 + r.Int64N(1<<r.IntN(bits+1)) }

func anyTier(r *rand.Rand, kind Kind) Tier {
	count := Tokens(anySize(r, 50))
	t := Tier{Kind: kind, Count: count, Capacity: count, Period: Millisecond + Micros(anySize(r, 44))}
	if t.IsBucket() {
		t.Capacity = min(Tokens(anySize(r, 50)), 10*count)
	}
	return t
}

func availableAt(t *Tier, s State, at Micros) Tokens {
	s = s.Clone()
	t.Advance(&s, at)
	return t.Available(&s, at)
}

func TestMulDivIsExact(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		a, b, carry, m := anySize(r, 62)-1, anySize(r, 62)-1, anySize(r, 62)-1, anySize(r, 62)
		product := new(big.Int).Mul(big.NewInt(a), big.NewInt(b))
		wantQ, wantR := product.QuoRem(product.Add(product, big.NewInt(carry)), big.NewInt(m), new(big.Int))
		if wantQ.Cmp(big.NewInt(saturation)) >= 0 {
			wantQ, wantR = big.NewInt(saturation), new(big.Int)
		}
		if q, rest := mulDiv(a, b, carry, m); q != wantQ.Int64() || rest != wantR.Int64() {
			t.Fatalf("mulDiv(%d, %d, %d, %d) = %d, %d; want %v, %v", a, b, carry, m, q, rest, wantQ, wantR)
		}
	}
}

func TestReadyAtIsTheFirstInstantWithEnough(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind, r *rand.Rand) {
		waits := 0
		for range 1000 {
			tier, s, now := anyTier(r, kind), State{}, epoch
			for range 8 {
				now += Micros(r.Int64N(int64(tier.Period / 2)))
				tier.Advance(&s, now)
				tier.Charge(&s, Tokens(r.Int64N(int64(tier.Capacity)/2+2)), now-Micros(r.Int64N(int64(tier.Period))), now)
				want := 1 + Tokens(r.Int64N(int64(tier.Capacity)))
				ready := tier.ReadyAt(&s, want, now)
				if ready < now || availableAt(&tier, s, ready) < want || ready > now && availableAt(&tier, s, ready-1) >= want {
					t.Fatalf("%+v in %+v at %d: %d tokens are not first ready at %d", tier, s, now, want, ready)
				}
				if ready > now {
					waits++
				}
			}
		}
		if waits < 500 {
			t.Errorf("only %d cases had to wait", waits)
		}
	})
}

func TestAdvancingInStepsChangesNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind, r *rand.Rand) {
		for range 1000 {
			tier, start, now := anyTier(r, kind), State{}, epoch
			tier.Advance(&start, now)
			tier.Charge(&start, tier.Capacity, now, now)
			stepped := start.Clone()
			for range 12 {
				now += Micros(r.Int64N(int64(tier.Period / 3)))
				tier.Advance(&stepped, now)
				if got, want := tier.Available(&stepped, now), availableAt(&tier, start, now); got != want {
					t.Fatalf("%+v: %d available in steps, %d at once", tier, got, want)
				}
			}
		}
	})
}

func TestEachKindFreesTokensInItsOwnWay(t *testing.T) {
	spent := epoch + 4*Second // all 100, in a window of 10 s
	after := []Micros{3 * Second, 6 * Second, 10*Second - 1, 10 * Second, 16 * Second}
	for kind, want := range map[Kind][]Tokens{
		TokenBucket:   {30, 60, 99, 100, 100},
		LeakyBucket:   {30, 60, 99, 100, 100},
		FixedWindow:   {0, 100, 100, 100, 100},
		SlidingWindow: {0, 0, 39, 40, 100},
		SlidingLog:    {0, 0, 0, 100, 100},
	} {
		tier, s := Tier{Kind: kind, Count: 100, Capacity: 100, Period: 10 * Second}, State{}
		tier.Advance(&s, spent)
		tier.Charge(&s, 100, spent, spent)
		for i, span := range after {
			if got := availableAt(&tier, s, spent+span); got != want[i] {
				t.Errorf("kind %d has %d after %v, want %d", kind, got, span.Duration(), want[i])
			}
		}
	}
}

func TestChargesRebuildAWindow(t *testing.T) {
	for _, kind := range []Kind{FixedWindow, SlidingWindow, SlidingLog} {
		tier := Tier{Kind: kind, Count: 1000, Capacity: 1000, Period: 10 * Second}
		var original, rebuilt State
		now := epoch
		for range 14 {
			now += Second
			tier.Advance(&original, now)
			tier.Charge(&original, 7, now, now)
		}
		tier.Advance(&rebuilt, now)
		for _, c := range tier.Charges(&original) {
			tier.Charge(&rebuilt, c.Tokens, min(c.At, now), now)
		}
		for at := now; at < now+20*Second; at += Second {
			if got, want := availableAt(&tier, rebuilt, at), availableAt(&tier, original, at); got != want {
				t.Fatalf("kind %d: %d available after %v, want %d", kind, got, (at - now).Duration(), want)
			}
		}
	}
}

func TestLongLogIsBoundedAndErrsOnTheSafeSide(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	tier, s, now := Tier{Kind: SlidingLog, Count: 1e6, Capacity: 1e6, Period: Second}, State{}, epoch
	var exact Log
	for range 3000 {
		now += Micros(r.Int64N(2000))
		exact = append(exact, LogEntry{now, 1 + Tokens(r.Int64N(9))})
		tier.Advance(&s, now)
		tier.Charge(&s, exact[len(exact)-1].Tokens, now, now)
		var used Tokens
		for _, e := range exact {
			if e.At > now-tier.Period {
				used += e.Tokens
			}
		}
		if len(*s.Log) > maxLogEntries || s.Used < used || s.Used > used+used/20 {
			t.Fatalf("%d entries count %d tokens, for %d", len(*s.Log), s.Used, used)
		}
	}
}
