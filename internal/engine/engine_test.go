package engine

import (
	"fmt"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/localbucket"
)

const second = allocation.Second

func TestRedisNeverHearsOfALightClient(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		r := newRig(t, "limits: [{rate: 6000/min, algorithm: "+algorithm+"}]", Config{})
		r.sleep(60*second + second/4)
		for range 200 {
			equal(t, "source", r.allow("k").Source, localbucket.FromAllowance)
			r.sleep(second)
		}
		equal(t, algorithm+" syncs", r.syncs(), 0)
	}
}

func TestSpendingThatIsNotPaidBackIsReportedWithinSeconds(t *testing.T) {
	r := newRig(t, "limits: [{rate: 1000/hour}]", Config{})
	r.sleep(3600 * second)
	r.admitted("k", 3)
	r.sleep(4 * second)
	equal(t, "syncs at first", r.syncs(), 0)
	r.sleep(2 * second)
	equal(t, "syncs once due", r.syncs(), 1)
	r.sleep(600 * second)
	equal(t, "syncs when idle", r.syncs(), 0)
}

func TestAnIdleKeyReturnsItsLeaseAndFallsSilent(t *testing.T) {
	r := newRig(t, "limits: [{rate: 1000000/day}], tolerance: 0", Config{})
	r.admitted("k", 5000)
	r.sleep(5 * second)
	r.syncs()
	r.sleep(60 * second)
	equal(t, "syncs", r.syncs(), 0)

	plan := allocation.Tier{Kind: allocation.TokenBucket, Count: 1e6, Capacity: 1e6, Period: 86400 * second}
	look := allocation.Batch{Node: 2, Seq: 1, Syncs: []allocation.Sync{{Key: allocation.NewKeyID("r", "k"), Tiers: []allocation.Tier{plan}}}}
	result := r.ledger.Apply(&look, epoch+r.now).Results[0]
	equal(t, "held", result.Others, 0)
	equal(t, "used, less 65 s of refill", result.States[0].Used, 5000-752)
}

func TestAsksThatComeTogetherShareBoundedBatches(t *testing.T) {
	r := newRig(t, "limits: [{rate: 5/min}]", Config{})
	r.sent = nil
	requests := make([]*Request, 1000)
	for i := range requests {
		requests[i] = r.request(fmt.Sprint(i%100), 1)
		equal(t, "decided without the ledger", r.Advance(requests[i], r.now), false)
	}
	r.settle()
	allowed := 0
	for _, request := range requests {
		if r.Advance(request, r.now) && request.Allowed {
			allowed++
		}
	}
	equal(t, "allowed", allowed, 500)
	equal(t, "batches", len(r.sent), 2)
	equal(t, "keys in the first", len(r.sent[0].Syncs), schedule.MaxBatch)
	equal(t, "waiters", r.Stats(r.now).Waiters, 0)
}

func TestWaitersAreBounded(t *testing.T) {
	r := newRig(t, "limits: [{rate: 5/min}]", Config{})
	for range maxWaiters {
		r.Advance(r.request("k", 1), r.now)
	}
	extra := r.request("k", 1)
	equal(t, "decided at once", r.Advance(extra, r.now), true)
	equal(t, "source", extra.Checks[0].Source, localbucket.FromFallback)
}

func TestAnAskThatIsGrantedTooLateGoesBackToItsWindow(t *testing.T) {
	for _, queueing := range []Queueing{NeverQueue, AlwaysQueue} { // the second asks for a hold
		r := newRig(t, "limits: [{rate: 5/day, algorithm: fixed-window}]", Config{})
		r.silent = everything
		request := r.request("k", 4)
		request.Queueing, request.Cancellable = queueing, true
		r.Advance(request, r.now)
		r.settle()
		r.Cancel(request, r.now)
		equal(t, "verdict", request.Checks[0].Verdict, localbucket.Cancelled)

		r.answer(r.held[0])
		r.silent, r.held = nil, nil
		equal(t, "admitted afterwards", r.admitted("k", 10), 5)
	}
}

func TestASilentShardHoldsUpOnlyItsOwnKeys(t *testing.T) {
	for slow := range 2 {
		r := newRig(t, "limits: [{rate: 5/min}]", Config{})
		var routes allocation.Shards
		for tag := range routes {
			routes[tag] = tag % 2
		}
		r.SetShards(routes, r.now)
		r.silent = func(b *Batch) bool { return b.line.shard.number == slow }
		check := func(broken bool) {
			for i := range 100 {
				key := fmt.Sprint(broken, i)
				affected, began := broken && allocation.NewKeyID("r", key).Tag()%2 == slow, r.now
				equal(t, "fell back", r.allow(key).Source == localbucket.FromFallback, affected)
				equal(t, "waited for another shard", r.now > began && !affected, false)
			}
		}
		check(true)
		r.sleep(5 * second)
		equal(t, "shards down", r.Health().ShardsDown, 1)
		equal(t, "has a fraction", r.Stats(r.now).Fraction > 0, slow != 0)
		r.silent = nil
		r.sleep(2 * second)
		check(false)
	}
}

func TestAnOpenBreakerProbesOnceASecond(t *testing.T) {
	r := newRig(t, "limits: [{rate: 1000/s}]", Config{})
	r.silent = everything
	r.sleep(3 * second)
	r.sent = nil
	for i := range 10_000 {
		began := r.now
		r.allow(fmt.Sprint(i % 50))
		equal(t, "wait", r.now-began, 0)
		r.sleep(allocation.Millisecond)
	}
	equal(t, "batches in 10 s", len(r.sent), 10)
}

func TestAFloodOfKeysInAnOutageFreesNoExhaustedShare(t *testing.T) {
	r := newRig(t, "limits: [{rate: 20/day}]", Config{MaxKeys: 50})
	r.silent = everything
	r.sleep(3 * second)
	equal(t, "before", r.admitted("spent", 100), 20)
	for i := range 5000 {
		equal(t, "a new key is served", r.admitted(fmt.Sprint(i), 1), 1)
	}
	equal(t, "after", r.admitted("spent", 100), 0)
	equal(t, "keys", r.Stats(r.now).Keys, 50)

	for i := range 60 {
		r.admitted(fmt.Sprint("also spent ", i), 21)
	}
	equal(t, "with every key exhausted", r.allow("new").Verdict, localbucket.Overloaded)
}

func TestAnEvictedKeyGetsNoFreshAllowance(t *testing.T) {
	r := newRig(t, "limits: [{rate: 1000/hour}]", Config{MaxKeys: 1})
	r.sleep(3600 * second)
	equal(t, "at first", r.allow("a").Source, localbucket.FromAllowance)
	equal(t, "a key that displaces it", r.allow("b").Source, localbucket.FromAsk)
	equal(t, "the first again", r.allow("a").Source, localbucket.FromAsk)
}

func TestRecoveryReportsEveryKeyWithoutAStampede(t *testing.T) {
	r := newRig(t, "limits: [{rate: 3/day, algorithm: fixed-window}]", Config{})
	r.silent = everything
	r.sleep(3 * second)
	const keys = 3000
	for i := range keys {
		r.admitted(fmt.Sprint(i), 2)
	}
	r.silent = func(b *Batch) bool {
		if queued := b.line.keys.Len(); queued > 2*schedule.MaxBatch {
			t.Errorf("%d reports are queued ahead of new asks", queued)
		}
		return false
	}
	r.sleep(3 * second)
	equal(t, "records", r.ledger.Len() >= keys, true)
	for i := range keys {
		equal(t, "left of the quota", r.admitted(fmt.Sprint(i), 3), 1)
	}
}
