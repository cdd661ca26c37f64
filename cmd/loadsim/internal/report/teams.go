package report

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/weir/weir/sim"
)

type teamJSON struct {
	Name        string `json:"name"`
	Requests    int64  `json:"requests"`
	Denied      int64  `json:"denied"`
	ExactDenied int64  `json:"exact_denied"`
}

func teamsJSON(result *sim.Result) (teams []teamJSON) {
	for _, team := range result.Teams {
		teams = append(teams, teamJSON(team))
	}
	return teams
}

// teams tells what each team sent, and what it got while it was sending.
func (r *Run) teams() *table {
	t := &table{Header: []string{"team", "nodes", "time", "offered/s", "admitted/s", "admitted", "exact"}, Labels: 3}
	for i, got := range r.Result.Teams {
		team := &r.Config.Traffic.Teams[i]
		name, to := printable(team.Name), min(cmp.Or(team.To, r.Result.Duration), r.Result.Duration)
		if team.Keys > 1 {
			name += " (" + plural(int64(team.Keys), "key") + ")"
		}
		admitted := got.Requests - got.Denied
		t.add(name, describeNodes(team.Nodes), span(team.From)+" to "+span(to),
			amount(perSecond(got.Requests, to-team.From)), amount(perSecond(admitted, to-team.From)),
			percent(ratio(admitted, got.Requests)), percent(ratio(got.Requests-got.ExactDenied, got.Requests)))
	}
	return t
}

func describeNodes(nodes []int) string {
	if len(nodes) > 4 {
		return plural(int64(len(nodes)), "node")
	}
	numbers := make([]string, len(nodes))
	for i, n := range nodes {
		numbers[i] = strconv.Itoa(n)
	}
	return cmp.Or(strings.Join(numbers, ","), "any")
}
