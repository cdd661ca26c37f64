package node_test

import (
	"testing"
	"time"

	"github.com/weir/weir/node"
)

func TestIgnoreCase(t *testing.T) {
	virtual(t, "every method counts one key", func(t *testing.T) {
		ctx := t.Context()
		n, r := lone(t, "limits: 20/hour, ignore_case: true")
		r.Allow(ctx, "Ada@Example.com")
		r.AllowN(ctx, "ADA@example.com", 2)
		r.Reserve(ctx, "aDa@example.com", 1).Settle(2)
		r.Wait(ctx, "adA@example.com")
		r.Acquire(ctx, "ada@EXAMPLE.com").Release()
		r.AcquireWait(ctx, "ada@example.COM", 1).Release()
		n.AllowAll(ctx, r.Check("ada@Example.com", 1))
		r.Charge("ADA@EXAMPLE.COM", 1)
		equal(t, "remaining", remaining(t, r, "AdA@example.com"), 10)
		equal(t, "remaining, by Peek", r.Peek(ctx, "ADa@example.com").Remaining, 10)
		equal(t, "Reset", r.Reset(ctx, "Ada@example.com"), nil)
		equal(t, "admitted after it", admitted(t, r, "ada@example.com", 30), 20)
		equal(t, "ResetTier", r.ResetTier(ctx, "aDA@example.com", time.Hour), nil)
		equal(t, "remaining after it", remaining(t, r, "ada@example.com"), 20)
	})
	virtual(t, "overrides cover every spelling", func(t *testing.T) {
		_, r := lone(t, "limits: 2/hour, ignore_case: true, plans: {pro: 5/hour}, overrides: {José: pro}")
		equal(t, "admitted under the policy's", admitted(t, r, "JOSÉ", 9), 5)
		equal(t, "SetOverride", r.SetOverride(t.Context(), "Bob", node.Override{Block: true}), nil)
		equal(t, "admitted when blocked", admitted(t, r, "bOB", 9), 0)
		equal(t, "RemoveOverride", r.RemoveOverride(t.Context(), "BOB"), nil)
		equal(t, "admitted afterwards", admitted(t, r, "bob", 9), 2)
	})
	virtual(t, "without it, spellings are keys of their own", func(t *testing.T) {
		_, r := lone(t, "limits: 2/hour")
		equal(t, "admitted", admitted(t, r, "Ada", 9)+admitted(t, r, "ada", 9), 4)
	})
}

func TestIgnoreCaseAllocatesNothingForLowerCase(t *testing.T) {
	_, r := lone(t, "limits: unlimited, ignore_case: true")
	ctx := t.Context()
	equal(t, "allocations", testing.AllocsPerRun(100, func() { r.Allow(ctx, "josé@example.com") }), 0)
}
