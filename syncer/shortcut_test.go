package syncer

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

// A shortcut that gives up goes unnoticed by the twins, since the full ledger then gives the same answer.
func TestScriptAnswersEverydaySyncsByAShortcut(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	asks := []allocation.Ask{{Cost: 1}}
	window := []allocation.Tier{{Kind: allocation.SlidingWindow, Count: 9, Capacity: 9, Period: hour}}
	count := monthly(keyOf(0))
	count.Tiers = append(count.Tiers, allocation.Tier{Kind: allocation.TokenBucket, Count: 20, Capacity: 40, Period: allocation.Second})
	count.Count, count.CountAt, count.Seen = 1, allocation.OnArrival, make([]allocation.State, 2)

	for name, c := range map[string]struct {
		sync     allocation.Sync
		shortcut bool
	}{
		"an ask of a bucket": {allocation.Sync{Key: keyOf(1), Tiers: slowBucket(), Asks: asks}, true},
		"a quota's count":    {count, true},
		"an ask of a window": {allocation.Sync{Key: keyOf(2), Tiers: window, Asks: asks}, false},
	} {
		s, batch := newSyncer(t, client), &allocation.Batch{Node: 1, Seq: 1, Now: future + hour, Syncs: []allocation.Sync{c.sync}}
		s.fakeNow = func() allocation.Micros { return batch.Now }
		mustExchange(t, s, batch)

		s.script = withoutLedger(s.script)
		batch.Seq++
		reply, err := s.Exchange(t.Context(), batch)
		if (err == nil) != c.shortcut {
			t.Fatalf("%s without the full ledger: error %v", name, err)
		}
		if c.shortcut {
			wantUsed(t, reply, 2)
		}
	}
}

// withoutLedger returns a script that fails where it would load the full ledger.
func withoutLedger(s script) script {
	const loader = "local function loadLedger()\n"
	source := strings.Replace(s.source, loader, loader+"error('the full ledger')\n", 1)
	return script{source, redis.NewScript(source).Hash()}
}
