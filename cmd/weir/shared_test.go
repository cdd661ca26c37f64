package main

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
)

func TestASharedLimitKeepsItsGuaranteesThroughAKill(t *testing.T) {
	t.Parallel()
	// A tenth of the manual's policy, which even a busy machine can overload.
	const limit = 100
	yaml := strings.NewReplacer("1000/s", "100/s", "300/s", "30/s").Replace(manualYAML(t, "docs/shared-limit.md"))
	redis, policyFile := testenv.StartRedis(t), tempFile(t, "limits.yaml", yaml)
	var fleet []instance
	for range 3 {
		fleet = append(fleet, serve(t, policyFile, "--redis", redis.URL, "--max-wait", "5s"))
	}
	var (
		flood    sync.WaitGroup
		borrowed atomic.Int64
		done     atomic.Bool
	)
	began := time.Now()
	for _, w := range fleet {
		flood.Go(func() {
			for ; !done.Load(); time.Sleep(2 * time.Millisecond) {
				request, _ := http.NewRequest(http.MethodGet, "http://"+w.listen, nil)
				request.Header.Set("X-Team", "nightly")
				response, err := http.DefaultClient.Do(request)
				if err != nil {
					return // the node is dead
				}
				if _ = response.Body.Close(); response.StatusCode == http.StatusOK {
					borrowed.Add(1)
				}
			}
		})
	}
	const chats = 100
	denied := 0
	for i := range chats {
		if time.Sleep(50 * time.Millisecond); i == chats/3 {
			fleet[2].Kill()
		}
		if fetch(t, "GET", "http://"+fleet[i%2].listen, "X-Team: chat").status != http.StatusOK {
			denied++
		}
	}
	done.Store(true)
	flood.Wait()

	total, refill := float64(borrowed.Load())+float64(chats-denied), limit*time.Since(began).Seconds()
	t.Logf("%d of %d guaranteed requests were denied; %.0f were admitted in all, of a refill of %.0f", denied, chats, total, refill)
	if denied > 1 || total < 0.9*refill || total > 1.05*(limit+refill) {
		t.Error("want at most one denied, and the limit used and kept")
	}
	contains(t, fleet[0].query(t, "explain", "provider", "chat"), "as its guarantee under a shared limit of 100/s")
}
