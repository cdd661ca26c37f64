package main

import (
	"encoding/csv"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const (
	shopLog   = "../../examples/replay/access.log"
	newPolicy = "../../examples/replay/new.yaml"
	oldPolicy = "../../examples/replay/old.yaml"
)

type deniedKey struct {
	Key    string
	Denied int64
}

type ruleScore struct {
	Name          string
	Matched, Keys int64
	ExactDenied   int64       `json:"exact_denied"`
	KeysDenied    int64       `json:"keys_denied"`
	TopKeys       []deniedKey `json:"top_keys"`
	Refused       int64
}

// An impact is the JSON of a replay.
type impact struct {
	Denied, Clients int64
	ExactDenied     int64 `json:"exact_denied"`
	ClientsDenied   int64 `json:"clients_denied"`
	Rules           []ruleScore
	Baseline        struct {
		Newly    []deniedKey `json:"newly_throttled"`
		NoLonger []deniedKey `json:"no_longer_throttled"`
	}
}

func policyOf(t *testing.T, rules ...string) string {
	t.Helper()
	return tempFile(t, "p.yaml", "rules:\n  - {"+strings.Join(rules, "}\n  - {")+"}\n")
}

func readCSV(t *testing.T, path string) [][]string {
	t.Helper()
	rows, err := csv.NewReader(strings.NewReader(readFile(t, path))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	return rows[1:]
}

func TestTheExamplePolicyThrottlesTheScraperAndTheGuesser(t *testing.T) {
	t.Parallel()
	denials, page := tempFile(t, "d.csv", ""), tempFile(t, "r.html", "")
	line := "replay " + shopLog + " --policy " + newPolicy + " --baseline " + oldPolicy
	got := decode[impact](t, succeed(t, line+" --json", "--denials", denials, "--html", page))
	want := []ruleScore{
		{"api", 486, 58, 11, 1, []deniedKey{{"198.51.100.7", 11}}, 0},
		{"login", 95, 57, 25, 1, []deniedKey{{"203.0.113.66", 25}}, 0},
	}
	if !reflect.DeepEqual(got.Rules, want) || got.ExactDenied != 36 || got.Clients != 60 || got.ClientsDenied != 2 {
		t.Errorf("got %+v, want 36 denials for 2 of 60 clients, and %+v", got, want)
	}
	if b := got.Baseline; !slices.Equal(b.Newly, []deniedKey{{"203.0.113.66", 25}, {"198.51.100.7", 11}}) || !slices.Equal(b.NoLonger, []deniedKey{{"198.51.100.24", 0}}) {
		t.Errorf("the change from the baseline is %+v", b)
	}
	rows, first := readCSV(t, denials), "2026-03-17T09:11:16Z 676000 198.51.100.7 api 198.51.100.7 1 denied"
	if len(rows) != 36 || strings.Join(rows[0], " ") != first {
		t.Errorf("got %d denials from %q, want 36 from %q", len(rows), rows[0], first)
	}
	for _, form := range []string{succeed(t, line), readFile(t, page)} {
		contains(t, form, "new.yaml would throttle 2 of 60 clients (3.33%)", "No longer throttled", "198.51.100.24", "rule login", "17 Mar 09:23:20")
	}
}

// Nothing refills, so the order of the requests alone decides.
func TestAReplayDeniesWhatTheMiddlewareDenies(t *testing.T) {
	t.Parallel()
	file := policyOf(t,
		`name: org, match: {path: "/v1/orgs/{org}", except: {method: DELETE}}, key: "path:org", limits: 9/year, count: {except: 5xx}, tolerance: 0`,
		`name: user, match: {host: "*.example.com"}, key: "header:X-Key", on_missing_key: ip, limits: 12/year, tolerance: 0, `+
			`plans: {pro: 30/year, free: unlimited}, plan_from: "header:X-Plan", overrides: {192.0.2.0/30: free}, cost_from: "header:X-Cost"`,
		`name: search, match: {path: /search}, key: ["query:q", ip], limits: 2/year, tolerance: 0`,
		`name: watch, key: global, limits: 1/year, on_breach: shadow`)
	p, err := policy.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	n, err := node.New(node.Config{Policy: p})
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	var status int
	handler := httplimit.Middleware(n, httplimit.Options{})(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))

	var log strings.Builder
	var want []string
	log.WriteString("time_ms,client,method,host,path,status,X-Key,X-Plan,X-Cost\n")
	for i := range 400 {
		pick := func(stride int, values ...string) string { return values[i/stride%len(values)] }
		client := pick(1, "192.0.2.1", "192.0.2.9", "2001:db8::1", "2001:db8::2", "198.51.100.4")
		method, host := pick(5, "GET", "POST", "DELETE"), pick(3, "API.example.com:443", "example.org")
		path := pick(1, "/v1/orgs/Acme/x", "/v1/orgs/%61cme", "/v1/orgs/b", "/v10", "/search?q=a", "/search", "//search?q=b")
		key := pick(2, "k1", "", "k2")
		plan, cost := map[string]string{"k1": "pro"}[key], pick(11, "", "2", "", "0", "many")
		status = []int{200, 503, 200, 404}[i%4]
		fmt.Fprintf(&log, "%d,%s,%s,%s,%s,%d,%s,%s,%s\n", i, client, method, host, path, status, key, plan, cost)

		r, w := httptest.NewRequest(method, "http://"+host+path, nil), httptest.NewRecorder()
		r.RemoteAddr = net.JoinHostPort(client, "4000")
		r.Header = http.Header{"X-Key": {key}, "X-Plan": {plan}, "X-Cost": {cost}}
		if handler.ServeHTTP(w, r); w.Code != status {
			want = append(want, fmt.Sprint(i, " ", map[int]string{429: "denied", 401: "missing_key", 400: "invalid_request"}[w.Code]))
		}
	}

	denials := tempFile(t, "d.csv", "")
	succeed(t, "replay --client client", tempFile(t, "log.csv", log.String()), "--policy", file, "--denials", denials)
	var got []string
	for _, row := range readCSV(t, denials) {
		if row[6] != "shadow" {
			got = append(got, row[1]+" "+row[6])
		}
	}
	if got = slices.Compact(got); !slices.Equal(got, want) {
		t.Errorf("the replay objects to\n%q\nand the middleware to\n%q", got, want)
	}
	contains(t, strings.Join(want, "\n"), "denied", "missing_key", "invalid_request")
}

// calls has six requests of two users, from one host.
const calls = `time_s,client,path,status,user,plan,tokens
0,gw.example,/chat,200,ann,,30
1,gw.example,/chat,500,ann,,30
2,gw.example,/chat,200,ann,,30
3,gw.example,/chat,200,bob,pro,80
4,gw.example,/chat,200,bob,pro,80
5,gw.example,/other,200,bob,pro,80
`

func TestFlagsSupplyWhatARuleReads(t *testing.T) {
	t.Parallel()
	const (
		byUser  = `name: a, key: "jwt:sub", limits: 1/day, plans: {pro: 9/day}`
		counted = `name: b, key: global, limits: 9/day`
	)
	for name, c := range map[string]struct {
		rules   []string
		flags   string
		denied  int64
		warning string
	}{
		"a host name as the client": {[]string{"name: a, limits: 1/day"}, "--client client", 5, ""},
		"a key's column":            {[]string{byUser, counted}, "--source jwt:sub=user", 4, ""},
		"--key for what is lacking": {[]string{byUser, counted}, "--key user", 4, "--key stands in"},
		"a plan's column":           {[]string{byUser + `, plan_from: "jwt:plan"`}, "--key user --source jwt:plan=plan", 2, ""},
		"no plans":                  {[]string{byUser + `, plan_from: "jwt:plan"`}, "--key user", 4, "--source jwt:plan=COLUMN"},
		"one plan for all":          {[]string{counted, byUser}, "--key user --plan pro", 0, ""},
		"a skipped rule":            {[]string{byUser, counted}, "--skip-rule a", 0, ""},
		"statuses":                  {[]string{"name: a, key: global, limits: 1/day, count: {only: 5xx}"}, "", 4, ""},
		"the rule's cost":           {[]string{"name: a, key: global, limits: 9/day, cost: 4"}, "", 4, ""},
		"costs for one rule of two": {[]string{`name: a, key: global, limits: 100/day, cost_from: "func:f"`, counted}, "--cost tokens", 3, ""},
		"no costs":                  {[]string{`name: a, key: global, limits: 100/day, cost_from: "func:f"`}, "", 0, "--cost COLUMN"},
		"settled costs":             {[]string{`name: a, key: global, limits: 100/day, cost: 5, settle_from: "response:n"`}, "--cost tokens", 2, ""},
		"a shadow":                  {[]string{"name: a, key: global, limits: 1/day, on_breach: shadow", counted}, "", 0, ""},
		"a chosen shadow":           {[]string{"name: a, key: global, limits: 1/day, on_breach: shadow", counted}, "--rule a", 5, "as if it denied"},
		"a queue":                   {[]string{"name: a, key: global, limits: 1/day, on_breach: delay"}, "", 5, "queue is not replayed"},
		"a rule for Envoy":          {[]string{"name: a, match: {domain: edge}, limits: 1/day", counted}, "", 0, "left out"},
		"that rule alone":           {[]string{"name: a, match: {domain: edge}, limits: 1/day", counted}, "--rule a --key user", 4, "every row"},
	} {
		got := loadsim(t, calls, "replay --json "+c.flags, "--policy", policyOf(t, c.rules...))
		if got.status != 0 || !strings.Contains(got.log, c.warning) {
			t.Errorf("%s: status %d and %q, want a warning with %q", name, got.status, got.log, c.warning)
		} else if s := decode[impact](t, got.out); s.ExactDenied != c.denied || s.Denied != c.denied {
			t.Errorf("%s: %d denied, and exactly %d; want %d", name, s.Denied, s.ExactDenied, c.denied)
		}
	}
}

func TestARuleThatNeedsWhatTheLogLacksNamesTheFlag(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]string{
		`key: "header:X-API-Key"`:               "--header X-API-Key=COLUMN",
		`key: bearer`:                           "--source bearer=COLUMN",
		`key: [ip, "func:account"]`:             "--source func:account=COLUMN",
		`match: {host: a.example}`:              "--host COLUMN",
		`match: {except: {header: {X-T: one}}}`: "--header X-T=COLUMN",
	} {
		got := loadsim(t, "", "replay "+shopLog, "--policy", policyOf(t, "name: needy, limits: 1/s, "+rule))
		if got.status != exitFailure || got.out != "" {
			t.Errorf("%s: status %d and %q", rule, got.status, got.out)
		}
		contains(t, got.log, "rule needy", want)
	}
}

func TestATableWithoutPathsIsOneRulesOwnRequests(t *testing.T) {
	t.Parallel()
	rule := `name: api, match: {path: /v1/, method: POST}, key: "header:X-API-Key", count: {except: 5xx}, limits: 60/min`
	want := scoreOf(t, "replay --key customer --limit 60/min "+sample)
	got := loadsim(t, "", "replay --json --key customer "+sample, "--policy", policyOf(t, rule))
	if s := decode[score](t, got.out); s != want {
		t.Errorf("got %+v, want %+v", s, want)
	}
	contains(t, got.log, "--path COLUMN", "--status COLUMN")
	two := loadsim(t, "", "replay --key customer "+sample, "--policy", policyOf(t, rule, "name: all, limits: 9/s"))
	contains(t, two.log, "loadsim: rule api matches on the method", "--skip-rule")
}

func TestClientsAreTheRulesKeysIfThoseAreNoAddresses(t *testing.T) {
	t.Parallel()
	file := policyOf(t, `name: a, key: "header:user", limits: 2/day, plans: {p: 9/day}, overrides: {bob: p}`, "name: b, key: global, limits: 9/day")
	got := loadsim(t, calls, "replay --json --client client --header user=user", "--policy", file)
	if s := decode[impact](t, got.out); s.Clients != 2 || s.ClientsDenied != 1 {
		t.Errorf("%d of %d clients are throttled, want ann of ann and bob", s.ClientsDenied, s.Clients)
	}
}

func TestAReplayTakesABodyFieldFromAColumnAndIgnoresCase(t *testing.T) {
	t.Parallel()
	const logins = "time,path,user\n0,/login,Ann\n1,/login,ANN\n2,/login,ann\n3,/login,bob\n4,/login,BOB\n"
	file := policyOf(t, `name: a, key: "body:email", ignore_case: true, limits: 1/day, plans: {p: 9/day}, overrides: {Bob: p}`)
	contains(t, loadsim(t, logins, "replay --time-unit s", "--policy", file).log, "--source body:email=COLUMN")
	got := decode[impact](t, loadsim(t, logins, "replay --time-unit s --json --source body:email=user", "--policy", file).out)
	if got.Denied != 2 || got.ExactDenied != 2 || got.Rules[0].Keys != 2 {
		t.Errorf("got %+v, want two keys, and two of Ann's logins denied", got)
	}
}

func TestASweepPlaysOnlyWhatItsRuleMatches(t *testing.T) {
	t.Parallel()
	got := decode[struct {
		Rules  []ruleScore
		Points []score
	}](t, succeed(t, "sweep --json --nodes 2 --tolerance 0 --sync-interval 1s --rule login "+shopLog, "--policy", newPolicy))
	if rule := got.Rules[0]; got.Points[0].Requests != 95 || rule.Matched != 95 || rule.ExactDenied != 25 {
		t.Errorf("got %+v", got)
	}
}

func TestKeysStayTextAndAPageHidesThem(t *testing.T) {
	t.Parallel()
	keys := []string{"sk-live-secret", "<img src=x>", "=1+1", "'quoted", "a\x1b[2Jb", "192.0.2.7"}
	log := "time_s,key\nsk-stray-secret,k\n"
	for _, key := range keys {
		log += strings.Repeat("0,"+key+"\n", 2)
	}
	page, denials := tempFile(t, "r.html", ""), tempFile(t, "d.csv", "")
	text := loadsim(t, log, "replay --key key --limit 1/day", "--html", page, "--denials", denials).out
	hidden := readFile(t, page)
	loadsim(t, log, "replay --key key --limit 1/day --show-keys", "--html", page)
	contains(t, hidden, "192.0.2.7", "hidden key 5", "line 2", "--show-keys")
	contains(t, readFile(t, page), "sk-live-secret", "&lt;img src=x&gt;", "sk-stray-secret")
	contains(t, text, "sk-live-secret", `"a\x1b[2Jb"`)
	if strings.Contains(hidden, "secret") || strings.Contains(readFile(t, page), "<img") {
		t.Error("a page gives a key away, or takes it for markup")
	}
	keys[2], keys[3] = "'=1+1", "''quoted"
	var got []string
	for _, row := range readCSV(t, denials) {
		got = append(got, row[4])
	}
	if !slices.Equal(got, keys) {
		t.Errorf("the CSV has the keys %q, want %q", got, keys)
	}
}

func TestFlagsOfAReplayThatCannotTakeEffectAreRefused(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"--show-keys":                        "add --html",
		"--skip-rule api":                    "needs a whole policy",
		"--policy P --skip-rule x":           "has no such rule",
		"--policy P --skip-rule api,login":   "no rule to replay",
		"--policy P --plan gold":             "no rule of",
		"--policy P --cost bytes":            "would apply to no rule",
		"--policy P --source jwt:sub=user":   "no rule reads it",
		"--policy P --source ip=nowhere":     `no column "nowhere"`,
		"--baseline absent.yaml":             "--baseline: ",
		"--baseline P --denials P":           "would overwrite the input",
		"--denials r.out --html ./r.out":     "want two files",
		"--policy P --rule api --baseline O": `no rule "api"`,
	} {
		got := loadsim(t, "", "replay "+shopLog+" "+strings.NewReplacer(" P", " "+newPolicy, " O", " "+oldPolicy).Replace(flags))
		if got.status != exitFailure || !strings.Contains(got.log, want) {
			t.Errorf("%s: status %d and %q, want %q", flags, got.status, got.log, want)
		}
	}
}

func TestWhoIsThrottledInARealLog(t *testing.T) {
	t.Parallel()
	log, page := testenv.Trace(t, "apache-combined.log"), tempFile(t, "r.html", "")
	all := decode[impact](t, succeed(t, "replay --json --limit 10/min", log, "--html", page)).Rules[0]
	if all.ExactDenied != 1013 || all.KeysDenied != 54 || all.Keys != 1753 || all.TopKeys[0] != (deniedKey{"198.18.4.138", 221}) {
		t.Errorf("got %+v", all)
	}
	contains(t, readFile(t, page), "Replay of apache-combined.log", "17 May 2015", "54 of 1,753 clients", "Requests in each hour")
	blog := decode[impact](t, succeed(t, "replay --json", log, "--policy", policyOf(t, "name: blog, match: {path: /blog/}, limits: 10/min")))
	if blog.Rules[0].Matched != 1959 || blog.ExactDenied != 0 || blog.Denied != 0 {
		t.Errorf("got %+v, want 1959 matched and none denied", blog)
	}
	if got := decode[suggestion](t, succeed(t, "suggest --json --per min --max-affected 0.1%", log)); got.Limit != 39 {
		t.Errorf("suggested %d a minute, want 39", got.Limit)
	}
}

func TestABanIsPlayed(t *testing.T) {
	t.Parallel()
	// Ann and Bob are each denied three times, but only Ann's denials fall within a minute.
	// Both have room again after five minutes, when Ann is still banned. After twelve she is not.
	const log = "time_s,user\n0,ann\n1,ann\n2,ann\n30,ann\n300,ann\n720,ann\n0,bob\n1,bob\n2,bob\n61,bob\n300,bob\n720,bob\n"
	banning := " --policy " + policyOf(t, "name: login, limits: 1/2m, ban: {after: 3/min, for: 10m}")
	denials := filepath.Join(t.TempDir(), "denials.csv")
	got := loadsim(t, log, "replay --nodes 1 --key user --denials "+denials+banning)
	if contains(t, got.out, "Rule login bans 1 key"); strings.Contains(got.log, "ban") {
		t.Errorf("a warning speaks of the ban: %s", got.log)
	}
	rows, err := os.ReadFile(denials)
	if banned, denied := strings.Count(string(rows), "banned"), strings.Count(string(rows), "denied"); err != nil || banned != 2 || denied != 5 {
		t.Errorf("got %s, %v: want 2 rows that are banned and 5 that are denied", rows, err)
	}
	asJSON := loadsim(t, log, "replay --nodes 1 --json --key user"+banning).out
	for _, want := range []string{`"keys_banned":1`, `"exact_denied":7`, `"admitted":5`} {
		contains(t, asJSON, want)
	}
}
