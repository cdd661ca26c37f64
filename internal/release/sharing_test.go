package release

import (
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

const newerRules = `
  - {name: capped, match: {path: /capped}, key: global, limits: {in_flight: 3}}
  - {name: shared, match: {path: /shared}, key: "query:key", shared_limit: 50/s, limits: 5/s}
`

// runsBesideNewerRules gives only today's node a cap and a shared limit, as in the middle of
// a deploy. The release must refuse such a policy, and be unharmed by a peer that has it.
func runsBesideNewerRules(t *testing.T, old, today version) {
	out, err := old.command("weir", "check", tempFile(t, "limits.yaml", outagePolicy+newerRules)).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "in_flight") {
		t.Errorf("%s did not refuse a cap: %s", old.name, out)
	}
	link := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	serve := func(v version, policy string) server {
		return v.serve(t, policy, "redis://"+link.Addr, "--gossip", testenv.FreeAddr(t), "--gossip-secret", "the same on every node")
	}
	older, newer := serve(old, outagePolicy), serve(today, outagePolicy+newerRules)
	testenv.Eventually(t, "the two to meet", func() bool { return len(older.status(t).Peers) == 1 && len(newer.status(t).Peers) == 1 })
	for range 5 {
		newer.spend(t, "/capped", 1)
		newer.spend(t, "/shared?key=k", 1)
		older.spend(t, "/quota?key=k", 1)
	}

	link.Refuse()
	older.awaitMode(t, "degraded")
	newer.awaitMode(t, "degraded")
	heard := func() float64 { return older.total(t, "weir_gossip_messages_total", `result="received"`) }
	before := heard()
	testenv.Eventually(t, old.name+" to hear of the shared limit's shares", func() bool {
		for range 20 {
			newer.admits(t, "/shared?key=k", 1)
		}
		return heard() >= before+5
	})
	if n := older.total(t, "weir_gossip_messages_total", `result="malformed"`); n > 0 {
		t.Errorf("%s could not read %v of its peer's messages", old.name, n)
	}
	older.spend(t, "/quota?key=k", 1)
}
