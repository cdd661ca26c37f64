package syncer

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

// BenchmarkExchange reports Redis's own time for each key, from INFO commandstats.
func BenchmarkExchange(b *testing.B) {
	roomy := func(kind allocation.Kind) []allocation.Tier {
		return []allocation.Tier{{Kind: kind, Count: 1e6, Capacity: 1e6, Period: 60 * allocation.Second}}
	}
	lease := allocation.LeaseRequest{Life: 60 * allocation.Second, Want: 10, Demand: 50}
	asks := []allocation.Ask{{Cost: 1}}
	quota := append(roomy(allocation.TokenBucket), monthly(keyOf(0)).Tiers...)
	quota[1].Count, quota[1].Capacity = 1e9, 1e9
	report := allocation.Sync{Tiers: quota, Count: 1, CountAt: allocation.OnArrival, Seen: make([]allocation.State, 2)}
	metered := report
	metered.Meter = &allocation.Meter{Rule: "rule", Name: "customer", Levels: []int{80, 100}}
	for _, c := range []struct {
		name        string
		keys, nodes int
		sync        allocation.Sync
	}{
		{"ask/keys=64", 64, 1, allocation.Sync{Tiers: roomy(allocation.TokenBucket), Asks: asks}},
		{"ask/keys=1", 1, 1, allocation.Sync{Tiers: roomy(allocation.TokenBucket), Asks: asks}},
		{"deny/keys=64", 64, 1, allocation.Sync{Tiers: roomy(allocation.TokenBucket), Asks: []allocation.Ask{{Cost: 2e6}}}},
		{"window/keys=64", 64, 1, allocation.Sync{Tiers: roomy(allocation.SlidingWindow), Asks: asks}},
		{"log/keys=64", 64, 1, allocation.Sync{Tiers: roomy(allocation.SlidingLog), Asks: asks}},
		{"quota/keys=64", 64, 1, report},
		{"metered/keys=64", 64, 1, metered},
		{"lease/keys=1/nodes=8", 1, 8, allocation.Sync{Tiers: roomy(allocation.TokenBucket), Lease: lease}},
		{"lease/keys=64/nodes=8", 64, 8, allocation.Sync{Tiers: roomy(allocation.TokenBucket), Lease: lease}},
		{"lease/keys=64/nodes=64", 64, 64, allocation.Sync{Tiers: roomy(allocation.TokenBucket), Lease: lease}},
	} {
		b.Run(c.name, func(b *testing.B) {
			client := testenv.StartRedis(b).Client()
			s, batch := newSyncer(b, client), new(allocation.Batch)
			for _, c.sync.Key = range manyKeys(c.keys) {
				batch.Syncs = append(batch.Syncs, c.sync)
			}
			next := func() {
				batch.Seq++
				batch.Node = allocation.NodeID(1 + int(batch.Seq)%c.nodes)
				mustExchange(b, s, batch)
			}
			for range 100 {
				next()
			}
			check(b, client.ConfigResetStat(b.Context()).Err())
			b.ReportAllocs()
			for b.Loop() {
				next()
			}
			calls, micros := commandStats(b, client, "evalsha")
			b.ReportMetric(float64(micros)/float64(calls*c.keys), "redis-µs/key")
		})
	}
}

// BenchmarkSettleInACrowdedRecord has 32 live processes settle under a daily quota,
// which has been used by no others, or by 224 that are gone.
func BenchmarkSettleInACrowdedRecord(b *testing.B) {
	for _, departed := range []int{0, 224} {
		b.Run(fmt.Sprint("departed=", departed), func(b *testing.B) {
			c := newCrowd(b, departed)
			check(b, c.client.ConfigResetStat(b.Context()).Err())
			for b.Loop() {
				c.settle(1 + int(c.seq)%liveProcesses)
			}
			calls, micros := commandStats(b, c.client, "evalsha")
			b.ReportMetric(float64(micros)/float64(calls), "redis-µs/key")
			b.ReportMetric(float64(c.recordSize()), "record-bytes")
		})
	}
}

// BenchmarkClusterExchange asks of 64 keys on one of three shards, where a batch
// takes a script call for each of its tags.
func BenchmarkClusterExchange(b *testing.B) {
	cluster := testenv.StartCluster(b)
	s, primary := newSyncer(b, cluster.Client()), cluster.Primaries[0].Client()
	shards, err := s.Shards(b.Context())
	check(b, err)
	elsewhere := func(key allocation.KeyID) bool { return shards[key.Tag()] != 0 }
	batch := asking(slices.DeleteFunc(manyKeys(1000), elsewhere)[:64]...)
	for i := range batch.Syncs {
		batch.Syncs[i].Tiers[0].Capacity = 1e9
	}
	mustExchange(b, s, batch)
	check(b, primary.ConfigResetStat(b.Context()).Err())
	for b.Loop() {
		mustExchange(b, s, batch)
	}
	_, micros := commandStats(b, primary, "evalsha")
	b.ReportMetric(float64(micros)/float64(b.N*64), "redis-µs/key")
}

// BenchmarkListUse exports a million keys, and reports how long a page holds Redis, and the memory on both sides.
func BenchmarkListUse(b *testing.B) {
	const keys = 1_000_000
	client := testenv.StartRedis(b).Client()
	s, listing := newSyncer(b, client), allocation.Listing{Rule: "rule"}
	for first := 0; first < keys; first += 200 {
		batch := &allocation.Batch{Node: 1, Seq: 1, Now: listing.At}
		for i := range 200 {
			sync := monthly(keyOf(first + i))
			sync.Count, sync.CountAt = 1, allocation.OnArrival
			batch.Syncs = append(batch.Syncs, sync)
		}
		listing.At = mustExchange(b, s, batch).Now
	}
	memory, err := s.Memory(b.Context())
	check(b, err)
	check(b, client.ConfigResetStat(b.Context()).Err())
	var heap runtime.MemStats
	for b.Loop() {
		rows := 0
		for _, err := range s.ListUse(b.Context(), listing) {
			if check(b, err); rows == keys-1 {
				runtime.ReadMemStats(&heap)
			}
			rows++
		}
		if rows != keys {
			b.Fatalf("%d rows", rows)
		}
	}
	calls, micros := commandStats(b, client, "mget")
	b.ReportMetric(float64(micros)/float64(calls), "µs/mget")
	b.ReportMetric(float64(heap.HeapAlloc)/1e6, "heap-MB")
	b.ReportMetric(float64(memory.Used)/keys, "redis-bytes/key")
}
