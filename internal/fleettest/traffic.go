package fleettest

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/node"
)

// A Request makes the i-th request of a series.
type Request func(i int) node.Decision

// InTurn sends requests for a key to each node in turn.
func (f *Fleet) InTurn(rule, key string) Request {
	rules := f.Rules(rule)
	return func(i int) node.Decision { return rules[i%len(rules)].Allow(f.t.Context(), key) }
}

// A Tally is what became of some requests, and how long they really took.
type Tally struct {
	Offered, Admitted, Fallbacks int
	Elapsed                      time.Duration
}

// Count adds one decision.
func (c *Tally) Count(d node.Decision) {
	c.Offered++
	if d.Allowed {
		c.Admitted++
	}
	if d.Fallback {
		c.Fallbacks++
	}
}

// Add adds another tally's decisions, but not its time.
func (c *Tally) Add(other Tally) {
	c.Offered += other.Offered
	c.Admitted += other.Admitted
	c.Fallbacks += other.Fallbacks
}

func (c Tally) String() string {
	return fmt.Sprintf("%d of %d admitted in %v, with %d fallbacks", c.Admitted, c.Offered, c.Elapsed, c.Fallbacks)
}

// Refill returns what a rate a second came to while the requests ran.
func (c Tally) Refill(rate float64) float64 { return rate * c.Elapsed.Seconds() }

// WantBetween expects the number admitted to be in a range.
func (c Tally) WantBetween(t *testing.T, least, most float64) {
	t.Helper()
	if admitted := float64(c.Admitted); admitted < least || admitted > most {
		t.Errorf("%v; want %.0f to %.0f admitted", c, least, most)
	}
}

// Want expects an exact count, all of it within the guarantee.
func (c Tally) Want(t *testing.T, admitted int) {
	t.Helper()
	if c.Admitted != admitted || c.Fallbacks > 0 {
		t.Errorf("%v; want %d admitted and no fallback", c, admitted)
	}
}

// Send makes n requests, one after another.
func Send(n int, next Request) (c Tally) {
	began := time.Now()
	for i := range n {
		c.Count(next(i))
	}
	c.Elapsed = time.Since(began)
	return c
}

// Together runs n series at once, and adds them up.
func Together(n int, series func(i int) Tally) (sum Tally) {
	began, tallies := time.Now(), make([]Tally, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { tallies[i] = series(i) })
	}
	running.Wait()
	for _, c := range tallies {
		sum.Add(c)
	}
	sum.Elapsed = time.Since(began)
	return sum
}

// Pace makes requests at a rate a second, and catches up after any stall.
func Pace(length time.Duration, rate int, next Request) Tally {
	began := time.Now()
	return Send(int(length.Seconds()*float64(rate)), func(i int) node.Decision {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(rate))))
		return next(i)
	})
}

// Offer gives each node its own rate of the customer's requests to the rule "api".
func (f *Fleet) Offer(length time.Duration, rates ...int) Tally {
	rules := f.Rules("api")
	return Together(len(rates), func(i int) Tally {
		return Pace(length, rates[i], func(int) node.Decision { return rules[i].Allow(f.t.Context(), Customer) })
	})
}

// Flood offers every node the same rate.
func (f *Fleet) Flood(length time.Duration, rate int) Tally {
	return f.Offer(length, slices.Repeat([]int{rate}, len(f.Nodes))...)
}

// Spend makes requests until n are admitted. Some may be denied on the way,
// while the last tokens are leased to other nodes.
func Spend(t *testing.T, n int, next Request) {
	t.Helper()
	var c Tally
	for began := time.Now(); c.Admitted < n; {
		d := next(c.Offered)
		c.Count(d)
		if c.Elapsed = time.Since(began); d.Fallback || c.Elapsed > Patience {
			t.Fatalf("%v; want %d admitted and no fallback", c, n)
		}
		if !d.Allowed {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// WantLeft expects n more admissions, and then none for longer than a node
// remembers a denial.
func WantLeft(t *testing.T, n int, next Request) {
	t.Helper()
	Spend(t, n, next)
	Pace(1200*time.Millisecond, 50, next).Want(t, 0)
}

// ForKeys runs a series for each key, many keys at once.
func ForKeys(keys []string, series func(key string) Tally) Tally {
	const workers = 32
	return Together(workers, func(worker int) (sum Tally) {
		for i := worker; i < len(keys); i += workers {
			sum.Add(series(keys[i]))
		}
		return sum
	})
}

// NumberedKeys returns n different keys.
func NumberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("customer-", i)
	}
	return keys
}
