package denials

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

func TestVerdictIsNeverEarlyAndLateByAtMostASlice(t *testing.T) {
	const period = 60 * allocation.Second
	after, key := policy.Rate{Count: 20, Per: time.Minute}, Key{Rule: "api"}
	random, c := rand.New(rand.NewPCG(1, 2)), NewCounter()
	now, verdicts := 1000*period, 0
	var denials []allocation.Micros
	within := func(span allocation.Micros) int64 {
		i, _ := slices.BinarySearch(denials, now-span)
		return int64(len(denials) - i)
	}
	for range 20_000 {
		now += allocation.Micros(random.ExpFloat64() * float64(period) / 14)
		denials = append(denials, now)
		switch _, earned := c.Denied(Denial{Key: key, Text: "", At: now}, after); {
		case earned && within(period) < after.Count:
			t.Fatalf("a ban after %d denials in the period", within(period))
		case !earned && within(period*7/8) >= after.Count:
			t.Fatalf("no ban after %d denials in 7/8 of the period", within(period*7/8))
		case earned:
			denials, verdicts = nil, verdicts+1
		}
	}
	if verdicts < 100 {
		t.Errorf("only %d verdicts", verdicts)
	}
}

func TestReportsAddUpEvenWhenAPeriodLate(t *testing.T) {
	const now = 1000 * allocation.Second
	after, key := policy.Rate{Count: 10, Per: time.Second}, Key{"api", override.NewID("k")}
	here, there, bystander := NewCounter(), NewCounter(), NewCounter()
	for range 5 {
		here.Denied(Denial{Key: key, Text: "k", At: now}, after)
		there.Denied(Denial{Key: key, Text: "k", At: now}, after)
	}
	here.Denied(Denial{Key: key, Text: "k", At: now + allocation.Second}, after)
	report := Decode(Encode(there.Report(10)))
	if verdict, earned := here.Reported(report[0], after); !earned || verdict != (Denial{Key: key, Text: "k", At: now + allocation.Second}) {
		t.Errorf("the verdict is %+v, %v", verdict, earned)
	}
	if _, earned := bystander.Reported(Batch{key, 100, now}, after); earned {
		t.Error("a node that never denied the key has banned it")
	}
	whole := Encode(report)
	for n := range len(whole) {
		if got := Decode(whole[:n]); got != nil {
			t.Errorf("%d bytes of a report give %v", n, got)
		}
	}
}

func TestFloodIsBoundedAndTheWorstKeyIsReported(t *testing.T) {
	c, after, worst := NewCounter(), policy.Rate{Count: 1000, Per: time.Hour}, Key{Rule: "worst"}
	for i := range 2 * maxKeys {
		if c.Denied(Denial{Key: Key{Rule: fmt.Sprint(i)}, Text: "", At: 1 << 40}, after); i%1000 == 0 {
			c.Denied(Denial{Key: worst, Text: "", At: 1 << 40}, after)
		}
	}
	if c.counts.Len() > maxKeys || len(c.unreported) > maxUnreported {
		t.Errorf("%d counts, %d unreported", c.counts.Len(), len(c.unreported))
	}
	if report := c.Report(1); report[0] != (Batch{worst, 132, 1 << 40}) {
		t.Errorf("the report is %v", report)
	}
}
