package engine

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

const crowdSize, crowdKeyLength = 20_000, 16

// A crowd is a rig with many keys, and a scale for them.
type crowd struct {
	*rig
	empty uint64
}

func newCrowd(t *testing.T, fields string) *crowd {
	c := &crowd{rig: newRig(t, fields, Config{})}
	c.sleep(10 * allocation.Second)
	c.empty = c.liveHeap()
	return c
}

// visit has each key make some requests, at 20,000 keys a second.
func (c *crowd) visit(requests int) {
	for i := range crowdSize {
		c.admitted(fmt.Sprintf("client-%09d", i), requests)
		c.sleep(50)
	}
}

// liveHeap leaves out what the rig keeps, and the ledger, which a real node has in Redis.
func (c *crowd) liveHeap() uint64 {
	c.sent, c.ledger = nil, allocation.Ledger{}
	runtime.GC()
	runtime.GC() // pools empty on the second
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func (c *crowd) eachTakesAtMost(when string, most uint64) {
	c.t.Helper()
	bytes := (c.liveHeap()-c.empty)/crowdSize - crowdKeyLength
	equal(c.t, "keys", c.Stats(c.now).Keys, crowdSize)
	if c.t.Logf("%s, a key takes %d bytes beside its text", when, bytes); bytes > most {
		c.t.Errorf("want at most %d", most)
	}
}

func TestTheSizeOfAKey(t *testing.T) {
	const smallest, others, inOutage = 128, 216, 450
	const rate, quota = "{rate: 20/s, burst: 40}", "{rate: 5/month, algorithm: fixed-window}"
	for fields, quiet := range map[string]uint64{
		"limits: [" + rate + "]":                                   others,
		"limits: [" + rate + "], mode: approximate":                smallest,
		"limits: [" + quota + "]":                                  others,
		"limits: [" + quota + "], mode: approximate":               others,
		"limits: [" + rate + ", " + quota + "], mode: approximate": others,
	} {
		t.Run(fields, func(t *testing.T) {
			c := newCrowd(t, fields)
			c.visit(1)
			c.sleep(2 * allocation.Second)
			c.eachTakesAtMost("at rest", quiet)
		})
		t.Run(fields+", with an outage", func(t *testing.T) {
			c := newCrowd(t, fields)
			c.silent = everything
			c.sleep(5 * allocation.Second)
			c.visit(1)
			c.eachTakesAtMost("after one request in an outage", inOutage)
			c.visit(2)
			c.sleep(2 * allocation.Second)
			c.eachTakesAtMost("after three", inOutage)
			c.silent = nil
			c.sleep(10 * allocation.Second)
			c.eachTakesAtMost("ten seconds after the outage", quiet)
		})
	}
}

func TestAnApproximateDecisionAllocatesNothingForAKnownKey(t *testing.T) {
	r := newRig(t, "mode: approximate, limits: [{rate: 20/s, burst: 40}]", Config{})
	r.admitted("light", 1)
	r.admitted("flood", 200)
	equal(t, "closed keys", r.Stats(r.now).ClosedKeys, 1)
	for _, c := range []struct {
		key  string
		gap  micros // too long for a gate
		want localbucket.Verdict
	}{{"flood", 2 * allocation.Millisecond, localbucket.Denied}, {"light", allocation.Second, localbucket.Admitted}} {
		var out Result
		allocations := testing.AllocsPerRun(100, func() {
			r.now += c.gap
			r.limiter.Try(c.key, 1, r.now, &out)
		})
		equal(t, "the verdict for "+c.key, out.Verdict, c.want)
		equal(t, "allocations for "+c.key, allocations, 0)
	}
}
