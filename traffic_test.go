package weir_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/node"
)

// A request makes the i-th request of a series.
type request func(i int) node.Decision

// inTurn sends requests for a key to each node in turn.
func (f *fleet) inTurn(rule, key string) request {
	rules := f.rules(rule)
	return func(i int) node.Decision { return rules[i%len(rules)].Allow(f.t.Context(), key) }
}

// A tally is what became of some requests, and how long they really took.
type tally struct {
	offered, admitted, fallbacks int
	elapsed                      time.Duration
}

func (c *tally) count(d node.Decision) {
	c.offered++
	if d.Allowed {
		c.admitted++
	}
	if d.Fallback {
		c.fallbacks++
	}
}

func (c *tally) add(other tally) {
	c.offered += other.offered
	c.admitted += other.admitted
	c.fallbacks += other.fallbacks
}

func (c tally) String() string {
	return fmt.Sprintf("%d of %d admitted in %v, with %d fallbacks", c.admitted, c.offered, c.elapsed, c.fallbacks)
}

// refill returns what a rate a second came to while the requests ran.
func (c tally) refill(rate float64) float64 { return rate * c.elapsed.Seconds() }

func (c tally) wantBetween(t *testing.T, least, most float64) {
	t.Helper()
	if admitted := float64(c.admitted); admitted < least || admitted > most {
		t.Errorf("%v; want %.0f to %.0f admitted", c, least, most)
	}
}

// want expects an exact count, all of it within the guarantee.
func (c tally) want(t *testing.T, admitted int) {
	t.Helper()
	if c.admitted != admitted || c.fallbacks > 0 {
		t.Errorf("%v; want %d admitted and no fallback", c, admitted)
	}
}

// send makes n requests, one after another.
func send(n int, next request) (c tally) {
	began := time.Now()
	for i := range n {
		c.count(next(i))
	}
	c.elapsed = time.Since(began)
	return c
}

// together runs n series at once, and adds them up.
func together(n int, series func(i int) tally) (sum tally) {
	began, tallies := time.Now(), make([]tally, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { tallies[i] = series(i) })
	}
	running.Wait()
	for _, c := range tallies {
		sum.add(c)
	}
	sum.elapsed = time.Since(began)
	return sum
}

// pace makes requests at a rate a second, and catches up after any stall.
func pace(length time.Duration, rate int, next request) tally {
	began := time.Now()
	return send(int(length.Seconds()*float64(rate)), func(i int) node.Decision {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(rate))))
		return next(i)
	})
}

// offer gives each node its own rate of the customer's requests to the rule "api".
func (f *fleet) offer(length time.Duration, rates ...int) tally {
	rules := f.rules("api")
	return together(len(rates), func(i int) tally {
		return pace(length, rates[i], func(int) node.Decision { return rules[i].Allow(f.t.Context(), customer) })
	})
}

// flood offers every node the same rate.
func (f *fleet) flood(length time.Duration, rate int) tally {
	return f.offer(length, slices.Repeat([]int{rate}, len(f.nodes))...)
}

// spend makes requests until n are admitted. Some may be denied on the way,
// while the last tokens are leased to other nodes.
func spend(t *testing.T, n int, next request) {
	t.Helper()
	var c tally
	for began := time.Now(); c.admitted < n; {
		d := next(c.offered)
		c.count(d)
		if c.elapsed = time.Since(began); d.Fallback || c.elapsed > patience {
			t.Fatalf("%v; want %d admitted and no fallback", c, n)
		}
		if !d.Allowed {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

// wantLeft expects n more admissions, and then none for longer than a node
// remembers a denial.
func wantLeft(t *testing.T, n int, next request) {
	t.Helper()
	spend(t, n, next)
	pace(1200*time.Millisecond, 50, next).want(t, 0)
}

// forKeys runs a series for each key, many keys at once.
func forKeys(keys []string, series func(key string) tally) tally {
	const workers = 32
	return together(workers, func(worker int) (sum tally) {
		for i := worker; i < len(keys); i += workers {
			sum.add(series(keys[i]))
		}
		return sum
	})
}

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("customer-", i)
	}
	return keys
}
