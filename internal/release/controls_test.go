package release

import (
	"net/url"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

// addControls adds to a tour what came with 40791e7: overrides, bans, caps, shared limits and approximate rules.
func (s surface) addControls(t *testing.T, v version) {
	w := v.serve(t, controlPolicy, testenv.StartRedis(t).URL)
	w.writeJournal(t)
	w.requireJournalHolds(t)
	w.hold(t, "/capped?key=k")
	w.hold(t, "/capped?key=k")
	w.spend(t, "/many?key=k", 100)
	w.used(t, "many", "k", "") // a node that has not heard of a quota leaves it out of the headers
	for what, target := range map[string]string{
		"a blocked request": "/api?key=blocked", "a banned request": "/login?key=abuser", "a request without a slot": "/capped?key=k",
		"a team's request": "/teams?key=k", "a request under an approximate rule": "/many?key=k",
	} {
		s.addAnswer(t, what, w.request(t, target, 1))
	}
	for _, line := range []string{
		"overrides", "top --fleet", "explain api raised", "explain api blocked", "explain trial k", "explain teams k",
		"usage many k", "reset api custom --tier month",
	} {
		s.addJSON(t, "weir "+line, w.weir(t, append(strings.Fields(line), "--json")...))
	}
	for _, route := range []string{"GET /overrides", "POST /explain", "POST /reset/tier", "POST /override", "POST /override/remove"} {
		form := url.Values{"rule": {"api"}, "key": {"k"}}
		switch route {
		case "POST /reset/tier":
			form.Set("tier", "year")
		case "POST /override":
			form.Set("plan", "pro")
		}
		s.addAnswer(t, route, w.query(t, route, form))
	}
	s.addScrape(t, w)
	s.addPolicyReplays(t, v)
}

func (s surface) addPolicyReplays(t *testing.T, v version) {
	log := tempFile(t, "log.csv", "time_ms,key\n"+strings.Repeat("0,a\n", 20)+"1,b\n1,b\n1,b\n")
	banning := tempFile(t, "new.yaml", "rules: [{name: api, limits: 2/min, ban: {after: 5/min, for: 1m}}]")
	baseline := tempFile(t, "old.yaml", "rules: [{name: api, limits: 5/min}]")
	s.addCommand(t, v, "loadsim replay", "--json", "--key", "key", "--policy", banning, "--baseline", baseline, log)
	s.addCommand(t, v, "loadsim replay", "--json", tempFile(t, "one.csv", "time_ms,ip\n0,10.0.0.1\n1,10.0.0.1\n")) // warns of a single client
	s.addCommand(t, v, "loadsim suggest", "--json", "--key", "key", "--max-affected", "50%", "--burst", "5", log)
	s.addCommand(t, v, "loadsim tune", strings.Fields("--json --nodes 2 --limit 20/s --load 60 --duration 3s --max-error 100% --max-ops 100000")...)
	for _, flags := range []string{
		"--load 60 --in-flight 3 --lasts 100ms --uptime 1s", "--load 60 --mode approximate --limit 20/s", "--shared-limit 30/s --limit 10/s --team a=40",
	} {
		s.addCommand(t, v, "loadsim run", strings.Fields("--json --nodes 2 --duration 2s "+flags)...)
	}
}
