package sim

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// Bounds on Traffic.
const (
	maxLoad   = 1e9
	maxKeys   = 10_000_000
	maxZipf   = 10
	maxTokens = 1 << 62 // offered in one run
)

// Each use of a seed has a stream of its own, so that a change to the fleet or
// to the faults leaves the traffic as it was.
const (
	arrivalStream = iota + 1
	routeStream
	worldStream
	chaosStream
	varietyStream
	variantStream
	customerStream
)

func newRand(seed, stream uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, stream)) }

// Traffic is what the fleet is offered: Poisson arrivals at Load, or else the
// given Requests or Recording.
type Traffic struct {
	// Load is in requests a second, for the whole fleet.
	Load float64
	// Duration is how long the load lasts. With Requests it is optional, and
	// only lengthens the run.
	Duration time.Duration
	// Keys is how many keys share the load, named "1", "2" and so on. Zero means 1.
	Keys int
	// Zipf is the exponent of their popularity. Zero makes them equal.
	Zipf float64
	// Cost is the tokens of each request of the load. Zero means 1.
	Cost int64
	// Costs, if set, replaces Cost.
	Costs Mix[int64]
	// Lasts gives each request of the load its Duration.
	Lasts Mix[time.Duration]
	// Shape varies the load over time, and makes Load its peak.
	Shape Shape
	// Teams, if set, replace Load, Keys and Zipf.
	Teams []Team

	// Requests must be in order of time.
	Requests []Request
	// Recording stands in for Requests that are too many to hold in that form.
	Recording Recording

	// Skew is the part of the requests that goes to one node, at first node 1.
	// The rest go to the others. Zero spreads them all at random.
	Skew float64
	// Move is how often the next node becomes that one. Zero means never.
	Move time.Duration
	// Sticky is how many nodes each key reaches, as behind a balancer that hashes
	// the key. Zero means all of them. It excludes Skew.
	Sticky int
}

// A Recording is a list of requests in order of time. Several runs may read it at once.
type Recording interface {
	Len() int
	Request(i int) Request
}

// A Request is one arrival.
type Request struct {
	At   time.Duration // since the start of the load
	Key  string
	Cost int64 // zero is free
	// Node is where it arrives. Zero leaves that to Traffic.Skew and Sticky.
	// Requests for a node that is down or paused go to the others in turn.
	Node int
	// Duration is how long the request stays in flight once it is admitted.
	Duration time.Duration
}

func (t *Traffic) complete(nodes int) error {
	err := cmp.Or(
		within("skew", t.Skew, 0, 1),
		within("move", t.Move, 0, maxDuration),
		within("duration", t.Duration, 0, maxDuration),
		within("number of nodes for each key", t.Sticky, 0, maxNodes),
	)
	switch {
	case err != nil:
		return err
	case t.Sticky > 0 && t.Skew > 0:
		return errors.New("traffic is both sticky and skewed: want one of them")
	case !t.isRecorded():
		return cmp.Or(t.completeTeams(nodes), t.completeLoad())
	case t.Recording != nil && len(t.Requests) > 0:
		return errors.New("traffic has both a recording and requests: want one of them")
	case t.Load != 0 || t.Shape != (Shape{}) || len(t.Costs)+len(t.Lasts)+len(t.Teams) > 0:
		return errors.New("traffic has both a load and requests: want one of them")
	default:
		return t.completeRequests(nodes)
	}
}

func (t *Traffic) isRecorded() bool { return len(t.Requests) > 0 || t.Recording != nil }

func (t *Traffic) recorded(yield func(Request) bool) {
	if t.Recording == nil {
		slices.Values(t.Requests)(yield)
		return
	}
	for i := range t.Recording.Len() {
		if !yield(t.Recording.Request(i)) {
			return
		}
	}
}

func (t *Traffic) completeLoad() error {
	t.Keys, t.Cost = cmp.Or(t.Keys, 1), cmp.Or(t.Cost, 1)
	if !(t.Load > 0 && t.Load <= maxLoad) {
		return fmt.Errorf("load is %v: want more than 0 and at most %.0f requests a second", t.Load, maxLoad)
	}
	maxCost := int64(maxTokens / (t.Load*t.Duration.Seconds() + 100))
	return cmp.Or(
		within("duration", t.Duration, time.Microsecond, maxDuration),
		within("number of keys", t.Keys, 1, maxKeys),
		within("Zipf exponent", t.Zipf, 0, maxZipf),
		within("cost", t.Cost, 1, maxCost),
		t.Costs.check("cost", maxCost),
		t.Lasts.check("request's duration", maxDuration),
		t.Shape.check(),
	)
}

func (t *Traffic) completeRequests(nodes int) error {
	var last time.Duration
	number, room := 0, int64(maxTokens)
	for r := range t.recorded {
		number++
		err := cmp.Or(
			within("time", r.At, last, maxDuration), within("cost", r.Cost, 0, room),
			within("node", r.Node, 0, nodes), within("duration", r.Duration, 0, maxDuration),
		)
		if err != nil {
			return fmt.Errorf("request %d: %w", number, err)
		}
		last, room = r.At, room-r.Cost
	}
	t.Duration = max(t.Duration, last+time.Microsecond)
	return nil
}

// Arrivals returns the requests that Run plays for a Config, in order of time,
// each with its Node.
func Arrivals(config Config) (iter.Seq[Request], error) {
	config, err := config.complete()
	if err != nil {
		return nil, err
	}
	return config.arrivals, nil
}

func (c *Config) arrivals(yield func(Request) bool) {
	t, nodes, random := &c.Traffic, c.fleetSize(), newRand(c.Seed, routeStream)
	source := t.recorded
	if !t.isRecorded() {
		source = t.poisson(c.Seed)
	}
	for r := range source {
		switch {
		case r.Node != 0:
		case t.Sticky > 0 && t.Sticky < nodes:
			r.Node = 1 + (homeOf(r.Key, c.Seed, nodes)+random.IntN(t.Sticky))%nodes
		default:
			r.Node = 1 + t.route(r.At, nodes, random)
		}
		if !yield(r) {
			return
		}
	}
}

// homeOf returns the index of the first of a sticky key's nodes, which are neighbours.
func homeOf(key string, seed uint64, nodes int) int {
	hash := fnv.New64a()
	hash.Write([]byte(key))
	return int(rand.NewPCG(seed, hash.Sum64()).Uint64() % uint64(nodes))
}

// route returns the index of a request's node.
func (t *Traffic) route(at time.Duration, nodes int, random *rand.Rand) int {
	if t.Skew == 0 || nodes == 1 {
		return random.IntN(nodes)
	}
	hot := 0
	if t.Move > 0 {
		hot = int(at / t.Move % time.Duration(nodes))
	}
	if random.Float64() < t.Skew {
		return hot
	}
	return (hot + 1 + random.IntN(nodes-1)) % nodes
}

func (t *Traffic) poisson(seed uint64) iter.Seq[Request] {
	return func(yield func(Request) bool) {
		random, keys := newRand(seed, arrivalStream), newKeyspace(t.Keys, t.Zipf)
		variety, gap := newRand(seed, varietyStream), float64(time.Second)/t.Load
		for at := 0.0; ; {
			at += float64(gap * random.ExpFloat64())
			if at >= float64(t.Duration) {
				return
			}
			r := Request{At: time.Duration(at), Key: keys.draw(random)}
			if len(t.Teams) > 0 && !t.assign(&r, variety) {
				continue
			}
			// To drop arrivals at random leaves a Poisson process with a lower rate.
			if t.Shape.Kind != Steady && variety.Float64() >= t.Shape.level(r.At, t.Duration) {
				continue
			}
			r.Cost, r.Duration = t.Costs.draw(variety, t.Cost), t.Lasts.draw(variety, 0)
			if !yield(r) {
				return
			}
		}
	}
}

// A keyspace draws keys by popularity. Unlike rand.Zipf, it takes exponents of
// 1 and below, which real traffic often has.
type keyspace struct {
	cumulative []float64
	names      []string // made on first use
}

func newKeyspace(keys int, exponent float64) keyspace {
	k := keyspace{cumulative: make([]float64, keys), names: make([]string, keys)}
	total := 0.0
	for i := range keys {
		total += math.Pow(float64(i+1), -exponent)
		k.cumulative[i] = total
	}
	return k
}

func (k keyspace) draw(random *rand.Rand) string {
	i := 0
	if last := len(k.names) - 1; last > 0 {
		i, _ = slices.BinarySearch(k.cumulative, random.Float64()*k.cumulative[last])
	}
	if k.names[i] == "" {
		k.names[i] = strconv.Itoa(i + 1)
	}
	return k.names[i]
}
