package main

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
)

// The local cases, for a profiler:
//
//	go test -run '^$' -bench 'Hot/lease,_one_goroutine/Weir' -cpuprofile cpu.out
func BenchmarkHot(b *testing.B) {
	run := newBench(b)
	benchmark(b, run, run.hotRaces(), localContenders())
}

func BenchmarkZipf(b *testing.B) {
	run := newBench(b)
	benchmark(b, run, run.zipfRaces(), localContenders())
}

func BenchmarkLimits(b *testing.B) {
	run := newBench(b)
	benchmark(b, run, run.hotRaces()[:1], limitContenders())
}

func BenchmarkAsks(b *testing.B) {
	run := newBench(b)
	benchmark(b, run, []race{run.askRace()}, []contender{weir(), redisRate()})
}

func benchmark(b *testing.B, run *bench, races []race, contenders []contender) {
	for _, r := range races {
		for _, c := range contenders {
			b.Run(r.name+"/"+c.name, func(b *testing.B) {
				f, err := run.warm(c, r)
				if err != nil {
					b.Fatal(err)
				}
				defer f.close()
				before := f.counters()
				b.ReportAllocs()
				b.ResetTimer()
				calls, admitted := r.run(f.allow[0], time.Hour, b.N/r.callers)
				b.StopTimer()
				// The first trial runs are too short to have a steady state.
				if err := r.verify(c, f, before, calls, admitted); err != nil && b.N > 10_000 {
					b.Error(err)
				}
			})
		}
	}
}

func newBench(t testing.TB) *bench {
	testenv.Need(t, "redis-server")
	store, err := startStore()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.close)
	o := options{Rounds: 1, Duration: 200 * time.Millisecond, Keys: 1_000_000, MaxWait: 10 * time.Second}
	return &bench{options: o, report: report{out: io.Discard}, store: store}
}

func TestTablesMeasureWhatTheySay(t *testing.T) {
	testenv.Need(t, "redis-server")
	testenv.Need(t, "wrk")
	testenv.Need(t, "nginx")
	testenv.Need(t, "haproxy")
	o := options{
		Tables: []string{
			"customers", "stand-ins", "capacity", "saturation", "hot", "zipf", "distributed", "asks", "limits", "memory", "tick", "proxy", "latency", "growth", "pause",
		},
		Rounds: 1, Duration: 20 * time.Millisecond, Keys: 10_000, Nodes: 3, Load: 300, MaxWait: 10 * time.Second,
	}
	var out strings.Builder
	if err := run(o, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	if got := strings.Count(out.String(), "\n### "); got != len(o.Tables)+1 {
		t.Errorf("%d sections for %d tables and the targets:\n%s", got, len(o.Tables), &out)
	}
}

func TestACaseThatIsNotWhatItSaysVoidsItsTargets(t *testing.T) {
	b := newBench(t)
	for fault, r := range map[string]race{
		"admitted 0 of":      {setup: setup{count: 1, per: time.Hour}},
		`the source "lease"`: {setup: roomy(), source: "lease"},
	} {
		r.load, r.turn = hotLoad(1), time.Millisecond
		if _, err := b.validLap(weir(), r); err != nil {
			t.Fatal(err)
		}
		b.atMost("time", 1, 2, "×")
		if err := b.endSection(); err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("got %v, want a fault with %q", err, fault)
		}
		if verdict := b.targets[len(b.targets)-1][3]; verdict != "**invalid**" {
			t.Errorf("the target is %s", verdict)
		}
	}
}
