package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// A sharing is a run under a cap or a shared limit, as a user would write it.
type sharing struct {
	rule          string // YAML fields
	nodes         int
	traffic       sim.Traffic
	teams, faults []string
}

func (s sharing) play(seed uint64) (*sim.Result, error) {
	p, err := policy.Parse([]byte("rules: [{name: r, " + s.rule + "}]"))
	if err != nil {
		return nil, err
	}
	config := sim.Config{Rule: p.Rules[0], Nodes: s.nodes, Traffic: s.traffic, Seed: seed, Slot: second}
	if config.Traffic.Teams, err = parseEach(s.teams, sim.ParseTeam); err != nil {
		return nil, err
	}
	if config.Faults, err = parseEach(s.faults, sim.ParseFault); err != nil {
		return nil, err
	}
	r, err := sim.Run(context.Background(), config)
	if err == nil && (r.Excess > 0 || r.Fallbacks > 0 && len(s.faults) == 0) {
		err = fmt.Errorf("%s on %d nodes, seed %d: an excess of %d and %d fallbacks", s.rule, s.nodes, seed, r.Excess, r.Fallbacks)
	}
	return r, err
}

func parseEach[T any](texts []string, parse func(string) (T, error)) (values []T, err error) {
	values = make([]T, len(texts))
	for i := 0; i < len(texts) && err == nil; i++ {
		values[i], err = parse(texts[i])
	}
	return values, err
}

// share plays a run with each seed. It returns nothing after an error.
func (p *page) share(s sharing) (all results) {
	for seed := uint64(1); seed <= p.Seeds && p.err == nil; seed++ {
		var r *sim.Result
		r, p.err = s.play(seed)
		all = append(all, r)
	}
	if p.err != nil {
		return nil
	}
	return all
}

// least prints the lowest of a percentage.
func (all results) least(figure func(*sim.Result) float64) string {
	return fmt.Sprintf("%.1f%%", slices.Min(all.each(figure)))
}

func inFlightTable(p *page) {
	const ms, duration = time.Millisecond, 30 * second
	p.header("Cap", "Nodes", "Offered", "Most in flight", "Cap used", "Admitted, of exact", "Key operations a request")
	for _, c := range []struct {
		limit, nodes int
		times, skew  float64
		lasts        time.Duration
		note, fault  string
	}{
		{3, 40, 2, 0, second, "", ""},
		{3, 40, 2, 0, 100 * ms, "", ""},
		{100, 8, 2, 0, 100 * ms, "", ""},
		{1000, 8, 0.7, 0, 100 * ms, "", ""},
		{1000, 8, 2, 0, 100 * ms, "", ""},
		{1000, 8, 2, 0.9, 100 * ms, ", skewed", ""},
		{1000, 8, 2, 0, 100 * ms, "; a node is killed", "crash:1@10s"},
		{1000, 8, 2, 0, 100 * ms, "; Redis is down for 10 s", "redis-down@10s-20s"},
		{1000, 8, 2, 0, 100 * ms, "; a node is cut off for 10 s", "isolate:1@10s-20s"},
		{1000, 8, 2, 0, 20 * second, "; a node is paused for 10 s", "pause:1@10s-20s"},
	} {
		s := sharing{rule: fmt.Sprintf("limits: {in_flight: %d}", c.limit), nodes: c.nodes}
		s.traffic = steady(c.times*float64(c.limit)/c.lasts.Seconds(), duration, c.skew)
		if s.traffic.Lasts = (sim.Mix[time.Duration]{{Least: c.lasts, Most: c.lasts, Weight: 1}}); c.fault != "" {
			s.faults = []string{c.fault}
		}
		all := p.share(s)
		if all == nil {
			return
		}
		p.row(fmt.Sprint(c.limit), fmt.Sprint(c.nodes), fmt.Sprintf("%v× in requests of %v%s", c.times, c.lasts, c.note),
			fmt.Sprint(slices.Max(all.each(func(r *sim.Result) float64 { return float64(r.Rules[0].PeakInFlight) }))),
			all.least(func(r *sim.Result) float64 { return 100 * r.Rules[0].MeanInFlight / float64(c.limit) }),
			all.least(func(r *sim.Result) float64 { return percent(r.Admitted, r.Exact) }), all.ops())
	}
}

func sharedLimitTable(p *page) {
	const rule = "shared_limit: 1000/s, limits: 10/s, plans: {i: 300/s}, overrides: {interactive: i}"
	p.header("Beside batch", "Nodes", "Its requests admitted", "In its first second", "Limit used", "Key operations a request")
	for _, c := range []struct{ name, team, from, fault string }{
		{"Nobody", "", "", ""},
		{"Interactive, guaranteed 300/s, starts offering 200/s", "interactive=200", "@10s", ""},
		{"50 tenants, guaranteed 10/s, offer 8/s each", "tenant=50x8", "@10s", ""},
		{"A second team that offers 5000/s", "other=5000", "@10s", ""},
		{"Interactive as above, with Redis down from 2 s", "interactive=200", "@10s", "redis-down@2s"},
	} {
		for _, nodes := range []struct{ name, batch, other string }{{"Evenly", "", ""}, {"Apart", ":1-4", ":5-8"}} {
			s := sharing{rule: rule, nodes: 8, teams: []string{"batch=5000" + nodes.batch}}
			if c.team != "" {
				s.teams = append(s.teams, c.team+nodes.other+c.from)
			}
			if c.fault != "" {
				s.faults = []string{c.fault}
			}
			p.sharedLimitRow(c.name, nodes.name, s)
		}
	}
}

// sharedLimitRow tells of a run's last team, which starts at 10 s unless it is alone.
func (p *page) sharedLimitRow(name, nodes string, s sharing) {
	const from, to = 10 * second, 40 * second
	s.traffic.Duration = from + second
	first := p.share(s)
	s.traffic.Duration = to
	all := p.share(s)
	if all == nil {
		return
	}
	admitted := func(r *sim.Result) float64 { return 100 - percent(r.Teams[1].Denied, r.Teams[1].Requests) }
	whole, atFirst := "", ""
	if len(s.teams) > 1 {
		whole, atFirst = all.least(admitted), first.least(admitted)
	}
	used := all.least(func(r *sim.Result) float64 {
		return percent(r.Timeline.Sum(from, to).Admitted, 1000*int64((to-from)/second))
	})
	p.row(name, nodes, whole, atFirst, used, all.ops())
}
