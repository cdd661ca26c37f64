package fleettest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

func capConfig(t *testing.T, limits string, fields ...string) node.Config {
	t.Helper()
	config := ConfigOf(t, ExactRule("api", limits, fields...))
	config.Gossip = nil
	return config
}

// runImpatiently asks for a slot, often gives up before the answer, and does the work
// only if Redis vouches for the slot.
func runImpatiently(ctx context.Context, rule *node.Rule, work func()) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(rand.N(4))*rand.N(10*time.Millisecond))
	slot := rule.Acquire(ctx, Customer)
	defer slot.Release()
	if cancel(); slot.Decision.Allowed && !slot.Decision.Fallback {
		work()
	} else {
		time.Sleep(rand.N(20 * time.Millisecond))
	}
}

func TestAFleetKeepsToACapThroughCancellations(t *testing.T) {
	t.Parallel()
	for _, limit := range []int64{3, 64} { // the second is leased
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			f := StartFleet(t, 4, capConfig(t, fmt.Sprintf("1M/s, {in_flight: %d}", limit)), DialAddr(testenv.StartRedis(t).Addr))
			var (
				clients         sync.WaitGroup
				running, filled atomic.Int64
			)
			work := func() {
				if now := running.Add(1); now > limit {
					t.Errorf("%d in flight", now)
				} else if now > limit*2/3 {
					filled.Add(1)
				}
				time.Sleep(rand.N(20 * time.Millisecond))
				running.Add(-1)
			}
			rules, began := f.Rules("api"), time.Now()
			for range 2 * limit {
				clients.Go(func() {
					for time.Since(began) < time.Second || (filled.Load() == 0 && time.Since(began) < Patience) {
						runImpatiently(t.Context(), rules[rand.N(len(rules))], work)
					}
				})
			}
			clients.Wait()
			if filled.Load() == 0 {
				t.Error("the cap was never nearly full")
			}
			Within(t, time.Second, "every slot to be free", func() bool {
				usage, err := rules[0].Usage(t.Context(), Customer)
				return err == nil && usage[1].Used == 0
			})
		})
	}
}

func TestARequestQueuesForASlotOnAnotherNode(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t)
	config := capConfig(t, Quota(10)+", {in_flight: 1}", "on_breach: delay", "queue: {wait: 1m}")
	f := StartFleet(t, 2, config, func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs})
	})
	rules := f.Rules("api")
	first := rules[0].Acquire(t.Context(), Customer)
	var released atomic.Bool
	time.AfterFunc(300*time.Millisecond, func() { released.Store(true); first.Release() })
	second := rules[1].Acquire(t.Context(), Customer)
	if d := second.Decision; !first.Decision.Allowed || !d.Allowed || d.Fallback || !released.Load() {
		t.Errorf("released %t: %+v, then %+v", released.Load(), first.Decision, d)
	}
	f.Nodes[0].AwaitUsed(Customer, 2) // its many tries cost nothing

	second.Release()
	Must(t, f.Nodes[1].Close())
	if usage, err := rules[0].Usage(t.Context(), Customer); err != nil || usage[1].Used != 0 {
		t.Errorf("after Close the ledger reads %+v (error: %v)", usage, err)
	}
}

func TestACapFollowsOnOutage(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	config := capConfig(t, "{in_flight: 6}")
	config.Policy = PolicyOf(t, ExactRule("api", "{in_flight: 6}", "on_outage: share"), ExactRule("local", "{in_flight: 6}"),
		ExactRule("open", "{in_flight: 6}", "on_outage: open"), ExactRule("closed", "{in_flight: 6}", "on_outage: closed"))
	f := StartFleet(t, 2, config, DialAddr(server.Addr))
	server.Stop()
	for name, want := range map[string]struct {
		admitted int
		last     node.Reason
	}{
		"api": {3, node.ReasonTooManyInFlight}, "local": {6, node.ReasonTooManyInFlight},
		"open": {10, node.ReasonWithinLimit}, "closed": {0, node.ReasonUnavailable},
	} {
		admitted, d := 0, node.Decision{}
		for range 10 {
			if d = f.Nodes[0].MustRule(name).Acquire(t.Context(), Customer).Decision; d.Allowed {
				admitted++
			}
		}
		if admitted != want.admitted || d.Reason != want.last || !d.Fallback {
			t.Errorf("%s admitted %d, and ended with %+v", name, admitted, d)
		}
	}
	server.Restart()
	f.Nodes[1].AwaitUsed(Customer, 3) // the fallbacks are still running
}
