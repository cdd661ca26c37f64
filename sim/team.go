package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/policy"
)

// A Team is a named part of a load, with keys, nodes and hours of its own.
type Team struct {
	// Name is its key. Several keys are named Name-1, Name-2 and so on.
	Name string
	// Keys is how many it has. Zero means 1.
	Keys int
	// Load is the requests a second of each key.
	Load float64
	// Nodes are those that it reaches. None leaves that to Traffic.Skew and Sticky.
	Nodes []int
	// From and To are when it sends. A To of zero means until the end.
	From, To time.Duration
}

// A TeamResult counts the requests of a Team, and those that the fleet and the exact limiter deny.
type TeamResult struct {
	Name                          string
	Requests, Denied, ExactDenied int64
}

// ParseTeam reads NAME=[KEYSx]LOAD[:NODES][@FROM[-TO]], such as "batch=5000",
// "chat=200:5-8@10s" or "tenant=50x8". The load is a number a second, or a rate.
func ParseTeam(text string) (Team, error) {
	t, err := parseTeam(text)
	if err != nil {
		return Team{}, fmt.Errorf("team %.100q: %w", text, err)
	}
	return t, nil
}

func parseTeam(text string) (t Team, err error) {
	cut := strings.LastIndexByte(text, '=')
	if cut < 1 {
		return t, errors.New("want NAME=[KEYSx]LOAD[:NODES][@FROM[-TO]], such as batch=5000, chat=200:5-8@10s or tenant=50x8")
	}
	what, when, timed := strings.Cut(text[cut+1:], "@")
	load, nodes, named := strings.Cut(what, ":")
	if t.Name = text[:cut]; named {
		t.Nodes, err = parseNodes(nodes)
	}
	var span Fault
	if timed {
		err = cmp.Or(err, span.parseSpan(when))
	}
	t.From, t.To = span.From, span.To
	return t, cmp.Or(t.parseLoad(load), err, t.check(maxNodes))
}

func (t *Team) parseLoad(text string) (err error) {
	if keys, load, several := strings.Cut(text, "x"); several {
		if t.Keys, err = strconv.Atoi(keys); err != nil || t.Keys < 1 {
			return fmt.Errorf("keys %.20q: want a number from 1, as in tenant=50x8", keys)
		}
		text = load
	}
	if rate, err := policy.ParseRate(text); err == nil {
		t.Load = float64(rate.Count) / rate.Per.Seconds()
	} else if t.Load, err = strconv.ParseFloat(text, 64); err != nil {
		return fmt.Errorf("load %.20q: want a number a second or a rate, such as 200 or 10k/min", text)
	}
	return nil
}

func (t *Team) check(nodes int) error {
	if !(t.Load > 0) {
		return fmt.Errorf("load is %v: want more than 0 requests a second", t.Load)
	}
	err := within("number of keys", t.Keys, 0, maxKeys)
	for _, node := range t.Nodes {
		err = cmp.Or(err, within("node", node, 1, nodes))
	}
	return err
}

// TotalLoad returns the requests a second of all the team's keys.
func (t *Team) TotalLoad() float64 { return t.Load * float64(max(t.Keys, 1)) }

func (t *Team) key(index int) string {
	if t.Keys <= 1 {
		return t.Name
	}
	return t.Name + "-" + strconv.Itoa(index+1)
}

// completeTeams makes Load the sum of the teams' loads, if there are any.
func (t *Traffic) completeTeams(nodes int) error {
	if len(t.Teams) > 0 {
		t.Load = 0
	}
	for i, team := range t.Teams {
		err := cmp.Or(team.check(nodes), within("start", team.From, 0, max(t.Duration-1, 0)))
		if slices.ContainsFunc(t.Teams[:i], func(other Team) bool { return other.Name == team.Name }) {
			err = errors.New("it is given twice")
		}
		if err != nil {
			return fmt.Errorf("team %.100q: %w", team.Name, err)
		}
		t.Load += team.TotalLoad()
	}
	return nil
}

// assign gives an arrival to a team, and reports whether that team is sending.
func (t *Traffic) assign(r *Request, random *rand.Rand) bool {
	i := 0
	for draw := random.Float64() * t.Load; i < len(t.Teams)-1 && draw >= t.Teams[i].TotalLoad(); i++ {
		draw -= t.Teams[i].TotalLoad()
	}
	team := &t.Teams[i]
	if r.Key = team.key(random.IntN(max(team.Keys, 1))); len(team.Nodes) > 0 {
		r.Node = team.Nodes[random.IntN(len(team.Nodes))]
	}
	return r.At >= team.From && (team.To == 0 || r.At < team.To)
}

func (r *scoredRule) teamResult(team *Team) TeamResult {
	out := TeamResult{Name: team.Name}
	for i := range max(team.Keys, 1) {
		key := r.keys[team.key(i)]
		if key == nil {
			continue
		}
		out.Requests, out.Denied = out.Requests+key.requests, out.Denied+key.denied
		if denials := r.denials[key]; denials != nil {
			out.ExactDenied += denials.Count
		}
	}
	return out
}
