package sim

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

const (
	banAfterTwenty = "ban: {after: 20/min, for: 10m}"
	hundredAMonth  = "tolerance: 0, limits: [{rate: 100/month, algorithm: fixed-window}]"
)

func modes() []policy.Mode { return []policy.Mode{policy.Bounded, policy.Approximate} }

// A script is a fleet that a test drives call by call, with the key "k".
type script struct {
	*world
	t *testing.T
}

func scriptOf(t *testing.T, rule string, nodes int, incidents ...string) script {
	t.Helper()
	config := Config{Rule: ruleFrom(t, rule), Nodes: nodes, Seed: 1, Traffic: Traffic{Load: 1, Duration: time.Hour}, Faults: faults(t, incidents...)}
	return script{worldOf(t, config), t}.until(0)
}

func (s script) until(at time.Duration) script {
	s.runUntil(s.t.Context(), allocation.ToMicros(at))
	return s
}

// call waits for a node's answer.
func (s script) call(node int, purpose engine.Purpose, cost int64) (answer *engine.Check) {
	s.nodes[node-1].query(purpose, Check{Key: "k", Cost: cost}, func(c *engine.Check) { answer = c })
	for answer == nil && s.err == nil {
		s.until(s.now.Duration() + ms/10)
	}
	if s.err != nil {
		s.t.Fatal(s.err)
	}
	return answer
}

// spend offers a node requests of one cost, and returns the tokens that it admits.
func (s script) spend(node, requests int, cost int64) (admitted int64) {
	for range requests {
		if s.call(node, engine.Admit, cost).Allowed {
			admitted += cost
		}
	}
	return admitted
}

// used lets the nodes report, and reads the key's first tier.
func (s script) used() int64 {
	s.until(s.now.Duration() + reportTime)
	return int64(s.call(1, engine.Read, 0).Usage[0].Used)
}

// paced returns the requests of a client that sends evenly, to one node or with zero to any.
func paced(key string, perSecond int, lasts time.Duration, node int) []Request {
	requests := steady(0, perSecond*int(lasts/second), second/time.Duration(perSecond)+time.Microsecond, node)
	for i := range requests {
		requests[i].Key = key
	}
	return requests
}

func merged(requests []Request) Traffic {
	slices.SortStableFunc(requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
	return Traffic{Requests: requests}
}

// firstBans plays a run, and returns when each key that was banned first heard so.
func firstBans(t *testing.T, config Config) map[string]time.Duration {
	t.Helper()
	w, bans := worldOf(t, config), make(map[string]time.Duration)
	w.decided = func(_ *process, c *engine.Check, d Decision) {
		if _, known := bans[c.Key]; d.Banned && !known {
			bans[c.Key] = d.Started
		}
	}
	play(t, w)
	return bans
}

func TestAFloodSettlesAtALoweredLimit(t *testing.T) {
	t.Parallel()
	lower := []policy.Limit{limitOf(t, "600/min", 0, "")}
	byOverride := func(w *world) {
		w.nodes[0].setOverride("k", override.Entry{Kind: override.Limits, Choice: override.Choice{Limits: lower}})
	}
	byReload := func(w *world) { w.reload(lower, 2*allocation.Second) }
	for name, change := range map[string]func(*world){
		"by an override": byOverride,
		"by a reload":    byReload,
		"with late requests under the old plan": func(w *world) {
			byReload(w)
			for i := range micros(200) {
				w.at(w.now+300*allocation.Second+i*allocation.Millisecond, func() {
					w.nodes[0].query(engine.Admit, Check{Key: "k", Cost: 1, Plan: "old"}, func(*engine.Check) {})
				})
			}
		},
	} {
		parallel(t, name, func(t *testing.T) {
			w := worldOf(t, Config{
				Rule: ruleFrom(t, "mode: approximate, limits: 1000/min, plans: {old: 1000/min}"), Nodes: 8, Seed: 1, Slot: minute,
				Traffic: Traffic{Requests: paced("k", 60, 30*minute, 0)},
			})
			w.at(120*allocation.Second, func() { change(w) })
			late := play(t, w).Timeline.Sum(10*minute, 30*minute)
			measure(t, "admitted a minute", late.Admitted/20, 570, 630)
		})
	}
}

func TestOnlyAFloodIsBannedInApproximateMode(t *testing.T) {
	t.Parallel()
	requests := paced("flood", 100, 20*second, 0)
	for _, rate := range []int{15, 18, 20} {
		for i := range 25 {
			requests = append(requests, paced(fmt.Sprint(rate, "/s #", i), rate, minute, 0)...)
		}
	}
	rule := ruleFrom(t, "mode: approximate, limits: ["+perCustomer+"], "+banAfterTwenty)
	bans := firstBans(t, Config{Rule: rule, Nodes: 40, Seed: 1, NoGossip: true, Traffic: merged(requests)})
	if at, banned := bans["flood"]; !banned || at > 5*second || len(bans) > 1 {
		t.Errorf("the bans are %v: want only the flood's, within 5 s", bans)
	}
}

func TestNobodyIsBannedForAFreezeOfRedis(t *testing.T) {
	t.Parallel()
	for _, mode := range modes() {
		parallel(t, string(mode), func(t *testing.T) {
			var requests []Request
			for i := range 24 {
				requests = append(requests, paced(fmt.Sprint(i), 15+i%6, 30*second, 1+i%8)...)
			}
			rule := ruleFrom(t, fmt.Sprintf("mode: %s, limits: [%s], %s", mode, perCustomer, banAfterTwenty))
			for _, noGossip := range []bool{false, true} {
				config := Config{Rule: rule, Nodes: 8, Seed: 1, NoGossip: noGossip, Traffic: merged(requests), Faults: faults(t, "redis-silent@10s-13s")}
				if bans := firstBans(t, config); len(bans) > 0 {
					t.Errorf("with gossip %t, the bans are %v: want none", !noGossip, bans)
				}
			}
		})
	}
}

func TestALateUndoLeavesUseSinceAResetAlone(t *testing.T) {
	t.Parallel()
	s := scriptOf(t, "on_outage: closed, "+hundredAMonth, 2, "redis-slow=300ms:2@1s-3s").until(1100 * ms)
	measure(t, "admitted by the slow node", s.spend(2, 1, 60), 0, 0)
	s.until(1300*ms).call(1, engine.Reset, 0)
	measure(t, "admitted after the reset", s.spend(1, 10, 10)+s.until(10*second).spend(1, 10, 10), 100, 100)
	measure(t, "used", s.used(), 100, 100)
}

func TestALateCancelLeavesUseSinceAResetAlone(t *testing.T) {
	t.Parallel()
	for _, mode := range modes() {
		for node := 1; node <= 2; node++ {
			parallel(t, fmt.Sprint(mode, " on node ", node), func(t *testing.T) {
				s := scriptOf(t, fmt.Sprintf("mode: %s, %s", mode, hundredAMonth), 2)
				reserved := s.call(node, engine.Admit, 60)
				s.until(second).call(1, engine.Reset, 0)
				measure(t, "admitted after the reset", s.spend(1, 10, 10), 100, 100)
				reserved.Settle("k", -60, s.until(2 * second).nodes[node-1].clock())
				measure(t, "used", s.used(), 100, 100)
			})
		}
	}
}

func TestAResetOutlastsALossOfData(t *testing.T) {
	t.Parallel()
	for _, mode := range modes() {
		parallel(t, string(mode), func(t *testing.T) {
			s := scriptOf(t, fmt.Sprintf("mode: %s, %s", mode, hundredAMonth), 3, "redis-wipe@75s")
			measure(t, "admitted before the reset", s.spend(2, 5, 10)+s.until(second).spend(3, 5, 10), 100, 100)
			s.until(5*second).call(1, engine.Reset, 0)
			measure(t, "used", s.until(90*second).used(), 0, 0)
			measure(t, "admitted after it", s.spend(2, 10, 10), 100, 100)
		})
	}
}

func TestCostsAreRecordedForAKeyThatIsBlockedOrBanned(t *testing.T) {
	t.Parallel()
	for verdict, bar := range map[localbucket.Verdict]func(script){
		localbucket.Blocked: func(s script) { s.nodes[1].setOverride("k", override.Entry{Kind: override.Block}) },
		localbucket.Banned:  func(s script) { s.spend(2, 25, 995) },
	} {
		for want, correct := range map[int64]func(*engine.Check, micros){
			900: func(c *engine.Check, now micros) { c.Settle("k", 890, now) },
			0:   func(c *engine.Check, now micros) { c.Settle("k", -10, now) },
			510: func(c *engine.Check, now micros) { c.Limiter.Charge("k", 500, now) },
		} {
			parallel(t, fmt.Sprint(want, " under verdict ", verdict), func(t *testing.T) {
				s := scriptOf(t, "tolerance: 0, limits: [{rate: 1000/month, algorithm: fixed-window}], "+banAfterTwenty, 2)
				reserved := s.call(1, engine.Admit, 10)
				bar(s)
				if got := s.until(3*second).call(1, engine.Admit, 1).Verdict; got != verdict {
					t.Fatalf("the verdict is %v: want %v", got, verdict)
				}
				correct(reserved, s.nodes[0].clock())
				measure(t, "used", s.used(), want, want)
			})
		}
	}
}

func TestRefundsCountWithoutRedis(t *testing.T) {
	t.Parallel()
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		parallel(t, algorithm, func(t *testing.T) {
			r := simulate(t, Config{
				Rule: ruleFrom(t, "limits: [{rate: 5/15m, algorithm: "+algorithm+"}]"), Nodes: 8, Faults: faults(t, "redis-down@0s"),
				Traffic: Traffic{Requests: steady(5*second, 10, second, 1)},
				Match: func(checks []Check, _ int, r Request) []Check {
					return append(checks, Check{Key: r.Key, Cost: 1, Correction: -1})
				},
			})
			measure(t, "good logins denied", r.Denied, 0, 0)
		})
	}
}

func TestAnApproximateSlidingLogSparesAClientNearItsLimit(t *testing.T) {
	t.Parallel()
	rule := approximate(t, "{rate: 20/s, algorithm: sliding-log}")
	r := simulateLocal(t, Config{Rule: rule, Nodes: 8, Seed: 1, Traffic: Traffic{Requests: paced("k", 18, 5*minute, 0)}})
	measure(t, "denied, %", percent(r.Denied, r.Requests), 0, 1)
}

func TestABanOutlastsAReturnFromAnOldSnapshot(t *testing.T) {
	t.Parallel()
	s := scriptOf(t, "limits: 1/hour, "+banAfterTwenty, 3, "redis-rollback@1s-50s", "redis-down@10s-51s", "join:4@70s")
	s.until(5*second).spend(1, 25, 1)
	if got := s.until(75*second).call(4, engine.Admit, 1).Verdict; got != localbucket.Banned {
		t.Errorf("a new node's verdict is %v: want the ban", got)
	}
}
