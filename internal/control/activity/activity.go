// Package activity remembers, in bounded memory, what the busiest keys of a rule have
// done lately on one node.
//
// It counts every decision up to 2,048 a second, and a random part of those beyond,
// each weighed for the ones left out. Decisions over the limit have their own 2,048, and
// their keys have a table of their own, so a few denials are not lost among much traffic.
// A key's counts start when it enters a table, so they may be low.
package activity

import (
	"hash/maphash"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/override"
)

const (
	// Minutes is how many whole minutes count as recent, beside the current one.
	Minutes = 5
	// After each samplesPerStep in a second, a quarter as many decisions are sampled.
	samplesPerStep = 2048
	sets, ways     = 128, 8
	minute         = 60 * allocation.Second
	// maxCost keeps sums of the largest costs from overflowing.
	maxCost = 1 << 61
)

// Counts are decisions about one key.
type Counts struct {
	Allowed int64 `json:"allowed"`
	Denied  int64 `json:"denied"`
	// Guessed are those of Denied that a node decided without any ledger.
	Guessed int64 `json:"guessed,omitempty"`
	// Shadowed were over the limit, and let through by shadow or degrade.
	Shadowed int64 `json:"shadowed"`
	// Used is the cost of those that went ahead, as it was estimated when they did.
	Used int64 `json:"used"`
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Allowed, c.Denied, c.Shadowed = c.Allowed+other.Allowed, c.Denied+other.Denied, c.Shadowed+other.Shadowed
	c.Guessed, c.Used = c.Guessed+other.Guessed, min(c.Used+other.Used, maxCost)
}

// A Decision is what a Recorder needs to know of one.
type Decision struct {
	Key     string
	Cost    int64
	Limiter *engine.Limiter
	Allowed bool
	Guess   bool
	// Unusual is true unless the request was admitted within its limit.
	Unusual bool
}

// A Recorder is one rule's activity. It is safe for concurrent use.
type Recorder struct {
	usual, unusual sampler

	mu      sync.Mutex // guards the rest, and the samplers but for their masks
	seed    maphash.Seed
	last    *engine.Limiter
	varies  bool
	quiet   table // keys with only usual decisions
	limited table // the others
}

// NewRecorder returns an empty recorder.
func NewRecorder() *Recorder { return &Recorder{seed: maphash.MakeSeed()} }

// A sampler lets through the decisions whose hashed number has none of its mask's bits.
type sampler struct {
	mask atomic.Uint64
	_    [56]byte // every decision reads mask, so what changes often is on another cache line

	taken   int
	since   allocation.Micros
	restart *time.Timer
}

// Wants reports whether to Record a decision. n is its number among those of its kind.
func (r *Recorder) Wants(unusual bool, n uint64) bool {
	return n*0x9e3779b97f4a7c15&r.sampler(unusual).mask.Load() == 0
}

func (r *Recorder) sampler(unusual bool) *sampler {
	if unusual {
		return &r.unusual
	}
	return &r.usual
}

// take counts a sample, and returns how many decisions it stands for.
func (s *sampler) take(now allocation.Micros) int64 {
	mask := s.mask.Load()
	if now-s.since >= allocation.Second {
		s.taken, s.since = 0, now
	}
	if s.taken++; s.taken == samplesPerStep {
		s.taken = 0
		s.mask.Store(mask>>2 | 3<<62)
		// A timer, since the next sample may be long in coming once a flood has ended.
		if s.restart == nil {
			s.restart = time.AfterFunc(time.Second, func() { s.mask.Store(0) })
		} else if mask == 0 {
			s.restart.Reset(time.Second)
		}
	}
	return 1 << bits.OnesCount64(mask)
}

// Record counts a decision that Wants chose. It allocates only while the tables fill.
func (r *Recorder) Record(d Decision, now allocation.Micros) {
	hash := maphash.String(r.seed, d.Key) | 1
	r.mu.Lock()
	defer r.mu.Unlock()
	weight := r.sampler(d.Unusual).take(now)
	var counts Counts
	switch {
	case !d.Allowed && d.Guess:
		counts.Denied, counts.Guessed = weight, weight
	case !d.Allowed:
		counts.Denied = weight
	case d.Unusual:
		counts.Shadowed = weight
	default:
		counts.Allowed = weight
	}
	if d.Allowed {
		counts.Used = min(max(d.Cost, 0), maxCost/weight) * weight
	}
	s := r.slotFor(hash, &d, now)
	s.advance(now)
	s.minutes[s.minute%len(s.minutes)].Add(counts)
	s.total.Add(counts)
	s.weight, s.limiter, s.at = s.weight+float64(weight), d.Limiter, now
	if !d.Allowed {
		s.deniedAt = now
	}
	if r.last != d.Limiter {
		choice := d.Limiter.Choice()
		r.varies, r.last = r.varies || choice.Limits != nil || r.last != nil && r.last.Choice().Plan != choice.Plan, d.Limiter
	}
}

func (r *Recorder) slotFor(hash uint64, d *Decision, now allocation.Micros) *slot {
	if s := r.limited.find(hash); s != nil {
		return s
	}
	s := r.quiet.find(hash)
	switch {
	case !d.Unusual && s != nil:
		return s
	case !d.Unusual:
		return r.quiet.vacate(hash, now).claim(hash, d.Key)
	case s == nil:
		return r.limited.vacate(hash, now).claim(hash, d.Key)
	}
	s.advance(now)
	moved := r.limited.vacate(hash, now)
	*moved, *s = *s, slot{key: moved.key[:0], weight: moved.weight}
	moved.weight, s.weight = moved.weight+s.weight, 0
	return moved
}

// Varies reports whether the rule's requests have come under more than one choice of limits.
func (r *Recorder) Varies() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.varies
}

// A Key is what a Recorder remembers of one.
type Key struct {
	ID override.ID
	// Text is the key, cut to override.MaxKeyLength.
	Text string
	// Total counts since the key entered the tables.
	Recent, Total Counts
	// Limiter is that of its last request, which came At. DeniedAt means nothing without a denial.
	Limiter      *engine.Limiter
	At, DeniedAt allocation.Micros
}

// Keys returns all the keys that the recorder remembers, in no order.
func (r *Recorder) Keys(now allocation.Micros) (keys []Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, t := range []*table{&r.quiet, &r.limited} {
		for s := range t.all {
			key := Key{ID: s.id, Text: string(s.key), Total: s.total, Limiter: s.limiter, At: s.at, DeniedAt: s.deniedAt}
			s.advance(now)
			for _, counts := range s.minutes {
				key.Recent.Add(counts)
			}
			keys = append(keys, key)
		}
	}
	return keys
}
