package node_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

// BenchmarkOverrides decides the same requests with no overrides and with 100,000, in turns.
func BenchmarkOverrides(b *testing.B) {
	customer := func(i int) string { return fmt.Sprint("customer-", i) }
	address := func(i int) string { return fmt.Sprintf("%d.%d.%d.7", 10+i>>16, i>>8&255, i&255) }
	network := func(i int) string { return address(i) + "/24" }
	for _, c := range []struct {
		name            string
		key, overridden func(int) string
		first, keys     int
	}{
		{"one other key", customer, customer, 100_000, 1},
		{"50k other keys", customer, customer, 100_000, 50_000},
		{"one overridden key", customer, customer, 0, 1},
		{"50k overridden keys", customer, customer, 0, 50_000},
		{"one address outside the networks", address, network, 100_000, 1},
		{"50k addresses outside them", address, network, 100_000, 50_000},
		{"50k addresses inside them", address, network, 0, 50_000},
	} {
		b.Run(c.name, func(b *testing.B) {
			const fields = "limits: 1e9/s, plans: {pro: 1e9/s}"
			_, without := lone(b, fields)
			_, with := lone(b, fields)
			for i := range 100_000 {
				setOverride(b, with, c.overridden(i), node.Override{Plan: "pro"})
			}
			keys, zipf := make([]string, 1<<17), rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, uint64(c.keys-1))
			for i := range keys {
				keys[i] = c.key(c.first + int(zipf.Uint64()))
			}
			var plain, overridden stopwatch
			for b.Loop() {
				plain.run(b, without, keys)
				overridden.run(b, with, keys)
			}
			b.ReportMetric(plain.total()/float64(len(keys)), "ns/op")
			b.ReportMetric(overridden.total()/plain.total(), "ratio")
		})
	}
}

// A stopwatch keeps the best time of each short stretch of a run, which is the one that
// other work on the machine disturbed least.
type stopwatch map[int]time.Duration

func (s *stopwatch) run(b *testing.B, r *node.Rule, keys []string) {
	if *s == nil {
		*s = stopwatch{}
	}
	ctx := b.Context()
	for i, stretch := range slices.Collect(slices.Chunk(keys, 1024)) {
		began := time.Now()
		for _, key := range stretch {
			r.Allow(ctx, key)
		}
		if took := time.Since(began); (*s)[i] == 0 || took < (*s)[i] {
			(*s)[i] = took
		}
	}
}

func (s *stopwatch) total() (nanoseconds float64) {
	for _, took := range *s {
		nanoseconds += float64(took)
	}
	return nanoseconds
}

// BenchmarkMillionBans reports the memory that a flood of bans takes, in a node and in
// Redis, once Redis has all that the node has. Run it with -benchtime 1x.
func BenchmarkMillionBans(b *testing.B) {
	for name, c := range map[string]struct {
		show    bool
		padding int
	}{"hidden keys": {}, "shown keys of 256 bytes": {true, 249}} {
		b.Run(name, func(b *testing.B) {
			client := testenv.StartRedis(b).Client()
			// A cost that can never fit is denied without a bucket, so only bans take memory.
			n := start(b, node.Config{Redis: client, Logger: slog.New(slog.DiscardHandler), Policy: parse(b,
				fmt.Sprintf("rules: [{name: r, limits: 1/s, ban: {after: 2/min, for: 1h}, show_keys: %v}]", c.show))})
			r, before, padding := ruleOf(b, n, "r"), liveHeap(), strings.Repeat("k", c.padding)
			setOverride(b, r, "operator's", node.Override{Block: true, For: 30 * time.Minute})
			for b.Loop() {
				for i := range 1_000_000 {
					key := fmt.Sprintf("%s%07d", padding, i)
					if r.AllowN(b.Context(), key, 2); r.AllowN(b.Context(), key, 2).Reason != node.ReasonBanned {
						b.Fatalf("key %d was not banned", i)
					}
				}
			}
			b.ReportMetric(float64(liveHeap()-before)/1e6, "node-MB")
			for last, quiet := "", 0; quiet < 3; time.Sleep(time.Second) {
				version := client.Get(b.Context(), "weir:v1:{control}:bans:version").Val()
				if quiet++; version != last {
					last, quiet = version, 0
				}
			}
			var used float64
			_, err := fmt.Sscan(client.InfoMap(b.Context(), "memory").Item("Memory", "used_memory"), &used)
			equal(b, "reading Redis's memory", err, nil)
			b.ReportMetric(used/1e6, "redis-MB")
			equal(b, "bans in force", n.Status().Bans, 100_000)

			later := ruleOf(b, start(b, node.Config{Redis: client, Logger: slog.New(slog.DiscardHandler), Policy: n.Policy()}), "r")
			testenv.Eventually(b, "a new node to have the override", func() bool {
				return later.AllowN(b.Context(), "operator's", 2).Reason == node.ReasonBlocked
			})
		})
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
