package share

import (
	"slices"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/view"
)

const (
	second = allocation.Second
	epoch  = 1_800_000_000 * second
)

// A fixture is a share of a limit of 100 a second, and the view that it starts from.
type fixture struct {
	*Share
	v view.Current
}

func newFixture(kind allocation.Kind, part fraction) *fixture {
	tiers := []allocation.Tier{{Kind: kind, Count: 100, Capacity: 100, Period: second}}
	f := &fixture{New(1, part), view.Current{View: new(view.New(tiers, 0, 0, nil)), Tiers: tiers}}
	f.pass(epoch)
	return f
}

func (f *fixture) pass(span micros) {
	f.v.Advance(f.v.Touched() + span)
	f.Advance(f.v)
}

// flood admits requests until the share refuses one, and returns their cost.
func (f *fixture) flood(cost, cushion tokens) (admitted tokens) {
	for wait, _ := f.Wait(f.v, cost, cushion); wait == 0; wait, _ = f.Wait(f.v, cost, cushion) {
		f.Record(f.v, cost, f.v.Now)
		f.Draw(f.v, cost, f.v.Now)
		admitted += cost
	}
	return admitted
}

func (f *fixture) wantFlood(t *testing.T, want tokens) {
	t.Helper()
	if got := f.flood(1, 0); got != want {
		t.Errorf("the share admits %d, want %d", got, want)
	}
}

func (f *fixture) report() (charges []allocation.Charge) {
	f.Report(f.v, func(c allocation.Charge) { charges = append(charges, c) })
	return charges
}

// A cost of 45 is more than the share's whole burst, so each request overdraws it.
func TestShareKeepsToItsPartOfTheRate(t *testing.T) {
	for _, kind := range []allocation.Kind{allocation.TokenBucket, allocation.FixedWindow, allocation.SlidingWindow, allocation.SlidingLog} {
		for _, cost := range []tokens{1, 45} {
			f, admitted := newFixture(kind, 0.3), tokens(0)
			for range 10_000 {
				admitted += f.flood(cost, 0)
				f.pass(second / 100)
			}
			if admitted < 2900 || admitted > 3030+cost {
				t.Errorf("kind %d, cost %d: admitted %d in 100 s, want about 3000", kind, cost, admitted)
			}
		}
	}
}

func TestAnswerLowersTheShareButNeverRaisesIt(t *testing.T) {
	f := newFixture(allocation.TokenBucket, 0.25)
	f.v.Charge(40, f.v.Now)
	f.Resize(f.v, 0.25, 20)
	f.wantFlood(t, 10) // a quarter of what is neither used nor held by others

	f.v.Clear(allocation.Reset{})
	f.Outdate()
	f.Resize(f.v, 0.25, 0)
	f.wantFlood(t, 0)
}

func TestResizingMakesNoTokens(t *testing.T) {
	for name, c := range map[string]struct {
		kind allocation.Kind
		to   fraction
		want tokens
	}{
		"a larger bucket keeps its tokens":     {allocation.TokenBucket, 1, 40},
		"a smaller one keeps its part of them": {allocation.TokenBucket, 0.25, 20},
		"a larger window takes what is left":   {allocation.FixedWindow, 1, 90},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(c.kind, 0.5)
			f.Draw(f.v, 10, f.v.Now)
			f.Resize(f.v, c.to, 0)
			f.wantFlood(t, c.want)
		})
	}
}

func TestCushionLetsATinyShareAdmitAFewInARow(t *testing.T) {
	for cushion, want := range map[tokens]tokens{0: 1, 4: 4} {
		if got := newFixture(allocation.TokenBucket, 1.0/128).flood(1, cushion); got != want {
			t.Errorf("with a cushion of %d, admitted %d, want %d", cushion, got, want)
		}
	}
}

func TestOverdrawnWindowIsPaidForByTheNext(t *testing.T) {
	f := newFixture(allocation.FixedWindow, 0.25)
	if f.flood(35, 0); !f.OwesWindow(f.v) {
		t.Error("the share does not owe its window")
	}
	f.pass(second)
	f.wantFlood(t, 15)
}

func TestBucketIsChargedAfterAnOutageOnlyWhatHasNotRefilled(t *testing.T) {
	for outage, want := range map[bool]tokens{false: 25, true: 10} {
		f := newFixture(allocation.TokenBucket, 0.25)
		f.Outage = outage
		f.flood(1, 0)
		f.pass(6 * second / 10)
		if got := f.report(); len(got) != 1 || got[0].Tokens != want || f.Unreported() {
			t.Errorf("outage %t: reported %+v, want %d tokens", outage, got, want)
		}
	}
}

func TestWindowIsChargedOnceWhatItStillRemembers(t *testing.T) {
	f := newFixture(allocation.FixedWindow, 0.25)
	f.Record(f.v, 20, f.v.Now)
	f.pass(second)
	f.Record(f.v, 8, f.v.Now)
	f.Record(f.v, -1, f.v.Now)
	want := []allocation.Charge{{Tier: f.v.Tiers[0].ID(), Tokens: 7, At: epoch + 2*second - 1}}
	if got := f.report(); !slices.Equal(got, want) {
		t.Errorf("reported %+v, want %+v", got, want)
	}
	if len(f.report()) > 0 || f.Record(f.v, -1, f.v.Now) {
		t.Error("what has been reported can be reported again, or taken back")
	}
}

func TestUseCarriesOverToAnotherPlan(t *testing.T) {
	f := newFixture(allocation.FixedWindow, 0.5)
	f.flood(1, 0)
	larger := []allocation.Tier{{Kind: allocation.FixedWindow, Count: 300, Capacity: 300, Period: second}}
	f.Convert(f.v.Tiers, larger, func(c allocation.Charge) { t.Errorf("reported %+v early", c) })
	f.v.Tiers = larger
	f.wantFlood(t, 100)
}

func TestWindowThatAPlanLeavesBehindIsReported(t *testing.T) {
	f, reported := newFixture(allocation.FixedWindow, 0.5), tokens(0)
	f.flood(1, 0)
	f.Convert(f.v.Tiers, newFixture(allocation.TokenBucket, 0.5).v.Tiers, func(c allocation.Charge) { reported += c.Tokens })
	if reported != 50 {
		t.Errorf("reported %d tokens, want 50", reported)
	}
}
