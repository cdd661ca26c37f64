package sim

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim/exact"
)

const (
	// Most scenarios are short. One whose burst takes a minute to refill is long, or a wrong
	// rate could hide in the head start.
	shortRun, longRun = 40 * time.Second, 15 * time.Minute
	// reloadTime is how long a new policy takes to reach every node.
	reloadTime = 2 * time.Second
	// slowDownTime is how long before its limit falls a customer begins to keep to the lower one.
	slowDownTime = 4 * time.Second
	// largestMesh is the largest fleet that is given gossip and outages, which cost much in a larger one.
	largestMesh = 12

	// prepaidRule is the index of the prepaid customer's rule, whose only limit is prepaidQuota a month.
	prepaidRule  = 1
	prepaidQuota = 100
)

// A customerScenario is a fleet with customers of known habits, and what operators do meanwhile.
type customerScenario struct {
	scenario
	dice      dice
	customers []*customer
	reloads   []change
	resetAt   time.Duration // of the prepaid customer
	peeks     []Request     // which are not in the Traffic
	// Changes and incidents begin by lastChange, so that what follows can be measured.
	lastChange time.Duration
}

func drawCustomers(seed uint64) *customerScenario {
	const ms = time.Millisecond
	d := dice{newRand(seed, customerStream)}
	s := &customerScenario{dice: d}
	s.Config = Config{
		Seed: seed, Nodes: pick(d, 2, 3, 8, 8, 12, 40, 40), Shards: pick(d, 1, 1, 3), Slot: longRun,
		SyncInterval: pick(d, 100*ms, 200*ms, 200*ms), RTT: pick(d, ms/5, ms, ms, 4*ms),
		Start: time.Date(2029, time.October, 10, 0, 0, 0, 0, time.UTC).Add(d.span(0, time.Minute)),
	}
	s.drift, s.skew = pick[micros](d, 0, 100), pick[micros](d, 0, 5e6)
	s.NoGossip, s.Traffic.Duration, s.lastChange = s.Nodes > largestMesh || d.oneIn(4), shortRun, 26*time.Second
	habits := slices.Concat(slices.Repeat([]habit{modest}, 8), slices.Repeat([]habit{punctual}, 5), []habit{flooding, flooding})
	if d.oneIn(5) { // a small fleet keeps it quick
		s.Nodes, s.NoGossip, s.Traffic.Duration, s.lastChange = pick(d, 2, 2, 3), true, longRun, 4*time.Minute
		habits = []habit{modest, punctual, flooding, flooding, flooding}
	}
	s.drawRules()
	s.drawIncidents()
	if d.oneIn(4) {
		s.reloads = []change{{at: s.calmInstant(0), plan: pick(d, smallPlan, smallPlan, largePlan)}}
	}
	for _, h := range habits {
		s.addCustomer(h)
	}
	s.addPrepaid()
	if d.oneIn(5) {
		s.fillTables()
	}
	slices.SortStableFunc(s.Traffic.Requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
	return s
}

func (s *customerScenario) drawRules() {
	d := s.dice
	rate := policy.Limit{Rate: policy.Rate{Count: pick[int64](d, 10, 20, 20), Per: time.Second}}
	if rate.Burst = 2 * rate.Rate.Count; s.Traffic.Duration == longRun {
		rate = policy.Limit{Rate: policy.Rate{Count: 100, Per: time.Minute}}
	}
	if d.oneIn(3) {
		rate.Algorithm, rate.Burst = pick(d, policy.FixedWindow, policy.SlidingWindow, policy.SlidingLog), 0
	}
	s.Rule = policy.Rule{Name: "api", Limits: []policy.Limit{rate}, Mode: pick(d, policy.Bounded, policy.Approximate, policy.Approximate)}
	if s.Rule.Tolerance = new(s.Rule.EffectiveTolerance()); d.oneIn(4) {
		s.Rule.Tolerance = new(pick[policy.Tolerance](d, 0, 0.3))
	}
	small, large := s.scaledLimits(pick(d, 0.3, 0.6, 0.6, 0.6)), s.scaledLimits(2)
	if d.oneIn(2) { // a quota that nobody reaches, to count what is served
		quota := monthly(pick[int64](d, 100_000, 5_000_000))
		s.Rule.Limits, small, large = append(s.Rule.Limits, quota), append(small, quota), append(large, quota)
	}
	s.Rule.Plans = map[string][]policy.Limit{smallPlan: small, largePlan: large}
	if d.oneIn(2) && (s.Traffic.Duration == shortRun || d.oneIn(2)) { // a long run is for floods that go on
		s.Rule.Ban = policy.Ban{After: policy.Rate{Count: pick[int64](d, 5, 20, 20), Per: time.Minute}, For: time.Hour}
	}
	switch d.IntN(6) {
	case 0:
		s.Rule.Charge = policy.ChargeAlways
	case 1:
		s.Queue, s.Rule.OnBreach, s.Rule.Queue.Wait = true, policy.Delay, pick(d, 200*time.Millisecond, time.Second)
	}
	s.MoreRules = []policy.Rule{{
		Name: "prepaid", Limits: []policy.Limit{monthly(prepaidQuota)}, OnOutage: policy.Closed,
		Mode: pick(d, s.Rule.Mode, policy.Bounded), Tolerance: new(policy.Tolerance),
	}}
}

func monthly(count int64) policy.Limit {
	return policy.Limit{Rate: policy.Rate{Count: count, Per: policy.Month}, Algorithm: policy.FixedWindow}
}

// limitsOf returns a plan's tiers: a rate, and maybe a quota.
func (s *customerScenario) limitsOf(plan string) []policy.Limit {
	if plan == standardPlan {
		return s.Rule.Limits
	}
	return s.Rule.Plans[plan]
}

func perSecond(l policy.Limit) float64 { return float64(l.Rate.Count) / l.Rate.Per.Seconds() }

// drawIncidents may script an outage, and a deploy that restarts the nodes one by one.
func (s *customerScenario) drawIncidents() {
	d := s.dice
	if s.Nodes <= largestMesh && d.oneIn(3) {
		from := d.span(2*time.Second, s.lastChange)
		f := Fault{Kind: pick(d, RedisSilent, RedisDown), From: from, To: from + d.span(2*time.Second, 5*time.Second)}
		if d.oneIn(4) {
			f.Nodes = s.someNodes(2)
		}
		s.Faults = append(s.Faults, f)
	}
	if d.oneIn(3) {
		from, gap := d.span(2*time.Second, s.lastChange), d.span(time.Second, 5*time.Second)/time.Duration(s.Nodes)
		for i := range s.Nodes {
			s.Faults = append(s.Faults, Fault{Kind: Restart, Nodes: []int{i + 1}, From: (from + time.Duration(i)*gap).Round(time.Millisecond)})
		}
	}
}

func (s *customerScenario) someNodes(count int) (nodes []int) {
	for _, i := range s.dice.Perm(s.Nodes)[:count] {
		nodes = append(nodes, i+1)
	}
	return nodes
}

// calmInstant draws a time after another at which the first node can be asked for a change.
// It returns zero if it finds none.
func (s *customerScenario) calmInstant(after time.Duration) time.Duration {
	for tries := 0; tries < 100 && after+2*time.Second < s.lastChange; tries++ {
		at := s.dice.span(after+time.Second, s.lastChange)
		near := func(f Fault) bool {
			if f.Kind == Restart {
				return f.affects(1) && (at-f.From).Abs() < time.Second
			}
			return at > f.From-spreadTime && at < f.To+recoveryTime
		}
		if !slices.ContainsFunc(s.Faults, near) {
			return at
		}
	}
	return 0
}

func (s *customerScenario) newCustomer(h habit) *customer {
	c := &customer{key: strconv.Itoa(len(s.customers) + 1), habit: h}
	s.customers = append(s.customers, c)
	return c
}

func (s *customerScenario) addCustomer(h habit) {
	d, c := s.dice, s.newCustomer(h)
	switch c.nodes = s.someNodes(pick(d, 0, 0, 1, 2)); h {
	case modest:
		c.pace, c.poisson, c.peeks, c.cancels = pick(d, 0.1, 0.25, 0.5), d.oneIn(2), d.oneIn(6), d.oneIn(4)
	case punctual:
		c.pace = pick(d, 0.75, 0.9, 1, 1)
	default:
		c.pace, c.poisson = pick[float64](d, 4, 5), d.oneIn(2)
	}
	if d.oneIn(3) || (h == flooding && (s.Traffic.Duration == longRun || d.oneIn(2))) {
		s.drawOverride(c)
	}
	if c.peeks {
		s.peeks = append(s.peeks, s.requestsOf(c)...)
	} else {
		s.Traffic.Requests = append(s.Traffic.Requests, s.requestsOf(c)...)
	}
}

func (s *customerScenario) drawOverride(c *customer) {
	d := s.dice
	set := change{at: s.calmInstant(0), kind: pick(d, override.Plan, override.Plan, override.Limits, override.Limits, override.Block)}
	if set.kind != override.Block {
		set.plan = pick(d, smallPlan, smallPlan, largePlan)
	}
	c.changes = []change{set}
	if at := s.calmInstant(set.at + spreadTime); at > 0 && d.oneIn(3) {
		c.changes = append(c.changes, change{at: at})
	}
}

// requestsOf draws a customer's requests. All but a flood follow their limit as it changes,
// and leave out what an exact limiter would deny: one of half the size, for the modest.
func (s *customerScenario) requestsOf(c *customer) (requests []Request) {
	d, terms, own := s.dice, c.terms(s.reloads, s.Traffic.Duration), exact.NewRule(&s.Rule, exact.Whole())
	if c.habit == modest {
		own = exact.NewRule(&s.Rule, exact.Part(2))
	}
	var use exact.Use
	for at := d.span(0, time.Second); at < s.Traffic.Duration; {
		check := Check{Key: c.key, Cost: 1}
		if c.habit != flooding {
			check.Plan = s.smallestPlan(terms, at-spreadTime-reloadTime, at+slowDownTime)
		}
		if c.habit == flooding || exact.Decide([]exact.Claim{own.Claim(&check, &use)}, s.Start.Add(at).UnixMicro()) {
			requests = append(requests, s.request(c, at, 1))
		}
		gap := float64(time.Second) / (c.pace * perSecond(s.limitsOf(check.Plan)[0]))
		if c.poisson {
			gap *= d.ExpFloat64()
		}
		at += time.Duration(gap).Truncate(time.Microsecond) + time.Microsecond
	}
	return requests
}

// smallestPlan returns the smallest that is in force in any part of a span.
func (s *customerScenario) smallestPlan(terms []term, from, to time.Duration) string {
	smallest := largePlan
	for _, t := range terms {
		if t.from <= to && t.to > from && perSecond(s.limitsOf(t.plan)[0]) < perSecond(s.limitsOf(smallest)[0]) {
			smallest = t.plan
		}
	}
	return smallest
}

func (s *customerScenario) request(c *customer, at time.Duration, cost int64) Request {
	r := Request{At: at, Key: c.key, Cost: cost, Node: 1 + s.dice.IntN(s.Nodes)}
	if len(c.nodes) > 0 {
		r.Node = pick(s.dice, c.nodes...)
	}
	return r
}

// addPrepaid adds a customer who is reset on the first node, and at once spends there again.
// What it began before may end after: it may cancel, and a node whose answers are late may
// give up on a request and undo its charge.
func (s *customerScenario) addPrepaid() {
	const ms, cost = time.Millisecond, prepaidQuota / 10
	d, c := s.dice, s.newCustomer(prepaid)
	s.resetAt, c.cancels = s.calmInstant(3*time.Second), d.oneIn(2)
	send := func(at time.Duration, node int, cost int64) {
		r := s.request(c, at, cost)
		r.Node = cmp.Or(node, r.Node)
		s.Traffic.Requests = append(s.Traffic.Requests, r)
	}
	for range 4 {
		send(s.resetAt-d.span(2*time.Second, 3*time.Second), 0, cost)
	}
	if s.MoreRules[0].Mode == policy.Bounded && s.Nodes <= largestMesh && d.oneIn(3) {
		s.Faults = append(s.Faults, Fault{Kind: RedisSlow, Nodes: []int{s.Nodes}, Latency: 300 * ms, From: s.resetAt - 210*ms, To: s.resetAt + 500*ms})
		send(s.resetAt-200*ms, s.Nodes, 6*cost)
	}
	for i := range 8 {
		send(s.resetAt+20*ms+time.Duration(10*i)*ms, 1, cost)
		send(s.resetAt+6*time.Second+time.Duration(500*i)*ms, 0, cost)
	}
}

// fillTables leaves each node room for a few times the customers, and adds keys that are seen once.
func (s *customerScenario) fillTables() {
	const passersBy = 3000
	s.MaxKeys = 64
	for i := range passersBy {
		s.Traffic.Requests = append(s.Traffic.Requests, Request{At: s.dice.span(0, s.Traffic.Duration-time.Second), Key: fmt.Sprint("passer-by ", i), Cost: 1})
	}
}

func (s *customerScenario) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%d nodes, %d shards, gossip %t, sync %v, round trip %v, drift %d ppm, wall clocks ±%v, max keys %d\n",
		s.Nodes, s.Shards, !s.NoGossip, s.SyncInterval, s.RTT, s.drift, s.skew.Duration(), s.MaxKeys)
	fmt.Fprintf(&text, "limits %s, %s, tolerance %v, small plan %s, large plan %s\n", describeLimits(s.Rule.Limits), s.Rule.Mode,
		*s.Rule.Tolerance, describeLimits(s.limitsOf(smallPlan)[:1]), describeLimits(s.limitsOf(largePlan)[:1]))
	fmt.Fprintf(&text, "ban after %d denials, charge always %t, queue for %v; a %s prepaid quota is reset at %v\n",
		s.Rule.Ban.After.Count, s.Rule.Charge == policy.ChargeAlways, s.Rule.Queue.Wait, s.MoreRules[0].Mode, s.resetAt)
	for _, r := range s.reloads {
		fmt.Fprintf(&text, "the %s plan becomes the rule's own limits from %v\n", r.plan, r.at)
	}
	fmt.Fprintf(&text, "faults %v", s.Faults)
	return text.String()
}
