package main

import (
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/internal/testenv"
)

const onCallPolicy = `
rules:
  - name: api
    match: {path: /api}
    key: header:X-Org
    show_keys: true
    limits: [2/hour, {rate: 1000/month, algorithm: fixed-window}]
    plans: {free: [3/hour, {rate: 1000/month, algorithm: fixed-window}], pro: 200/hour}
    plan_from: header:X-Plan
    tolerance: 0
  - {name: login, match: {path: /login}, limits: 1/hour, ban: {after: 3/hour, for: 10m}, tolerance: 0}
`

// onCall is two servers, of which the second takes the commands and the first the requests.
type onCall struct {
	*testing.T
	front, back instance
}

func startOnCall(t *testing.T) onCall {
	file, flags := tempFile(t, "limits.yaml", onCallPolicy), []string{"--redis", testenv.StartRedis(t).URL, "--max-wait", "5s", "--trusted-proxy", "127.0.0.1/32"}
	c := onCall{t, serve(t, file, flags...), serve(t, file, flags...)}
	testenv.Eventually(t, "two nodes", func() bool { return strings.Contains(c.back.query(t, "status", "--json"), `"nodes": 2`) })
	return c
}

func (c onCall) request(path, org string) answer {
	return fetch(c.T, "GET", "http://"+c.front.listen+"/", "X-Forwarded-Uri: "+path, "X-Org: "+org, "X-Plan: free")
}

func (c onCall) await(path, org string, status int) (got answer) {
	c.Helper()
	testenv.Eventually(c.T, fmt.Sprint(org, " to get ", status), func() bool {
		got = c.request(path, org)
		return got.status == status
	})
	return got
}

func TestRunbookCommandByCommand(t *testing.T) {
	t.Parallel()
	c := startOnCall(t)
	runbook := regexp.MustCompile(`(?s)\n## Runbook\n.*?\n## `).FindString(shipped(t, "docs/operations.md"))
	commands := regexp.MustCompile(`(?m)^(?:\$ )?(weir .*)$`).FindAllStringSubmatch(runbook, -1)
	var id string
	next := func(want ...string) string {
		t.Helper()
		line := commands[0][1]
		cmd := exec.Command("sh", "-c", line)
		commands, cmd.Env = commands[1:], command([]string{"WEIR_ADMIN=" + c.back.admin, "ID=" + id}).Env
		out, err := cmd.CombinedOutput()
		if t.Logf("$ %s\n%s", line, out); err != nil {
			t.Fatal(err)
		}
		text := regexp.MustCompile(` +`).ReplaceAllString(string(out), " ")
		contains(t, text, want...)
		return text
	}

	c.await("/api", "org_1042", http.StatusTooManyRequests)
	next("over its limit; 3/hour binds, and frees in", "(plan free)", "last request, which chose them", "3 allowed, 1 denied")
	next("api org_1042 1 3 0 3", "from 2 of 2 nodes")
	c.await("/login", "", http.StatusTooManyRequests)
	id = regexp.MustCompile(`[0-9a-f]{32}`).FindString(next("login (hidden) 1 1"))

	next("Set under api: plan pro for org_1042", "note: ")
	if got := c.await("/api", "org_1042", http.StatusOK); got.header.Get("X-RateLimit-Limit") != "200" {
		t.Errorf("under the plan: %+v", got)
	}
	next("limits 50/s, {rate: 2000000/month, algorithm: fixed-window}")
	next("api org_1042 limits 50/s")
	next("Removed under api")
	c.await("/api", "org_1042", http.StatusTooManyRequests)
	if out := next("is reset"); !regexp.MustCompile(`erased \d+ of 3/hour\nkept \d+ of 1000/month`).MatchString(out) {
		t.Error("want the hour erased, and the month kept")
	}
	c.await("/api", "org_1042", http.StatusOK)

	next("block for 203.0.113.0/24")
	next("Set under login: block, until")
	testenv.Eventually(t, "the block", func() bool { return strings.Contains(c.request("/login", "").body, "Your limit is 0") })
	next("Removed under login")

	next("Set under api: shadow")
	contains(t, c.back.query(t, "status"), "switched to shadow  api")
	contains(t, fetch(t, "GET", "http://"+c.back.admin+"/metrics").body, `weir_shadow_switch{fleet="weir",rule="api"} 1`, `weir_overrides{fleet="weir"} 1`)
	c.await("/api", "", http.StatusOK) // a shadow does not even ask for a key
	for range 20 {
		c.request("/api", "org_1042")
	}
	testenv.Eventually(t, "all to be counted", func() bool {
		hour := decode[adminapi.Usage](t, c.back.query(t, "usage", "api", "org_1042", "--json")).Tiers[0]
		return hour.Used == 3 && hour.Offered == 21 // one came before the shadow
	})
	next("OFFERED")
	next("Removed under api: shadow")
	c.await("/api", "", http.StatusUnauthorized)
	if len(commands) > 0 {
		t.Errorf("not tried: %q", commands)
	}
}

func TestBannedClientIsToldAndCanBeLetBackIn(t *testing.T) {
	t.Parallel()
	c := startOnCall(t)
	for range 4 {
		c.request("/login", "")
	}
	got := c.request("/login", "")
	contains(t, got.body, `"error":"banned"`, "Try again in "+got.header.Get("Retry-After")+" seconds")
	testenv.Eventually(t, "the ban to be listed", func() bool { return strings.Contains(c.back.query(t, "overrides"), "  ban  ") })
	contains(t, c.back.query(t, "explain", "login", "127.0.0.1"), "banned until", "1/hour  token-bucket  1      1")
	contains(t, c.back.query(t, "override", "login", "127.0.0.1", "--remove"), "Removed under login: ban")
	contains(t, c.back.query(t, "override", "login", "127.0.0.1", "--remove"), "Nothing was removed")
	contains(t, c.back.query(t, "reset", "login", "127.0.0.2"), "Nothing was erased")
}

func TestKeysAndNotesStayTextInATerminal(t *testing.T) {
	t.Parallel()
	const odd = "a\x1b[2J\tb\n\u009b\u202ec"
	w := serve(t, tempFile(t, "limits.yaml", onCallPolicy))
	seen := w.query(t, "override", "api", odd, "--block", "--note", odd) + w.query(t, "overrides") + w.query(t, "explain", "api", odd)
	contains(t, seen, `"a\x1b[2J\tb\n\u009b\u202ec"`)
	listed := w.query(t, "overrides", "--json")
	if o := decode[adminapi.Overrides](t, listed).Overrides[0]; o.Key != odd || o.Note != odd {
		t.Errorf("the JSON has %+v", o)
	}
	if seen += listed + w.Output(); strings.ContainsAny(seen, "\x1b\t\u009b\u202e") {
		t.Errorf("raw in %q", seen)
	}
}

func TestStandingUnderCapsAndSharedLimits(t *testing.T) {
	t.Parallel()
	free, spent := adminapi.Tier{Rate: "5/s", Remaining: 5}, adminapi.Tier{Rate: "5/s", RetryAfterSeconds: 2}
	full := adminapi.Tier{Rate: "3 at once", Algorithm: adminapi.InFlight}
	shared := func(left int64, wait float64) *adminapi.Tier {
		return &adminapi.Tier{Rate: "100/s", Limit: 100, Used: 100 - left, Remaining: left, RetryAfterSeconds: wait}
	}
	for want, usage := range map[string]adminapi.Usage{
		"at its limit of 3 at once":   {Tiers: []adminapi.Tier{free, full}},
		"over its limit; 5/s binds":   {Tiers: []adminapi.Tier{spent, full}},
		"by estimate, over its limit": {Tiers: []adminapi.Tier{spent}, Approximate: true},
		"may borrow":                  {Tiers: []adminapi.Tier{spent}, Shared: shared(51, 0)},
		"nothing to borrow":           {Tiers: []adminapi.Tier{spent}, Shared: shared(50, 0)},
		"within its limits":           {Tiers: []adminapi.Tier{free}, Shared: shared(1, 0)},
		"shared limit is used up":     {Tiers: []adminapi.Tier{free}, Shared: shared(0, 1)},
	} {
		contains(t, standing(&adminapi.Explanation{Usage: usage}), want)
	}
}
