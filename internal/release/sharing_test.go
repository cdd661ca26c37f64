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
	newer.spend(t, "/capped", 1)
	newer.spend(t, "/shared?key=k", 1)
	toleratesOldPeer(t, older, newer)
	older.spend(t, "/quota?key=k", 1)
}
