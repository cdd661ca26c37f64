package node_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func randomLimit(random *rand.Rand, algorithm policy.Algorithm, per time.Duration) policy.Limit {
	l := policy.Limit{Rate: policy.Rate{Count: pick[int64](random, 3, 10, 70, 500), Per: per}, Algorithm: algorithm}
	if algorithm == policy.TokenBucket && random.IntN(2) == 0 {
		l.Burst = pick[int64](random, 3, 40, 900)
	}
	return l
}

// A client sends bursts and pauses, at rates on both sides of a limit's.
type client struct {
	random *rand.Rand
	gap    time.Duration
	heavy  bool
}

func (c *client) next(l policy.Limit) (cost int64) {
	if c.random.IntN(40) == 0 {
		c.gap = time.Duration(float64(l.Rate.Per) / float64(l.Rate.Count) * pick(c.random, 0, 0.1, 0.5, 2, 20))
		c.heavy = c.random.IntN(4) == 0
	}
	time.Sleep(time.Duration(c.random.ExpFloat64() * float64(c.gap)).Round(time.Millisecond))
	if c.heavy {
		return 1 + c.random.Int64N(3)
	}
	return 1
}

func loneRule(t *testing.T, tolerance policy.Tolerance, limits ...policy.Limit) *node.Rule {
	t.Helper()
	p := &policy.Policy{Rules: []policy.Rule{{Name: "r", Limits: limits, Tolerance: &tolerance}}}
	return ruleOf(t, start(t, node.Config{Policy: p}), "r")
}

func TestRetryAfterIsHonest(t *testing.T) {
	for seed := range uint64(40) {
		virtual(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			limits := []policy.Limit{randomLimit(random, pick(random, algorithms()...), time.Second)}
			if random.IntN(2) == 0 {
				limits = append(limits, randomLimit(random, pick(random, algorithms()[:4]...), 10*time.Second))
			}
			r, c, denials := loneRule(t, pick[policy.Tolerance](random, 0, 0.05), limits...), client{random: random}, 0
			for i := 0; i < 1500 || denials == 0; i++ {
				cost := c.next(limits[0])
				d := r.AllowN(t.Context(), "k", cost)
				if d.Allowed || random.IntN(3) > 0 {
					continue
				}
				denials++
				time.Sleep(d.RetryAfter)
				if again := r.AllowN(t.Context(), "k", cost); !again.Allowed {
					t.Fatalf("%v, request %d of cost %d: told to wait %v, and then %v", limits, i, cost, d.RetryAfter, again.RetryAfter)
				}
			}
		})
	}
}

// A tally is the plainest count of what one limit has left.
type tally struct {
	policy.Limit
	level  int64 // of a bucket, in 1/Per of a token
	last   time.Time
	window time.Time
	used   int64
}

func (m *tally) spend(cost int64) (left int64) {
	now, per := time.Now(), m.Rate.Per
	if m.Algorithm == policy.FixedWindow {
		if window := now.Truncate(per); !window.Equal(m.window) {
			m.window, m.used = window, 0
		}
		m.used += cost
		return m.Rate.Count - m.used
	}
	full := max(m.Burst, 0) * int64(per)
	if m.Burst == 0 {
		full = m.Rate.Count * int64(per)
	}
	if m.level += int64(min(now.Sub(m.last), 1000*per)) * m.Rate.Count; m.level > full {
		m.level = full
	}
	m.level, m.last = m.level-cost*int64(per), now
	return m.level / int64(per)
}

func TestRemainingIsExactForALoneClient(t *testing.T) {
	for seed := range uint64(40) {
		virtual(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			model := tally{Limit: randomLimit(random, pick(random, policy.TokenBucket, policy.FixedWindow), pick(random, time.Second, time.Minute))}
			tolerance := pick[policy.Tolerance](random, 0, 0.05)
			r, c := loneRule(t, tolerance, model.Limit), client{random: random}
			for i := range 1500 {
				cost := c.next(model.Limit)
				if d := r.AllowN(t.Context(), "k", cost); d.Allowed {
					if want := model.spend(cost); d.Remaining != want {
						t.Fatalf("%+v at tolerance %v, request %d: %d remaining, want %d", model.Limit, tolerance, i, d.Remaining, want)
					}
				}
			}
		})
	}
}
