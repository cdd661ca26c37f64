package node_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// usedAndOffered returns "used/offered" for each of a key's tiers.
func usedAndOffered(t *testing.T, r *node.Rule, key string) (text string) {
	t.Helper()
	usage, err := r.Usage(t.Context(), key)
	equal(t, "reading", err, nil)
	for _, u := range usage {
		text += fmt.Sprintf("[%d/%d]", u.Used, u.Offered)
	}
	return text
}

func TestResetOfOneTier(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "leaky-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		virtual(t, algorithm, func(t *testing.T) {
			_, r := lone(t, "limits: [{rate: 3/hour, algorithm: "+algorithm+"}, {rate: 5/month, algorithm: fixed-window}]")
			equal(t, "before", admitted(t, r, "k", 9), 3)
			equal(t, "resetting the hour", r.ResetTier(t.Context(), "k", time.Hour), nil)
			equal(t, "the use", usedAndOffered(t, r, "k"), "[0/0][3/0]")
			equal(t, "what the month had left", admitted(t, r, "k", 9), 2)
			equal(t, "resetting the month", r.ResetTier(t.Context(), "k", policy.Month), nil)
			equal(t, "what the hour had left", admitted(t, r, "k", 9), 1)
			for _, absent := range []time.Duration{0, time.Second} {
				equal(t, "refused", r.ResetTier(t.Context(), "k", absent) != nil, true)
			}
			equal(t, "the use at the end", usedAndOffered(t, r, "k"), "[3/0][1/0]")
		})
	}
}

func TestShadowCountsWhatWasOffered(t *testing.T) {
	const shadow = "on_breach: shadow, limits: "
	for _, limits := range []string{"10/month", "{rate: 10/month, algorithm: fixed-window, starts_on: 17}", "{rate: 10/day, algorithm: sliding-log}"} {
		virtual(t, limits, func(t *testing.T) {
			n, r := lone(t, shadow+limits)
			admitted(t, r, "k", 99)
			n.WaitAll(t.Context(), r.Check("k", 1), r.Check("other", 1))
			equal(t, "the use", usedAndOffered(t, r, "k"), "[10/100]")
			equal(t, "within the limit", usedAndOffered(t, r, "other"), "[1/1]")
			equal(t, "resetting", r.Reset(t.Context(), "k"), nil)
			equal(t, "afterwards", usedAndOffered(t, r, "k"), "[0/0]")
		})
	}
	virtual(t, "and decides as it would in force", func(t *testing.T) {
		_, r := lone(t, shadow+"[2/s, {rate: 100/month, algorithm: fixed-window}]")
		for range 20 {
			time.Sleep(time.Second)
			admitted(t, r, "k", 10)
		}
		equal(t, "the use", usedAndOffered(t, r, "k"), "[2/0][40/200]")
	})
	virtual(t, "at its settled cost", func(t *testing.T) {
		_, r := lone(t, shadow+"{rate: 10/day, algorithm: fixed-window}")
		r.AllowN(t.Context(), "k", 10)
		r.Reserve(t.Context(), "k", 5).Settle(30)
		r.Reserve(t.Context(), "k", 50).Cancel()
		equal(t, "the use", usedAndOffered(t, r, "k"), "[10/40]")
	})
	virtual(t, "once under charge: always", func(t *testing.T) {
		_, r := lone(t, shadow+"{rate: 10/day, algorithm: fixed-window}, charge: always")
		admitted(t, r, "k", 100)
		equal(t, "the use", usedAndOffered(t, r, "k"), "[100/100]")
	})
	virtual(t, "and leaves no debt when it is switched off", func(t *testing.T) {
		_, r := lone(t, "limits: 10/min")
		equal(t, "switching", r.SetShadow(t.Context(), time.Minute, ""), nil)
		admitted(t, r, "k", 100)
		equal(t, "the use", usedAndOffered(t, r, "k"), "[10/100]")
		time.Sleep(time.Minute)
		equal(t, "in force again", admitted(t, r, "k", 100), 10)
	})
}
