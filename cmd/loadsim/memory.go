package main

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// memoryBudget leaves room under 1 GB for what the runtime does not count.
const memoryBudget = 880e6

// saveMemory keeps the collector from doubling a heap that is mostly one long log. The
// limit rises with a live heap that outgrows the budget, or collecting would never stop.
func saveMemory() (stop func()) {
	if os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		live, tick := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, time.Tick(100*time.Millisecond)
		for {
			metrics.Read(live)
			debug.SetMemoryLimit(max(memoryBudget, int64(live[0].Value.Uint64())*5/4))
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	}()
	return func() { close(done) }
}
