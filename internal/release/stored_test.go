package release

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
)

// controlPolicy has a rule for each thing that releases since 40791e7 keep in Redis beside a
// bounded rule's record. Each applies to the path of its name.
const controlPolicy = `
rules:
  - name: api
    match: {path: /api}
    key: query:key
    show_keys: true
    tolerance: 0
    cost_from: header:X-Cost
    limits: 10/year
    plans: {pro: 1000/year}
  - {name: address, match: {path: /address}, key: ip, limits: 1000/year}
  - {name: trial, match: {path: /trial}, key: "query:key", limits: 2/year, tolerance: 0}
  - {name: login, match: {path: /login}, key: "query:key", limits: 1/year, tolerance: 0, ban: {after: 6/hour, for: 1h}}
  - {name: capped, match: {path: /capped}, key: "query:key", limits: {in_flight: 2}}
  - {name: teams, match: {path: /teams}, key: "query:key", cost_from: "header:X-Cost", shared_limit: 100/year, limits: 10/year, tolerance: 0}
  - name: many
    match: {path: /many}
    mode: approximate
    key: query:key
    cost_from: header:X-Cost
    limits: {rate: 1000/year, algorithm: fixed-window}
`

// bothWays runs a check as in an upgrade, and as in a rollback.
func bothWays(check func(t *testing.T, first, second version)) guard {
	return func(t *testing.T, old, today version) {
		for _, pair := range [][2]version{{old, today}, {today, old}} {
			t.Run(pair[0].name+" to "+pair[1].name, func(t *testing.T) {
				t.Parallel()
				check(t, pair[0], pair[1])
			})
		}
	}
}

// An entry is an override, a ban or a shadow switch, as GET /overrides lists it.
type entry struct {
	Rule, Kind, ID, Key, Plan, Note string
	Limits                          []string
	Since, Until                    time.Time
}

// entries lists what is in force, in an order and to a precision that all nodes share.
func (s server) entries(t *testing.T) (list []string) {
	t.Helper()
	for _, e := range decode[struct{ Overrides []entry }](t, s.query(t, "GET /overrides", nil).body).Overrides {
		// A node converts times from Redis's clock to its own, so only their distance is exact.
		lasts := time.Duration(0)
		if !e.Until.IsZero() {
			lasts = e.Until.Sub(e.Since).Round(time.Minute)
		}
		list = append(list, fmt.Sprintf("%s %s %s %q %q %q %q %v", e.Rule, e.Kind, e.ID, e.Key, e.Plan, e.Limits, e.Note, lasts))
	}
	slices.Sort(list)
	return list
}

func (s server) awaitEntries(t *testing.T, want []string) {
	t.Helper()
	var got []string
	defer func() {
		if t.Failed() {
			t.Logf("%s lists %q, want %q", s.name, got, want)
		}
	}()
	testenv.Eventually(t, s.name+" to list the same overrides and bans", func() bool {
		got = s.entries(t)
		return slices.Equal(got, want)
	})
}

// weir runs a command of the server's own version against it.
func (s server) weir(t *testing.T, args ...string) string {
	t.Helper()
	return output(t, s.command("weir", append(args, "--admin", s.admin)...))
}

// banned makes a request, and reports whether it met a ban.
func (s server) banned(t *testing.T, target string) bool {
	t.Helper()
	got := s.request(t, target, 1)
	return got.status == http.StatusTooManyRequests && decode[struct{ Error string }](t, got.body).Error == "banned"
}

func (s server) earnBan(t *testing.T, target string) {
	t.Helper()
	testenv.Eventually(t, s.name+" to ban "+target, func() bool { return s.banned(t, target) })
}

// writeJournal leaves an entry of each kind, and one of each that was taken back. It returns what is in force.
func (s server) writeJournal(t *testing.T) []string {
	s.earnBan(t, "/login?key=abuser")
	s.earnBan(t, "/login?key=forgiven")
	for _, args := range [][]string{
		{"api", "raised", "--plan", "pro", "--for", "24h", "--note", "launch day"},
		{"api", "custom", "--limit", "50/year", "--limit", "{rate: 70/month, algorithm: fixed-window}"},
		{"api", "blocked", "--block", "--for", "6h"},
		{"api", "restored", "--block"},
		{"api", "restored", "--remove"},
		{"address", "127.0.0.0/24", "--block"},
		{"trial", "--shadow", "--for", "1h"},
		{"login", "forgiven", "--remove"},
	} {
		s.weir(t, append([]string{"override"}, args...)...)
	}
	s.weir(t, "reset", "login", "forgiven") // or its next request would be denied, and count toward a new ban
	written := s.entries(t)
	if len(written) != 6 {
		t.Fatalf("%s lists %q, want four overrides, a shadow switch and a ban", s.name, written)
	}
	return written
}

// requireJournalHolds checks that requests meet what writeJournal left.
func (s server) requireJournalHolds(t *testing.T) {
	t.Helper()
	for _, c := range []struct {
		target   string
		cost     int
		admitted bool
	}{
		{"/api?key=raised", 100, true},
		{"/api?key=custom", 51, false},
		{"/api?key=custom", 20, true},
		{"/api?key=blocked", 1, false},
		{"/api?key=restored", 1, true},
		{"/address", 1, false},
		{"/trial?key=k", 1, true},
		{"/trial?key=k", 1, true},
		{"/trial?key=k", 1, true},
	} {
		if got := s.admits(t, c.target, c.cost); got != c.admitted {
			t.Errorf("%s: %s at a cost of %d is admitted: %v", s.name, c.target, c.cost, got)
		}
	}
	if !s.banned(t, "/login?key=abuser") || s.banned(t, "/login?key=forgiven") {
		t.Errorf("%s should ban the abuser, and not the key that was forgiven", s.name)
	}
}

// takesOverTheJournal starts the second version when the first is gone, so all that it knows comes from Redis.
func takesOverTheJournal(t *testing.T, first, second version) {
	redis := testenv.StartRedis(t)
	writer := first.serve(t, controlPolicy, redis.URL)
	written := writer.writeJournal(t)
	witness := first.serve(t, controlPolicy, redis.URL)
	witness.awaitEntries(t, written) // so the ban has reached Redis
	writer.Stop()
	witness.Stop()

	reader := second.serve(t, controlPolicy, redis.URL)
	reader.awaitEntries(t, written)
	reader.requireJournalHolds(t)
	reader.weir(t, "override", "api", "blocked", "--remove")
	reader.weir(t, "override", "login", "abuser", "--remove")
	left := reader.entries(t)
	if len(left) != len(written)-2 {
		t.Errorf("%s lists %q after two removals from %q", second.name, left, written)
	}
	reader.Stop()
	first.serve(t, controlPolicy, redis.URL).awaitEntries(t, left)
}

// sharesTheJournal has the second version follow the first as both run.
func sharesTheJournal(t *testing.T, first, second version) {
	fleet := mixedFleet(t, first, second, controlPolicy, testenv.StartRedis(t).URL)
	fleet[1].awaitEntries(t, fleet[0].writeJournal(t))
	fleet[1].requireJournalHolds(t)

	// Neither node sees the six denials that earn a ban.
	const spread = "/login?key=spread"
	for i := range 7 {
		fleet[i%2].admits(t, spread, 1)
	}
	for _, s := range fleet {
		testenv.Eventually(t, s.name+" to ban a key by the denials of both", func() bool { return len(s.entries(t)) == 7 })
		if !s.banned(t, spread) {
			t.Errorf("%s lists a ban that it does not apply", s.name)
		}
	}
	top := decode[struct {
		Answered int `json:"nodes_answered"`
	}](t, fleet[0].weir(t, "top", "--fleet", "--json"))
	if top.Answered != 2 {
		t.Errorf("%d of the two nodes answered a question of %s", top.Answered, first.name)
	}
}

// takesOverOtherRecords covers the records of an approximate rule and of a shared limit.
func takesOverOtherRecords(t *testing.T, first, second version) {
	redis := testenv.StartRedis(t)
	writer := first.serve(t, controlPolicy, redis.URL)
	for range 6 {
		writer.spend(t, "/many?key=k", 100)
	}
	writer.spend(t, "/teams?key=a", 10)
	writer.spend(t, "/teams?key=b", 7)
	writer.Stop()

	// An approximate rule's count is sampled, so the version that wrote it says what it is.
	reader, control := second.serve(t, controlPolicy, redis.URL), first.serve(t, controlPolicy, redis.URL)
	got, want := reader.used(t, "many", "k", ""), control.used(t, "many", "k", "")
	if !slices.Equal(got, want) || want[0] < 500 {
		t.Errorf("of 600 admitted, %s sees %v and %s sees %v", second.name, got, first.name, want)
	}
	reader.requireUsed(t, "teams", "b", "", 7)
	reader.spend(t, "/teams?key=c", 5)
	for _, s := range []server{reader, control} {
		testenv.Eventually(t, s.name+" to see 22 of the shared limit used", func() bool {
			usage := s.query(t, "POST /usage", url.Values{"rule": {"teams"}, "key": {"a"}})
			return decode[struct{ Shared struct{ Used int } }](t, usage.body).Shared.Used == 22
		})
	}
}

// sharesSlots fills a cap on one version, then between the two, and at last ends the first in mid-request.
func sharesSlots(t *testing.T, first, second version) {
	const target = "/capped?key=k"
	fleet := mixedFleet(t, first, second, controlPolicy, testenv.StartRedis(t).URL)
	requireFull := func(when string) {
		t.Helper()
		for _, s := range fleet {
			if s.admits(t, target, 1) {
				t.Errorf("%s admitted a third request %s", s.name, when)
			}
		}
	}
	fleet[0].hold(t, target)
	release := fleet[0].hold(t, target)
	requireFull("while " + first.name + " held both slots")
	fleet[1].requireUsed(t, "capped", "k", "", 2)

	release()
	fleet[1].hold(t, target)
	requireFull("while each held a slot")

	fleet[0].Kill()
	fleet[1].hold(t, target) // once the dead node's slot has expired
	if fleet[1].admits(t, target, 1) {
		t.Errorf("%s admitted a third request after %s had died", second.name, first.name)
	}
}

// sharesClosures has two nodes of one version each admit a key's whole approximate limit. The other
// version must then deny the key although it has never seen it, which only the closure can tell it.
func sharesClosures(t *testing.T, first, second version) {
	redis := testenv.StartRedis(t)
	one, another := first.serve(t, controlPolicy, redis.URL), first.serve(t, controlPolicy, redis.URL)
	listener := second.serve(t, controlPolicy, redis.URL)
	// A closure that is published before a node listens may be lost, so try fresh keys until one arrives.
	var key string
	attempts := 0
	testenv.Eventually(t, second.name+" to hear of a closure", func() bool {
		attempts++
		key = fmt.Sprint("k", attempts)
		before := listener.total(t, "weir_closed_keys")
		one.admits(t, "/many?key="+key, 1000)
		another.admits(t, "/many?key="+key, 1000)
		for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			if listener.total(t, "weir_closed_keys") > before {
				return true
			}
		}
		return false
	})
	if listener.admits(t, "/many?key="+key, 1) {
		t.Errorf("%s admitted a key that %s had closed", second.name, first.name)
	}
	listener.spend(t, "/many?key=other", 1)
	listener.weir(t, "reset", "many", key)
	testenv.Eventually(t, first.name+" to open the key after a reset", func() bool { return another.admits(t, "/many?key="+key, 1) })
}
