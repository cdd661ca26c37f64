package view

import (
	"testing"

	"github.com/weir/weir/allocation"
)

const (
	second = allocation.Second
	epoch  = 1_800_000_000 * second // on a whole hour
)

func tier(kind allocation.Kind, count tokens, period micros) allocation.Tier {
	return allocation.Tier{Kind: kind, Count: count, Capacity: count, Period: period}
}

func unused(tiers ...allocation.Tier) Current {
	c := Current{View: new(New(tiers, 0, epoch, nil)), Tiers: tiers}
	c.Advance(0)
	return c
}

// twoTiers has a bucket of 10 a second, and a window of 20 a minute.
func twoTiers() Current {
	return unused(tier(allocation.TokenBucket, 10, second), tier(allocation.FixedWindow, 20, 60*second))
}

func (c *Current) pass(span micros) (windowEnded bool) {
	return c.Advance(c.Touched() + span)
}

func TestAnswerReplacesEveryTierAndSetsTheClock(t *testing.T) {
	bucket, window := tier(allocation.TokenBucket, 10, second), tier(allocation.FixedWindow, 20, 60*second)
	for _, tiers := range [][]allocation.Tier{{bucket}, {window}, {bucket, window, bucket, window}, {window, bucket, window}} {
		r, c := &allocation.Result{Now: epoch + second, Revision: 7}, unused(tiers...)
		for i := range tiers {
			r.States = append(r.States, allocation.State{Used: tokens(i + 1), Aux: 9, At: r.Now})
		}
		if c.Take(r, 5*second); c.Clock != epoch-4*second || c.Touched() != 5*second || c.Revision != 7 {
			t.Errorf("got %+v", c.View)
		}
		for i, want := range r.States {
			if c.State(i) != want {
				t.Errorf("tier %d of %d has %+v, want %+v", i, len(tiers), c.State(i), want)
			}
		}
	}
}

func TestTightestTierSpeaksForTheView(t *testing.T) {
	c := twoTiers()
	c.Charge(8, c.Now)
	if left, tier := c.Least(); left != 2 || tier != 0 || c.AboveHalf() != -3 || c.Fullness(false) != 0.8 || c.Fullness(true) != 0.4 {
		t.Errorf("tier %d has %d left, %d above half", tier, left, c.AboveHalf())
	}
	c.pass(second)
	c.Charge(5, c.Now)
	if c.MostUsed(false) != 13 || c.MostUsed(true) != 5 {
		t.Errorf("%d are used, and %d of a bucket; want 13 and 5", c.MostUsed(false), c.MostUsed(true))
	}
	if wait, tier := c.Wait(8, 0); wait != 59*second || tier != 1 {
		t.Errorf("tier %d has a cost of 8 wait %v, want the window's end", tier, wait.Duration())
	}
	if c.Clear(allocation.Reset{}); c.MostUsed(false) != 0 || c.UntilEdge() != 59*second {
		t.Errorf("once cleared, %d are used and the window has %v to go", c.MostUsed(false), c.UntilEdge().Duration())
	}
}

func TestEndOfAWindowIsReportedOnce(t *testing.T) {
	c := twoTiers()
	if c.pass(60*second-1) || !c.InWindow(epoch) {
		t.Error("the window ended early")
	}
	if !c.pass(1) || c.pass(0) || c.InWindow(c.Now-1) {
		t.Error("the window did not end once, at its last instant")
	}
}

func TestWaitCountsHeldTokensAndSpendsNone(t *testing.T) {
	for kind := allocation.TokenBucket; kind <= allocation.LeakyBucket; kind++ {
		c := unused(tier(kind, 10, second))
		c.Charge(4, c.Now)
		fits, _ := c.Wait(3, 3)
		if over, _ := c.Wait(3, 4); fits != 0 || over == 0 || c.Used(0) != 4 || c.UntilFull(0) == 0 {
			t.Errorf("kind %d: waits of %d and %d, and %d used", kind, fits, over, c.Used(0))
		}
	}
}

func TestConvertKeepsUseByAlgorithmAndPeriod(t *testing.T) {
	c := twoTiers()
	c.Charge(8, c.Now)
	c.Revision = 7
	to := []allocation.Tier{tier(allocation.FixedWindow, 500, 60*second), tier(allocation.TokenBucket, 10, 2*second)}
	c.Convert(to)
	if c.Tiers = to; c.Used(0) != 8 || c.Used(1) != 0 || c.Revision != 7 {
		t.Errorf("%d and %d are used at revision %d, want 8 and 0 at 7", c.Used(0), c.Used(1), c.Revision)
	}
}

func TestUnsureViewOverstatesBucketsAndUnderstatesWindows(t *testing.T) {
	c := unused(tier(allocation.TokenBucket, 10, second), tier(allocation.SlidingWindow, 10, second))
	c.Charge(2, c.Now)
	c.pass(second)
	c.Charge(5, c.Now)
	if seen := c.Seen(3); seen[0].Used != 8 || seen[1].Used != 2 || seen[1].Aux != 0 || c.Used(0) != 5 {
		t.Errorf("got %+v", seen)
	}
}
