package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/override"
)

// A habit is how a customer uses its limit.
type habit string

const (
	// A modest customer keeps within half of its rate and half of its burst.
	modest habit = "modest"
	// A punctual one sends evenly, at or near its rate. An exact limiter denies it nothing.
	punctual habit = "punctual"
	// A flooding one sends far more than any of its limits.
	flooding habit = "flooding"
	// A prepaid one spends a small quota under a rule of its own, is reset, and spends it again.
	prepaid habit = "prepaid"
)

// A customer is one key of a customerScenario, and what became of its requests.
type customer struct {
	key   string
	habit habit
	// pace is its rate, as a multiple of its limit; for a flood, of the standard plan's.
	pace    float64
	poisson bool
	nodes   []int // those that it reaches; empty means all
	peeks   bool  // it calls Peek, and then Charge
	cancels bool  // it cancels some admissions, seconds later
	changes []change

	answers []answer
	// served is what its quota should show. doubtful is what may or may not be added to that.
	served, doubtful int64
	// recorded is what its quota does show in the end, if wasRead.
	recorded int64
	wasRead  bool
}

// A change is an override, or with no kind its removal, or a new policy.
type change struct {
	at   time.Duration
	kind override.Kind
	plan string // whose limits it brings
}

// An answer is what a customer was told.
type answer struct {
	at, retryAfter          time.Duration
	cost                    int64
	allowed, queued, banned bool
}

// A term is a stretch of time in which a customer has the same limits.
type term struct {
	from, to time.Duration
	plan     string
	override override.Kind // empty for none
}

// terms returns a customer's, in order, given the changes of policy.
func (c *customer) terms(reloads []change, end time.Duration) (terms []term) {
	starts := []time.Duration{0, end}
	for _, ch := range slices.Concat(c.changes, reloads) {
		starts = append(starts, ch.at)
	}
	slices.Sort(starts)
	for i, from := range starts[:len(starts)-1] {
		t := term{from: from, to: starts[i+1], plan: latest(reloads, from).plan}
		if own := latest(c.changes, from); own.kind != "" {
			t.plan, t.override = own.plan, own.kind
		}
		terms = append(terms, t)
	}
	return terms
}

// latest returns the last of some changes that is made by an instant, or the zero change.
func latest(changes []change, at time.Duration) (last change) {
	for _, ch := range changes {
		if ch.at <= at {
			last = ch
		}
	}
	return last
}

// reaches reports whether a fault affects any of the customer's nodes.
func (c *customer) reaches(f *Fault) bool {
	return len(c.nodes) == 0 || slices.ContainsFunc(c.nodes, f.affects)
}

func (c *customer) String() string {
	traits := []string{string(c.habit)}
	add := func(has bool, format string, values ...any) {
		if has {
			traits = append(traits, fmt.Sprintf(format, values...))
		}
	}
	add(c.pace > 0, "%g times its limit", c.pace)
	add(c.poisson, "at random times")
	add(len(c.nodes) > 0, "on nodes %v", c.nodes)
	add(c.peeks, "peeks")
	add(c.cancels, "cancels")
	for _, ch := range c.changes {
		add(ch.kind == "", "override removed at %v", ch.at)
		add(ch.kind == override.Block, "blocked at %v", ch.at)
		add(ch.plan != "", "%s %s at %v", ch.plan, ch.kind, ch.at)
	}
	return fmt.Sprintf("customer %s (%s)", c.key, strings.Join(traits, ", "))
}
