package syncer

import (
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/policy"
)

func monthly(key allocation.KeyID) allocation.Sync {
	return allocation.Sync{
		Key: key, Meter: &allocation.Meter{Rule: "rule", ID: key, Levels: []int{80}},
		Tiers: []allocation.Tier{{Kind: allocation.FixedWindow, Count: 1000, Capacity: 1000, Period: allocation.ToMicros(policy.Month), Zone: time.UTC}},
	}
}

func listed(t *testing.T, s *Syncer, listing allocation.Listing) (rows int, used allocation.Tokens) {
	t.Helper()
	listing.Rule = "rule"
	for row, err := range s.ListUse(t.Context(), listing) {
		check(t, err)
		rows, used = rows+1, used+row.Used
	}
	return rows, used
}

func TestAnExportLeavesOutForfeitedLeases(t *testing.T) {
	t.Parallel()
	s, now := newSyncer(t, testenv.StartRedis(t).Client()), future
	s.fakeNow = func() allocation.Micros { return now }
	send := func(node allocation.NodeID, asks []allocation.Ask, lease allocation.LeaseRequest) allocation.Result {
		sync := monthly(keyOf(0))
		sync.Asks, sync.Lease = asks, lease
		return mustExchange(t, s, &allocation.Batch{Node: node, Seq: int64(now), Now: now, Syncs: []allocation.Sync{sync}}).Results[0]
	}
	want := func(listing allocation.Listing, served allocation.Tokens) {
		t.Helper()
		if _, used := listed(t, s, listing); used != served {
			t.Errorf("the export has %d, want %d", used, served)
		}
	}
	send(1, []allocation.Ask{{Cost: 5}}, allocation.LeaseRequest{Life: allocation.Second, Want: 50, Demand: 10})
	now += 5 * allocation.Second
	if used := send(2, []allocation.Ask{{Cost: 2}}, allocation.LeaseRequest{}).States[0].Used; used != 57 {
		t.Fatalf("the account has %d, want the lease charged in full", used)
	}
	want(allocation.Listing{At: now}, 7)
	if used := send(1, nil, allocation.LeaseRequest{Life: 1, Spent: 20, Unanswered: 20}).States[0].Used; used != 27 {
		t.Errorf("the account has %d after the node's late word, want 27", used)
	}
	want(allocation.Listing{At: now}, 27)
	now += 40 * 24 * hour
	send(2, []allocation.Ask{{Cost: 1}}, allocation.LeaseRequest{})
	want(allocation.Listing{At: now, Previous: true}, 27)
	want(allocation.Listing{At: now}, 1)
}

func TestAnExportPagesThroughATagAndAClaimKeepsOthersAway(t *testing.T) {
	t.Parallel()
	s, b := newSyncer(t, testenv.StartRedis(t).Client()), &allocation.Batch{Node: 1, Seq: 1}
	const keys = 2*usagePage + 1
	for i := range keys {
		sync := monthly(keyIn(7, i))
		sync.Asks = []allocation.Ask{{Cost: 800}}
		b.Syncs = append(b.Syncs, sync)
	}
	if rows, used := listed(t, s, allocation.Listing{At: mustExchange(t, s, b).Now}); rows != keys || used != 800*keys {
		t.Errorf("the export has %d rows and %d tokens", rows, used)
	}
	for _, want := range []int{500, keys - 500, 0} {
		claims, err := s.ClaimCrossings(t.Context(), 500)
		if check(t, err); len(claims) != want {
			t.Fatalf("%d claims, want %d", len(claims), want)
		}
		for i := range claims {
			check(t, s.Renew(t.Context(), &claims[i]))
		}
	}
}
