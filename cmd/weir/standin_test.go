package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

const tenAnHour = `rules: [{name: api, key: "query:key", show_keys: true, limits: 10/hour}]`

// serveThree starts three servers that gossip, and that have the first as their seed.
func serveThree(t *testing.T, flags ...string) (fleet []instance) {
	t.Helper()
	policyFile, addrs := tempFile(t, "limits.yaml", tenAnHour), []string{testenv.FreeAddr(t), testenv.FreeAddr(t), testenv.FreeAddr(t)}
	for _, addr := range addrs {
		fleet = append(fleet, serve(t, policyFile, append(flags, "--max-wait", "5s", "--gossip", addr, "--gossip-seed", addrs[0])...))
	}
	return fleet
}

func awaitStatus(t *testing.T, fleet []instance, what string, is func(node.Status) bool) {
	t.Helper()
	for _, w := range fleet {
		testenv.Eventually(t, "every server to "+what, func() bool {
			return is(decode[node.Status](t, fetch(t, "GET", "http://"+w.admin+"/status").body))
		})
	}
}

func holdsAPart(s node.Status) bool {
	return len(s.Peers) == 2 && s.Ledger.Here > 0 && s.Ledger.Here+s.Ledger.Peers == 128
}

// wantAdmitted sends 30 requests of a key, to each server in turn.
func wantAdmitted(t *testing.T, fleet []instance, key string, want int) {
	t.Helper()
	var admitted int
	for i := range 30 {
		if fetch(t, "GET", "http://"+fleet[i%len(fleet)].listen+"/?key="+key).status == http.StatusOK {
			admitted++
		}
	}
	if admitted != want {
		t.Errorf("%d requests of %s were admitted, want %d", admitted, key, want)
	}
}

func TestThreeServersWithoutRedisShareALimit(t *testing.T) {
	t.Parallel()
	fleet := serveThree(t)
	awaitStatus(t, fleet, "hold a part of the ledger", holdsAPart)
	wantAdmitted(t, fleet, "ada", 10)
	contains(t, fleet[0].query(t, "status"), "peers", "the fleet has no Redis", "% on peers; ", "% on this node")
	contains(t, strings.Join(strings.Fields(fleet[1].query(t, "top", "--fleet")), " "), "api ada 20 10", "from 3 of 3 nodes")
	contains(t, fleet[2].query(t, "explain", "api", "ada"), "over its limit")

	fleet[0].query(t, "override", "api", "eve", "--block")
	awaitStatus(t, fleet, "have the override", func(s node.Status) bool { return s.Overrides == 1 })
	wantAdmitted(t, fleet, "eve", 0)
	contains(t, fleet[1].query(t, "reset", "api", "ada"), "The key is reset")
}

func TestTheRunbookWorksInAnOutage(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	fleet := serveThree(t, "--redis", redis.URL)
	awaitStatus(t, fleet, "connect", func(s node.Status) bool { return s.Mode == node.ModeConnected && s.Nodes == 3 })
	contains(t, fleet[0].query(t, "status"), "100% in Redis")
	redis.Kill()
	awaitStatus(t, fleet, "stand in", holdsAPart)
	wantAdmitted(t, fleet, "ada", 10)
	contains(t, fleet[0].query(t, "status"), "degraded", "1 of 1 shards failing", "% on peers")
	contains(t, fleet[1].query(t, "top", "--fleet"), "ada", "from 3 of 3 nodes")

	fleet[0].query(t, "override", "api", "eve", "--block")
	awaitStatus(t, fleet, "have the override", func(s node.Status) bool { return s.Overrides == 1 })
	wantAdmitted(t, fleet, "eve", 0)
	fleet[1].query(t, "override", "api", "--shadow", "--for", "1h")
	awaitStatus(t, fleet, "have the switch", func(s node.Status) bool { return len(s.Shadows) == 1 })
	wantAdmitted(t, fleet, "ada", 30)

	redis.Restart()
	newcomer := serve(t, tempFile(t, "limits.yaml", tenAnHour), "--redis", redis.URL)
	awaitStatus(t, append(fleet, newcomer), "have both from Redis", func(s node.Status) bool {
		return s.Mode == node.ModeConnected && s.Overrides == 1 && len(s.Shadows) == 1
	})
}
