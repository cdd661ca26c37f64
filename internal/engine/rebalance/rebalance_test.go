package rebalance

import (
	"math"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

// withPeer returns the rebalancer of one node in a fleet of two.
func withPeer() *Rebalancer {
	r := New(2, func(*localbucket.Bucket, micros) fraction { return 1 })
	r.Joined("peer")
	return r
}

func TestAShareIsNotGivenAwayBeforeDemandIsMeasured(t *testing.T) {
	r, key := withPeer(), allocation.KeyID{1}
	news := announcement{seq: 1, base: 0.5, stakes: []stake{{key: key, share: 0.5, demand: 100, unspent: 1, busy: true}}}
	change, err := r.Receive("peer", news.encode(), 0)
	equal(t, "error", err, nil)
	equal(t, "change", change, LostRedis)
	tick, next := r.Tick(true, 0)
	equal(t, "share in the first tick", tick.Shares[key].Fraction, 0.5)
	tick, _ = r.Tick(true, next)
	equal(t, "given up after an idle tick", tick.Shares[key].Fraction < 0.01, true)
}

func TestARosterThatIsStillFillingIsNotBelieved(t *testing.T) {
	r := New(1, nil)
	r.Heartbeat(8, 0)
	equal(t, "a larger fleet, at once", r.Even(0).Nodes, 8)
	for range 3 { // Redis comes and goes
		r.HeartbeatFailed()
		for range rosterMemory - 1 {
			r.Heartbeat(2, 0)
			equal(t, "just after an outage", r.Even(0).Nodes, 8)
		}
	}
	r.Heartbeat(2, 0)
	equal(t, "once it has lasted", r.Even(0).Nodes, 2)
}

func TestAPeerThatSaysGoodbyeIsNotCountedAgain(t *testing.T) {
	r := withPeer()
	r.Left("peer")
	r.Heartbeat(1, 0)
	equal(t, "nodes", r.Even(0).Nodes, 1)
}

// Whatever a peer says, this node's shares stay between 0 and 1, and its own
// gossip stays well formed.
func FuzzReceive(f *testing.F) {
	key, sample := allocation.KeyID{1}, sampleAnnouncement()
	f.Add(sample.encode())
	sample.stakes[0].key = key
	f.Add(sample.encode())
	sample.stakes[0].share, sample.stakes[0].demand = 1, math.MaxFloat32
	f.Add(sample.encode())
	f.Fuzz(func(t *testing.T, raw []byte) {
		r := withPeer()
		if _, err := r.Receive("peer", raw, 0); err != nil {
			return
		}
		for now := range micros(10) {
			r.Observe(key, new(localbucket.Bucket), localbucket.Load{Offered: 50, Busy: true})
			tick, _ := r.Tick(true, now*TickEvery)
			if _, err := decodeAnnouncement(tick.Announcement); err != nil {
				t.Fatal(err)
			}
			for _, share := range tick.Shares {
				equal(t, "share in range", share.Fraction > 0 && share.Fraction <= 1, true)
			}
		}
	})
}

func TestAGaugeIgnoresNoiseAndFollowsAChange(t *testing.T) {
	var g gauge
	var estimate float64
	for tick := range 100 { // 5 requests a second, in clumps
		estimate = g.add([]float64{0, 0, 10, 0, 15}[tick%5], 1)
		equal(t, "near the mean, once settled", tick < 50 || math.Abs(estimate-5) < 0.5, true)
	}
	for range 5 {
		estimate = g.add(500, 1)
	}
	equal(t, "a second after a flood began", estimate > 400, true)
}

func TestGaugesAgreeThoughOneBeganEarlier(t *testing.T) {
	var early, late gauge
	early.add(20, 1)
	equal(t, "the later gauge", late.add(20, 1), early.add(20, 1))
}
