package lump

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

const (
	ms     = allocation.Millisecond
	second = allocation.Second
)

func bucket(count, burst tokens, period micros) allocation.Tier {
	return allocation.Tier{Kind: allocation.TokenBucket, Count: count, Capacity: burst, Period: period}
}

func TestReportsAreRightOnAverageOverThePhases(t *testing.T) {
	const size, phases = 16, math.MaxUint8 + 1
	for _, amount := range []tokens{-35, -16, -1, 0, 1, 7, 16, 100} {
		var sum tokens
		for phase := range phases {
			count := NewCount(uint8(phase))
			count.Add(amount)
			sum += count.Due(size)
		}
		if sum != amount*phases {
			t.Errorf("a count of %d is reported as %g on average", amount, float64(sum)/phases)
		}
	}
}

func TestReportsStayWithinALumpOfTheSpending(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, size := range []tokens{1, 10, 1 << 40} {
		count := NewCount(uint8(r.Uint32()))
		for range 1000 {
			count.Add(tokens(r.Int64N(int64(5*size))) - 2*size)
			due := count.Due(size)
			if count.Add(-due); due%size != 0 || max(count.Tokens(), -count.Tokens()) >= size {
				t.Fatalf("in lumps of %d, a report of %d leaves %d", size, due, count.Tokens())
			}
			early, next := count, count
			early.Add(count.UntilDue(size) - 1)
			if next.Add(count.UntilDue(size)); early.Due(size) != 0 || next.Due(size) != size {
				t.Fatalf("in lumps of %d, the next is not due at %d", size, next.Tokens())
			}
		}
	}
}

func TestCountStopsShortOfOverflow(t *testing.T) {
	count := NewCount(200)
	for range 10_000 {
		count.Add(policy.MaxCount)
	}
	if count.Shift(); count.Tokens() < policy.MaxCount {
		t.Errorf("the count is %d", count.Tokens())
	}
}

func TestLumpIsAFewDozenRequestsUnlessItRefillsAtOnce(t *testing.T) {
	window := allocation.Tier{Kind: allocation.FixedWindow, Count: 1e6, Capacity: 1e6, Period: second}
	for tier, want := range map[allocation.Tier]tokens{bucket(1e6, 1e6, 3600*second): 48, window: 48, bucket(1e6, 1e6, second): 10_000} {
		if got := NewTerms([]allocation.Tier{tier}, 1, 12).For(1).Size; got != want {
			t.Errorf("%+v has a lump of %d, want %d", tier, got, want)
		}
	}
}

func TestSmallLimitOrNoToleranceReportsEveryRequest(t *testing.T) {
	for _, terms := range []*Terms{
		NewTerms([]allocation.Tier{bucket(5, 5, 900*second)}, 1, 40),
		NewTerms([]allocation.Tier{bucket(1000, 1000, second)}, 0, 40),
	} {
		if terms.Size != 1 || terms.Slack[0] != 0 {
			t.Errorf("got %+v, want a lump of 1 and no slack", terms)
		}
	}
}

func TestSlackIsWithinTheToleranceAndCoversTwoLumps(t *testing.T) {
	for _, nodes := range []int{1, 3, 40, 400, 10_000} {
		for _, burst := range []tokens{40, 1000, 1e12} {
			terms := NewTerms([]allocation.Tier{bucket(burst, burst, second)}, 0.5, nodes)
			if terms.Size < 2 || terms.Slack[0] < 2*terms.Size || terms.Slack[0] > burst/2 {
				t.Errorf("a burst of %d on %d nodes has %+v", burst, nodes, terms)
			}
		}
	}
}

func TestAQuotaHasNoSlackAndIsReportedInSmallSteps(t *testing.T) {
	month := bucket(1e6, 1e6, 30*24*3600*second)
	if terms := NewTerms([]allocation.Tier{month}, 1, 40); terms.Slack[0] != 0 || terms.QuotaStep < 2 || 40*terms.QuotaStep > 5000 {
		t.Errorf("a month has %+v, want no slack, and at most 0.5%% unreported by the fleet", terms)
	}
	if slack := NewTerms([]allocation.Tier{bucket(20, 40, second), month}, 1, 40).Slack[1]; slack != 0 {
		t.Errorf("beside a small burst, a month has a slack of %d", slack)
	}
}

func TestPauseLosesLittleOrNoRefill(t *testing.T) {
	window := func(kind allocation.Kind) allocation.Tier {
		return allocation.Tier{Kind: kind, Count: 100, Capacity: 100, Period: second}
	}
	for _, c := range []struct {
		tier  allocation.Tier
		slack tokens
		want  micros
	}{
		{bucket(100, 10, second), 0, 50 * ms},
		{bucket(100, 2, second), 0, 0},
		{bucket(100, 1, second), 0, 0},
		{bucket(60, 60, 60*second), 0, second},
		{window(allocation.FixedWindow), 100, 0},
		{window(allocation.SlidingLog), 0, 40 * ms},
		{window(allocation.SlidingWindow), 0, 40 * ms},
		{window(allocation.SlidingWindow), 50, 250 * ms},
	} {
		var terms Terms
		terms.Slack[0] = c.slack
		if got := terms.Pause([]allocation.Tier{c.tier}, 0); got != c.want {
			t.Errorf("%+v with a slack of %d pauses for %v, want %v", c.tier, c.slack, got.Duration(), c.want.Duration())
		}
	}
}
