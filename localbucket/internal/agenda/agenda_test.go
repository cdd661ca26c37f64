package agenda

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/weir/weir/allocation"
)

func drained(in *Inbox[int]) (keys []int) {
	in.Drain(func(key *int) { keys = append(keys, *key) })
	return keys
}

func TestKeyPostedDuringADrainWaitsForTheNext(t *testing.T) {
	var in Inbox[int]
	for range 3 { // the inbox's two lists change places each time
		in.Post(new(1))
		in.Post(new(2))
		in.Drain(func(key *int) { in.Post(new(*key * 10)) })
		if got := drained(&in); !slices.Equal(got, []int{10, 20}) {
			t.Fatalf("drained %v, want 10 and 20", got)
		}
	}
}

func TestConcurrentPostsArriveOnceEach(t *testing.T) {
	var (
		in      Inbox[int]
		posters sync.WaitGroup
		got     []int
	)
	for poster := range 4 {
		posters.Go(func() {
			for i := range 500 {
				in.Post(new(500*poster + i))
			}
		})
	}
	for range 100 {
		got = append(got, drained(&in)...)
	}
	posters.Wait()
	got = slices.Sorted(slices.Values(append(got, drained(&in)...)))
	if all, distinct := len(got), len(slices.Compact(got)); all != 2000 || distinct != 2000 {
		t.Errorf("%d keys arrived, %d of them distinct; want 2000", all, distinct)
	}
}

func TestReaderIsWokenOnlyForWhatItWouldMiss(t *testing.T) {
	var in Inbox[int]
	if in.SleepUntil(100); !in.WouldMiss(99) || in.WouldMiss(100) {
		t.Error("a reader that wakes at 100 misses what is due before, and nothing else")
	}
	if drained(&in); !in.WouldMiss(1000) {
		t.Error("a reader that has not yet said when it will be back may miss anything")
	}
}

func TestFloodWakesTheReaderOnceAndLeavesNoMemory(t *testing.T) {
	var (
		in     Inbox[int]
		alarms Alarms[int]
		wakes  int
	)
	for i := range 10 * maxSpare {
		if alarms.Set(&i, micros(i)); in.Post(&i) {
			wakes++
		}
	}
	for drained(&in); alarms.Next() != allocation.Never; {
		alarms.Take()
	}
	if kept := max(cap(in.posted), cap(in.spare), cap(alarms.heap)); wakes != 1 || kept > maxSpare {
		t.Errorf("%d wakes, and room for %d keys is kept", wakes, kept)
	}
}

func TestAlarmsRingEarliestFirst(t *testing.T) {
	var (
		alarms  Alarms[micros]
		pending []micros
	)
	r := rand.New(rand.NewPCG(1, 1))
	for step := 0; step < 1000 || len(pending) > 0; step++ {
		if step < 1000 && (len(pending) == 0 || r.IntN(3) > 0) {
			at := micros(r.IntN(100))
			alarms.Set(&at, at)
			pending = append(pending, at)
			continue
		}
		slices.Sort(pending)
		if next, key := alarms.Next(), *alarms.Take(); next != pending[0] || key != next {
			t.Fatalf("the alarm for %d rang at %d, want %d", key, next, pending[0])
		}
		pending = pending[1:]
	}
}
