package main

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	hotKey      = "customer-42"
	hotKeys     = 16
	keyLength   = 16 // of a keyName
	manyCallers = 64
)

func keyName(i int) string { return fmt.Sprintf("client-%09d", i) }

func keyNames(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = keyName(i)
	}
	return keys
}

// zipfKeys returns ten requests for each of n keys, in which every key occurs.
func zipfKeys(n int) []string {
	random, keys := rand.New(rand.NewPCG(1, 1)), keyNames(n)
	// Popular keys are not neighbours in memory.
	random.Shuffle(n, func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	for zipf := rand.NewZipf(random, 1.01, 1, uint64(n-1)); len(keys) < 10*n; {
		keys = append(keys, keys[zipf.Uint64()])
	}
	random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
	return keys
}

// A load is a closed loop: each caller goes round its own part of the keys.
type load struct {
	callers int
	keys    []string
}

// hotLoad has every caller go round the same few keys.
func hotLoad(callers int) load { return load{callers, slices.Repeat(keyNames(hotKeys), callers)} }

func oneKeyLoad(callers int) load { return load{callers, slices.Repeat([]string{hotKey}, callers)} }

func allCores() int { return runtime.GOMAXPROCS(0) }

func (l load) each(caller func(keys []string)) {
	var running sync.WaitGroup
	for i := range l.callers {
		running.Go(func() { caller(l.keys[i*len(l.keys)/l.callers : (i+1)*len(l.keys)/l.callers]) })
	}
	running.Wait()
}

// once offers a copy of each key. A gateway parses its keys from requests, so the
// string that a limiter stored is never the one it is asked about, and Go cannot
// skip the comparison of their text.
func (l load) once(allow allowFunc) {
	l.each(func(keys []string) {
		for _, key := range keys {
			allow(strings.Clone(key))
		}
	})
}

// run calls until a span has passed, or until each caller has made most calls.
func (l load) run(allow allowFunc, span time.Duration, most int) (calls, admitted float64) {
	var stop atomic.Bool
	var allCalls, allAdmitted atomic.Int64
	defer time.AfterFunc(span, func() { stop.Store(true) }).Stop()
	l.each(func(keys []string) {
		var calls, admitted, next int
		for calls == 0 || calls < most && !stop.Load() {
			if allow(keys[next]) {
				admitted++
			}
			if calls, next = calls+1, next+1; next == len(keys) {
				next = 0
			}
		}
		allCalls.Add(int64(calls))
		allAdmitted.Add(int64(admitted))
	})
	return float64(allCalls.Load()), float64(allAdmitted.Load())
}

// pace spreads perSecond calls evenly over a span, and returns how long each took.
func pace(callers int, perSecond float64, span time.Duration, call func(i int)) []time.Duration {
	due := func(i int) time.Duration { return time.Duration(float64(i) / perSecond * float64(time.Second)) }
	_, took := openLoop(callers, max(int(perSecond*span.Seconds()), 1), due, call)
	return took
}

// openLoop has callers share n calls, numbered from 0, each at the time that it is due.
// A caller that falls behind catches up. It returns when each began and how long it took.
func openLoop(callers, n int, due func(i int) time.Duration, call func(i int)) (at, took []time.Duration) {
	at, took = make([]time.Duration, n), make([]time.Duration, n)
	began := time.Now()
	var running sync.WaitGroup
	for first := range callers {
		running.Go(func() {
			for i := first; i < len(took); i += callers {
				time.Sleep(due(i) - time.Since(began))
				start := time.Since(began)
				call(i)
				at[i], took[i] = start, time.Since(began)-start
			}
		})
	}
	running.Wait()
	return at, took
}

func processCPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func memStats() (stats runtime.MemStats) {
	runtime.ReadMemStats(&stats)
	return stats
}
