package syncer

import (
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/policy"
)

func TestKeysOfOneBatchResetOnTheirOwnBillingDays(t *testing.T) {
	t.Parallel()
	s, b := newSyncer(t, testenv.StartRedis(t).Client()), asking(keyIn(0, 1), keyIn(0, 2), keyIn(0, 3))
	zone := time.FixedZone("", 9*3600)
	midnight := func(month time.Month, day int) allocation.Micros {
		return allocation.Micros(time.Date(2060, month, day, 0, 0, 0, 0, zone).UnixMicro()) // a leap year
	}
	for i, day := range []int{0, 17, 31} {
		b.Syncs[i].Tiers = []allocation.Tier{{
			Kind: allocation.FixedWindow, Count: 9, Capacity: 9, Period: allocation.ToMicros(policy.Month), Zone: zone, StartsOn: day,
		}}
	}
	for i, step := range []struct {
		at   allocation.Micros
		used [3]allocation.Tokens
		ends [3]allocation.Micros
	}{
		{midnight(2, 17) - 1, [3]allocation.Tokens{1, 1, 1}, [3]allocation.Micros{midnight(3, 1), midnight(2, 17), midnight(2, 29)}},
		{midnight(2, 29) - 1, [3]allocation.Tokens{2, 1, 2}, [3]allocation.Micros{midnight(3, 1), midnight(3, 17), midnight(2, 29)}},
		{midnight(2, 29), [3]allocation.Tokens{3, 2, 1}, [3]allocation.Micros{midnight(3, 1), midnight(3, 17), midnight(3, 31)}},
		{midnight(3, 30), [3]allocation.Tokens{1, 1, 2}, [3]allocation.Micros{midnight(4, 1), midnight(4, 17), midnight(3, 31)}},
		{midnight(3, 31), [3]allocation.Tokens{2, 2, 1}, [3]allocation.Micros{midnight(4, 1), midnight(4, 17), midnight(4, 30)}},
	} {
		s.fakeNow = func() allocation.Micros { return step.at }
		for key, result := range mustExchange(t, s, b).Results {
			if state := result.States[0]; state.Used != step.used[key] || state.At != step.ends[key] {
				t.Errorf("step %d, key %d: %d used until %d, want %d until %d", i, key, state.Used, state.At, step.used[key], step.ends[key])
			}
		}
	}
}
