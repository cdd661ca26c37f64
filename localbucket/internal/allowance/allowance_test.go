package allowance

import (
	"testing"
	"time"

	"github.com/weir/weir/allocation"
)

const second = allocation.Second

func tier(kind allocation.Kind, count tokens, period micros) allocation.Tier {
	return allocation.Tier{Kind: kind, Count: count, Capacity: count, Period: period}
}

// steady holds 100 tokens, and refills one in each microsecond.
func steady() Terms { return Terms{Size: 100, Rate: 1, Until: allocation.Never} }

func full() (a Allowance) {
	a.Refill(steady(), 0, 1000)
	return a
}

func wantLeft(t *testing.T, a *Allowance, terms Terms, now micros, want tokens) {
	t.Helper()
	if got := a.Left(terms, now); got != want {
		t.Errorf("%d tokens are left at %d, want %d", got, now, want)
	}
}

// spendAll returns what a node gets by emptying a full allowance again and again for a span.
func spendAll(terms Terms, span micros) (spent tokens) {
	terms = terms.Part(1, 0, allocation.Never)
	a, step := Allowance{level: terms.Size}, span/1000
	for now := micros(0); now <= span; now += step {
		left := a.Left(terms, now)
		a.Spend(left)
		a.Refill(terms, now, now+step)
		spent += left
	}
	return spent
}

func TestWindowGetsNoMoreThanTheToleranceInOnePeriod(t *testing.T) {
	for _, kind := range []allocation.Kind{allocation.FixedWindow, allocation.SlidingWindow, allocation.SlidingLog} {
		terms := ForFleet([]allocation.Tier{tier(kind, 10_000, second)}, 0.1)
		if spent := spendAll(terms, second); spent < 990 || spent > 1000 {
			t.Errorf("kind %d: spent %d in a period, want nearly 1000", kind, spent)
		}
	}
}

func TestLongestCalendarDayGetsNoMoreThanTheTolerance(t *testing.T) {
	daily := tier(allocation.FixedWindow, 10_000, 24*3600*second)
	daily.Zone = time.UTC
	if spent := spendAll(ForFleet([]allocation.Tier{daily}, 0.1), 25*3600*second); spent > 1000 {
		t.Errorf("spent %d in 25 hours, want at most 1000", spent)
	}
}

func TestBucketGetsTheToleranceOfItsBurstAndOfItsRate(t *testing.T) {
	terms := ForFleet([]allocation.Tier{tier(allocation.TokenBucket, 10_000, second)}, 0.1)
	if spent := spendAll(terms, 10*second); spent < 10_980 || spent > 10_990 {
		t.Errorf("spent %d, want 1000 and then 10,000 less the margin for drift", spent)
	}
}

func TestTightestTierSetsEachTerm(t *testing.T) {
	small, slow := tier(allocation.TokenBucket, 100, second), tier(allocation.TokenBucket, 600, 60*second)
	got := ForFleet([]allocation.Tier{small, slow}, 0.5)
	if got.Size != 50 || got.Rate != ForFleet([]allocation.Tier{slow}, 0.5).Rate {
		t.Errorf("got %+v, want the size of one tier and the rate of the other", got)
	}
	if got := ForFleet([]allocation.Tier{small, tier(allocation.LeakyBucket, 100, second)}, 0.5); got != (Terms{}) {
		t.Errorf("a leaky bucket has the allowance %+v", got)
	}
}

func TestNothingIsSpentOnAnExpiredFraction(t *testing.T) {
	a, fleet := full(), steady()
	terms := fleet.Part(1, 0, 2000)
	wantLeft(t, &a, terms, 1999, 100)
	wantLeft(t, &a, terms, 2000, 0)
}

func TestAllowanceStartsEmptyWhenTheFractionGrows(t *testing.T) {
	var a Allowance
	fleet := steady()
	a.Refill(fleet.Part(0.5, 0, allocation.Never), 0, 1000)
	grown := fleet.Part(1, 1010, allocation.Never)
	a.Refill(grown, 1000, 1013)
	wantLeft(t, &a, grown, 1013, 3)
}

func TestAllowanceShrinksAtOnceWithTheFraction(t *testing.T) {
	a, fleet := full(), steady()
	shrunk := fleet.Part(0.25, 0, allocation.Never)
	a.Refill(shrunk, 1000, 1000)
	wantLeft(t, &a, shrunk, 1000, 25)
}

func TestReportIsDueAtHalfAndRefillForgivesIt(t *testing.T) {
	a := full()
	if a.Spend(40); a.UntilReport(steady()) != 10 {
		t.Errorf("a report is due in %d tokens, want 10", a.UntilReport(steady()))
	}
	a.Refill(steady(), 1000, 1030)
	if a.Forgive(steady(), 25); a.Owed() != 25 {
		t.Errorf("%d are owed, want the 25 that the rule has not refilled", a.Owed())
	}
	if a.Forgive(steady(), 0); a.Owed() != 10 {
		t.Errorf("%d are owed, want the 10 that the allowance has not refilled", a.Owed())
	}
}

func TestRestoreGivesBackOnlyWhatTheLedgerCovered(t *testing.T) {
	for name, c := range map[string]struct {
		spare, want tokens
		late, since micros
	}{
		"all covered":               {spare: 5, want: 70},
		"some uncovered":            {spare: -15, want: 55},
		"none covered":              {spare: -500, want: 30},
		"refill is not given twice": {late: 10, want: 70},
		"the fraction has grown":    {late: 10, since: 1005, want: 5},
	} {
		t.Run(name, func(t *testing.T) {
			a, terms, now := full(), steady(), 1000+c.late
			a.Spend(40)
			report := a.Report(terms, 1000)
			a.Spend(30)
			terms.Since = c.since
			a.Refill(terms, 1000, now)
			a.Restore(terms, report, c.spare, now)
			wantLeft(t, &a, terms, now, c.want)
		})
	}
}

func TestDroppedAllowanceStillOwesAndIsNotAsNew(t *testing.T) {
	a := full()
	if !a.AsNew(steady(), 0, 1000) {
		t.Error("a full allowance has less than a new one")
	}
	a.Spend(7)
	if a.Drop(); a.Owed() != 7 || a.AsNew(steady(), 999, 1000) {
		t.Errorf("got %+v", a)
	}
}
