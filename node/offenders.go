package node

import (
	"cmp"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
)

// maxOffenders is the size of the sketch. Any key with more than this part of
// all denials is sure to be in it.
const maxOffenders = 256

// An Offender is a key that this node has denied.
type Offender struct {
	Rule string `json:"rule"`
	// Key is safe to show: an address as it is, and anything else, which may be a
	// secret, as its first few characters and a hash.
	Key string `json:"key"`
	// Denied and Allowed count requests since the key entered the sketch.
	Denied  int64 `json:"denied"`
	Allowed int64 `json:"allowed"`
}

// offenders is a Space-Saving sketch: a new key takes the place, and the weight,
// of the lightest.
type offenders struct {
	mu    sync.Mutex
	index map[offenderID]int
	slots []offenderSlot
}

type offenderID struct{ rule, key string }

type offenderSlot struct {
	id                      offenderID
	weight, denied, allowed int64
}

func (o *offenders) add(rule, key string, tally localbucket.Tally) {
	o.mu.Lock()
	defer o.mu.Unlock()
	id := offenderID{rule, key}
	i, found := o.index[id]
	if !found {
		i = o.vacate()
		o.slots[i] = offenderSlot{id: id, weight: o.slots[i].weight}
		o.index[id] = i
	}
	s := &o.slots[i]
	s.weight, s.denied, s.allowed = s.weight+tally.Denied, s.denied+tally.Denied, s.allowed+tally.Allowed
}

func (o *offenders) vacate() int {
	if o.index == nil {
		o.index = make(map[offenderID]int)
	}
	if len(o.slots) < maxOffenders {
		o.slots = append(o.slots, offenderSlot{})
		return len(o.slots) - 1
	}
	lightest := 0
	for i := range o.slots {
		if o.slots[i].weight < o.slots[lightest].weight {
			lightest = i
		}
	}
	delete(o.index, o.slots[lightest].id)
	return lightest
}

// Top returns up to limit of the keys that this node has denied most since it
// started, worst first. The counts lag by up to a second.
func (n *Node) Top(limit int) []Offender {
	n.offenders.mu.Lock()
	slots := slices.Clone(n.offenders.slots)
	n.offenders.mu.Unlock()
	slices.SortStableFunc(slots, func(a, b offenderSlot) int { return cmp.Compare(b.denied, a.denied) })
	top := make([]Offender, min(max(limit, 0), len(slots)))
	for i := range top {
		s := &slots[i]
		top[i] = Offender{Rule: s.id.rule, Key: mask(s.id.rule, s.id.key), Denied: s.denied, Allowed: s.allowed}
	}
	return top
}

// mask returns printable text that tells keys apart, and gives none away.
func mask(rule, key string) string {
	if addr, err := netip.ParseAddr(key); err == nil && addr.Zone() == "" {
		return key
	}
	if _, err := netip.ParsePrefix(key); err == nil {
		return key
	}
	start := strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '?'
		}
		return r
	}, key[:min(len(key)/3, 8)])
	id := allocation.NewKeyID(rule, key)
	return start + "…" + hex.EncodeToString(id[:3])
}
