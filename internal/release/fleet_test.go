package release

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
)

// mixedFleet starts a node of each version, and waits until each has found the other, both
// in Redis and by gossip.
func mixedFleet(t *testing.T, old, today version, policy, redisURL string) (fleet []server) {
	t.Helper()
	for _, v := range []version{old, today} {
		fleet = append(fleet, v.serve(t, policy, redisURL,
			"--gossip", testenv.FreeAddr(t), "--gossip-secret", "the same on every node"))
	}
	for _, s := range fleet {
		testenv.Eventually(t, s.name+" to find the other node", func() bool {
			status := s.status(t)
			return status.Nodes == 2 && len(status.Peers) == 1
		})
	}
	return fleet
}

func sharesOneLimit(t *testing.T, old, today version) {
	const limit = 200
	fleet := mixedFleet(t, old, today, quotaPolicy(limit), testenv.StartRedis(t).URL)
	for _, rule := range countingRules() {
		var admitted [2]int
		for i := range 2 * limit {
			if fleet[i%2].admits(t, "/"+rule+"?key=k", 1) {
				admitted[i%2]++
			}
		}
		// The tokens of a lease that is still out are not admitted.
		if total := admitted[0] + admitted[1]; total > limit || total < limit*3/4 || slices.Min(admitted[:]) < limit/4 {
			t.Errorf("%s: the two nodes admitted %v under one limit of %d", rule, admitted, limit)
		}
	}
	for i, s := range fleet {
		other, target := fleet[1-i], "/tiers?key="+s.name
		s.spend(t, target, limit)
		if other.admits(t, target, 1) {
			t.Errorf("%s admitted a key that %s had used up", other.name, s.name)
		}
		output(t, s.command("weir", "reset", "tiers", s.name, "--admin", other.admin))
		testenv.Eventually(t, s.name+" to learn of a reset", func() bool { return s.admits(t, target, 1) })
	}
}

// ignoresOverrides shows that an old node goes on as before, and that the commands say so.
func ignoresOverrides(t *testing.T, old, today version) {
	fleet := mixedFleet(t, old, today, quotaPolicy(100), testenv.StartRedis(t).URL)
	const target = "/tiers?key=k"
	weir := func(s server, args ...string) string {
		out, _ := today.command("weir", append(args, "--admin", s.admin)...).CombinedOutput()
		return string(out)
	}
	says := func(got, want string) {
		t.Helper()
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
	uses := func(want ...int) {
		t.Helper()
		for _, s := range fleet {
			testenv.Eventually(t, fmt.Sprint(s.name, " to read ", want), func() bool { return slices.Equal(s.used(t, "tiers", "k", ""), want) })
		}
	}
	fleet[1].spend(t, target, 10)
	says(weir(fleet[1], "override", "tiers", "k", "--block"), "Set under tiers")
	if fleet[1].admits(t, target, 1) || !fleet[0].admits(t, target, 5) {
		t.Error("the block should hold on today's node alone")
	}
	says(weir(fleet[1], "explain", "tiers", "k"), "Only 1 of 2 nodes answered")
	says(weir(fleet[1], "override", "tiers", "k", "--remove"), "Removed under tiers")
	says(weir(fleet[0], "reset", "tiers", "k", "--tier", "year"), "its release lacks this command")
	uses(15, 15, 15)
	says(weir(fleet[1], "reset", "tiers", "k", "--tier", "year"), "kept")
	uses(0, 0, 15)
	fleet[0].spend(t, target, 1)
	uses(1, 1, 16)
}

// The rule "rate" of outagePolicy, in requests.
const outageRate, outageBurst = 50, 25

const outagePolicy = `
rules:
  - {name: rate, match: {path: /rate}, key: global, limits: {rate: 50/s, burst: 25}, tolerance: 0, on_outage: share}
  - {name: quota, match: {path: /quota}, key: "query:key", limits: {rate: 1000/year, algorithm: fixed-window}, tolerance: 0}
`

// sharesAnOutage has two nodes that cannot stand in for each other, so each keeps to its even share.
func sharesAnOutage(t *testing.T, old, today version) {
	link := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	fleet := mixedFleet(t, old, today, outagePolicy, "redis://"+link.Addr)
	link.Refuse()
	for _, s := range fleet {
		s.awaitMode(t, "degraded")
	}

	start, admitted := time.Now(), 0
	for i, busy := range fleet {
		testenv.Eventually(t, busy.name+" to get its half of the limit", func() bool {
			rate, total := overload(t, busy, fleet[1-i])
			admitted += total
			return rate > 0.4*outageRate
		})
	}
	if most := 1.05*outageRate*time.Since(start).Seconds() + 2*outageBurst + 2; float64(admitted) > most {
		t.Errorf("the fleet admitted %d in the outage, and may admit %.0f", admitted, most)
	}
	toleratesOldPeer(t, fleet[0], fleet[1])
	for _, s := range fleet {
		for range 10 {
			s.spend(t, "/quota?key=k", 1)
		}
	}

	link.Heal()
	for _, s := range fleet {
		s.awaitMode(t, "connected")
	}
	for _, s := range fleet {
		testenv.Eventually(t, s.name+" to see what both spent in the outage", func() bool {
			return slices.Equal(s.used(t, "quota", "k", ""), []int{20})
		})
	}
}

// toleratesOldPeer checks what the two made of each other's messages. An old node cannot read
// a new one's greetings, and counts them as malformed, but they must not fill its log.
func toleratesOldPeer(t *testing.T, older, newer server) {
	t.Helper()
	if n := newer.total(t, "weir_gossip_messages_total", `result="malformed"`); n > 0 {
		t.Errorf("%s could not read %v of its peer's messages", newer.name, n)
	}
	for _, s := range []server{older, newer} {
		if log := s.Output(); len(s.status(t).Peers) != 1 || strings.Count(log, "WARN") > 3 {
			t.Errorf("%s should still see its peer, and have little to warn of:\n%s", s.name, log)
		}
		t.Log(s.Output())
	}
}

// overload sends a second of requests, nearly all to the busy node. It returns how many a
// second that node admitted once it had run out, and how many the two admitted in all.
func overload(t *testing.T, busy, quiet server) (rate float64, total int) {
	t.Helper()
	var ranOut time.Time
	for ranOut = time.Now(); busy.admits(t, "/rate", 1); ranOut = time.Now() {
		if total++; total > 4*outageBurst {
			return 0, total
		}
	}
	ticks, admitted := time.NewTicker(3*time.Millisecond), 0
	defer ticks.Stop()
	for i := 1; time.Since(ranOut) < time.Second; i++ {
		<-ticks.C
		if busy.admits(t, "/rate", 1) {
			admitted++
		}
		if i%20 == 0 && quiet.admits(t, "/rate", 1) {
			total++
		}
	}
	return float64(admitted) / time.Since(ranOut).Seconds(), total + admitted
}
