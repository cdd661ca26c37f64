package activity

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/allocation"
)

// A rule offers decisions to a recorder as a node does.
type rule struct {
	*Recorder
	epoch          time.Time
	usual, unusual uint64
}

func newRule() *rule { return &rule{Recorder: NewRecorder(), epoch: time.Now()} }

func (r *rule) now() allocation.Micros { return allocation.ToMicros(time.Since(r.epoch)) }

func (r *rule) decide(key string, allowed bool) {
	n := &r.usual
	if !allowed {
		n = &r.unusual
	}
	if *n++; r.Wants(!allowed, *n) {
		r.Record(Decision{Key: key, Cost: 2, Allowed: allowed, Unusual: !allowed}, r.now())
	}
}

func (r *rule) find(text string) Key {
	for _, key := range r.Keys(r.now()) {
		if key.Text == text {
			return key
		}
	}
	return Key{}
}

func TestFloodIsEstimatedAndHidesNoDenial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, truth := newRule(), map[string]float64{}
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, 50_000)
		r.decide("quiet", false)
		for range 10 {
			for range 50_000 {
				key := fmt.Sprint(zipf.Uint64())
				r.decide(key, true)
				truth[key]++
			}
			time.Sleep(time.Second + time.Millisecond)
		}
		for rank := range 10 {
			key := fmt.Sprint(rank)
			if got := float64(r.find(key).Recent.Allowed); math.Abs(got/truth[key]-1) > 0.15 {
				t.Errorf("key %s: %v, want about %v", key, got, truth[key])
			}
		}
		for range 100 {
			r.decide("quiet", true)
		}
		if got := r.find("quiet").Recent; got != (Counts{Allowed: 100, Denied: 1, Used: 200}) {
			t.Errorf("after the flood: %+v", got)
		}
		if n := len(r.Keys(r.now())); n > sets*ways+1 {
			t.Errorf("%d keys are kept", n)
		}
	})
}

func TestKeysThatTakeTurnsAreSampledAlike(t *testing.T) {
	r := newRule()
	for i := range 400_000 {
		r.decide("abcd"[i%4:][:1], true)
	}
	for _, key := range r.Keys(r.now()) {
		if key.Total.Allowed < 95_000 || key.Total.Allowed > 105_000 {
			t.Errorf("%s: %d of 100,000", key.Text, key.Total.Allowed)
		}
	}
}

func TestRecentCountsFadeAndTotalsStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRule()
		r.decide("k", true)
		time.Sleep(3 * time.Minute)
		r.decide("k", false)
		for _, want := range []Counts{{Allowed: 1, Denied: 1, Used: 2}, {Denied: 1}, {}} {
			if got := r.find("k"); got.Recent != want || got.Total != (Counts{Allowed: 1, Denied: 1, Used: 2}) {
				t.Errorf("after %v: %+v", time.Since(r.epoch), got)
			}
			time.Sleep(3 * time.Minute)
		}
	})
}
