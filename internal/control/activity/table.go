package activity

import (
	"math"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/override"
)

// A table is a Space-Saving sketch in each of its sets: a new key takes the place of the
// lightest, and its weight, so a key with over an eighth of its set's traffic always stays.
type table [sets]*[ways]slot

type slot struct {
	hash   uint64  // of the key; zero in a free slot
	weight float64 // decisions, halved each minute
	minute int     // the latest in minutes

	id           override.ID
	key          []byte
	limiter      *engine.Limiter
	at, deniedAt allocation.Micros
	minutes      [Minutes + 1]Counts // a ring
	total        Counts
}

func (t *table) find(hash uint64) *slot {
	if set := t[hash>>32%sets]; set != nil {
		for i := range set {
			if set[i].hash == hash {
				return &set[i]
			}
		}
	}
	return nil
}

// vacate returns the slot that a new key should have.
func (t *table) vacate(hash uint64, now allocation.Micros) *slot {
	set := &t[hash>>32%sets]
	if *set == nil {
		*set = new([ways]slot)
	}
	lightest := &(*set)[0]
	for i := range *set {
		s := &(*set)[i]
		if s.advance(now); s.weight < lightest.weight {
			lightest = s
		}
	}
	return lightest
}

func (t *table) all(yield func(*slot) bool) {
	for _, set := range t {
		for i := 0; set != nil && i < ways; i++ {
			if set[i].hash != 0 && !yield(&set[i]) {
				return
			}
		}
	}
}

func (s *slot) claim(hash uint64, key string) *slot {
	s.key = append(s.key[:0], key[:min(len(key), override.MaxKeyLength)]...)
	*s = slot{hash: hash, weight: s.weight, minute: s.minute, id: override.NewID(key), key: s.key}
	return s
}

func (s *slot) advance(now allocation.Micros) {
	passed := int(now/minute) - s.minute
	if passed <= 0 {
		return
	}
	for i := range min(passed, len(s.minutes)) {
		s.minutes[(s.minute+1+i)%len(s.minutes)] = Counts{}
	}
	s.minute, s.weight = s.minute+passed, math.Ldexp(s.weight, -passed)
}
