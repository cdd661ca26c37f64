package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"
)

const (
	maxNameLength = 64
	maxRefillTime = 10 * 12 * Month
	maxMaxWait    = time.Minute
	maxQueueWait  = Day
	maxQueueDepth = 1_000_000
)

var nameSyntax = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// Validate returns the first fault in p, as an [*Error], or nil.
func (p *Policy) Validate() error {
	if p == nil || len(p.Rules) == 0 {
		return faultf("rules", "a policy needs at least one rule")
	}
	seen := make(map[string]int, len(p.Rules))
	for i := range p.Rules {
		r := &p.Rules[i]
		err := r.validate()
		if first, taken := seen[r.Name]; taken {
			err = faultf("name", "%s is already the name of rules[%d]; rename one, or join their limits", quote(r.Name), first)
		}
		if err != nil {
			return within("rules"+indexField(i), err)
		}
		seen[r.Name] = i
	}
	return p.validateEnvoyRules()
}

func (r *Rule) validate() error {
	return cmp.Or(
		within("name", validateName(r.Name)),
		within("limits", validateLimits(r.Limits)),
		r.validatePlans(),
		r.validateMode(),
		r.validateInFlight(),
		within("shared_limit", r.validateSharedLimit()),
		within("overrides", cmp.Or(r.validateNetworks(), r.validateSpellings())),
		within("tolerance", validateTolerance(r.Tolerance)),
		within("max_wait", validateMaxWait(r.MaxWait)),
		within("on_breach", checkChoice(r.OnBreach, "action", breachActions())),
		within("on_outage", checkChoice(r.OnOutage, "action", outageActions())),
		within("queue", r.Queue.validate()),
		within("ban", r.validateBan()),
		within("notify_at", r.validateNotifyAt()),
		r.validateRequestFields(),
		within("charge", r.validateCharge()),
		r.validateEnvoyFields(),
	)
}

func validateName(name string) error {
	if name == "" {
		return errors.New("a name is required")
	}
	if len(name) > maxNameLength || !nameSyntax.MatchString(name) {
		return fmt.Errorf("%s cannot be a name; use up to %d ASCII letters, digits, '.', '_' and '-', starting with a letter or digit",
			quote(name), maxNameLength)
	}
	return nil
}

func (r *Rule) validatePlans() error {
	for _, name := range slices.Sorted(maps.Keys(r.Plans)) {
		if err := validateName(name); err != nil {
			return within("plans", err)
		}
		if err := validateLimits(r.Plans[name]); err != nil {
			return within("plans."+name, err)
		}
	}
	// Keys are often secrets, so a fault names only the plan.
	for _, plan := range slices.Sorted(maps.Values(r.Overrides)) {
		if err := r.checkPlan(plan); err != nil {
			return within("overrides", err)
		}
	}
	if r.Plan != "" {
		return within("plan", r.checkPlan(r.Plan))
	}
	return nil
}

func (r *Rule) checkPlan(name string) error {
	if _, ok := r.Plans[name]; ok {
		return nil
	}
	if near, ok := nearest(name, slices.Sorted(maps.Keys(r.Plans))); ok {
		return fmt.Errorf("unknown plan %s; did you mean %q?", quote(name), near)
	}
	return fmt.Errorf("unknown plan %s; name one that this rule defines under plans", quote(name))
}

func validateTolerance(t *Tolerance) error {
	if t == nil || (*t >= 0 && *t <= 1) {
		return nil
	}
	return fmt.Errorf("%v is out of range; a Tolerance is from 0 to 1, and 0.05 is 5%%", float64(*t))
}

func validateMaxWait(d *time.Duration) error {
	if d != nil && (*d < 0 || *d > maxMaxWait) {
		return fmt.Errorf("%v is out of range; the wait for Redis is from 0 to 1 minute", *d)
	}
	return nil
}

func (q Queue) validate() error {
	if q.Wait < 0 || q.Wait > maxQueueWait {
		return faultf("wait", "%v is out of range; a request can wait up to a day", q.Wait)
	}
	return within("depth", validateDepth(int64(q.Depth)))
}

func validateDepth(depth int64) error {
	if depth < 0 || depth > maxQueueDepth {
		return fmt.Errorf("%d is out of range; a queue holds up to %d requests", depth, maxQueueDepth)
	}
	return nil
}

// ValidateLimits returns the first fault, as an [*Error], in the tiers of one
// rule or plan. Valid limits cost no allocation, unless one names a time zone,
// which is then loaded.
func ValidateLimits(limits []Limit) error {
	return within("limits", validateLimits(limits))
}

func validateLimits(limits []Limit) error {
	if len(limits) == 0 {
		return errors.New("at least one limit is required: a rate such as 100/s, or unlimited, or 0 to block")
	}
	if len(limits) > MaxTiers {
		return fmt.Errorf("%d limits are too many; the most is %d", len(limits), MaxTiers)
	}
	for i, l := range limits {
		if err := cmp.Or(l.validate(), l.validateBeside(limits[:i])); err != nil {
			return within(indexField(i), err)
		}
	}
	return nil
}

func (l Limit) validateBeside(earlier []Limit) error {
	for _, other := range earlier {
		switch {
		case l.Unlimited || other.Unlimited:
			return errors.New("unlimited cannot stand beside other limits; remove it or them")
		case capsInFlight(l) && capsInFlight(other):
			return errors.New("there are two in_flight limits; keep the stricter one")
		case l.sameTier(other):
			return fmt.Errorf("%v and %v have the same algorithm and period; keep the stricter one", other.Rate, l.Rate)
		case l.Algorithm == LeakyBucket && other.Algorithm == LeakyBucket:
			return errors.New("only one leaky-bucket can pace a request; make the slower one a token-bucket")
		}
	}
	return nil
}

func (l Limit) validate() error {
	if capsInFlight(l) {
		return l.validateInFlight()
	}
	if l.Unlimited {
		if l != (Limit{Unlimited: true}) {
			return errors.New("unlimited takes no rate, burst, algorithm, zone or starts_on; remove them")
		}
		return nil
	}
	return cmp.Or(
		within("rate", l.Rate.validate()),
		within("algorithm", checkChoice(l.Algorithm, "algorithm", algorithms())),
		within("burst", l.validateBurst()),
		within("zone", l.validateZone()),
		within("starts_on", l.validateStartsOn()),
	)
}

func (l Limit) validateBurst() error {
	switch {
	case l.Burst == 0:
		return nil
	case l.Burst < 0 || l.Burst > MaxCount:
		return fmt.Errorf("the burst must be from 1 to %d", int64(MaxCount))
	case !l.isBucket():
		return fmt.Errorf("a %s has no burst; remove it, or use a token-bucket", l.Algorithm)
	case l.Rate.Count == 0:
		return errors.New("a rate of 0 blocks everything and takes no burst; remove it")
	case float64(l.Burst)/float64(l.Rate.Count) > float64(maxRefillTime)/float64(l.Rate.Per):
		return fmt.Errorf("at %v a burst of %d takes over 10 years to refill; lower it, or raise the rate", l.Rate, l.Burst)
	}
	return nil
}

func (l Limit) validateZone() error {
	switch {
	case l.Zone == "":
		return nil
	case !l.FollowsCalendar():
		return errors.New("only a fixed-window of one day, week or month has a zone; make it one, or remove the zone")
	case l.Zone == "Local" || l.Zone == "localtime":
		return errors.New("the local zone can differ between nodes; name one, such as Europe/Berlin")
	}
	if _, err := time.LoadLocation(l.Zone); err != nil {
		return fmt.Errorf("unknown time zone %s; write its IANA name with its capitals, such as America/New_York, and check that tzdata is installed",
			quote(l.Zone))
	}
	return nil
}
