// Package override has the overrides and bans that are set at run time: an [Entry] is
// one as the ledger stores it, and a [Set] finds the one for a request's key. It knows
// keys only by their IDs, as Redis does. A search takes no lock, and neither a search
// nor a change takes longer as the entries grow in number.
package override

import (
	"hash/maphash"
	"net/netip"
)

// maxBanChain bounds the bans that share a chain. Fingerprints are no secret, so
// clients could otherwise choose keys that make a search slow.
const maxBanChain = 32

// A Target is what an entry applies to: the key of an ID or, if valid, a Network.
type Target struct {
	ID      ID
	Network netip.Prefix
	// Ban keeps the entry apart from the key's override, and ranks it last.
	Ban bool
}

// A Set holds one rule's entries. Find is safe for concurrent use. Changes to bans
// must be made one at a time, and so must changes to overrides.
type Set[V any] struct {
	keys, bans table[V]
	networks   networks[V]
	seed       maphash.Seed
}

// NewSet returns an empty set.
func NewSet[V any]() *Set[V] { return &Set[V]{seed: maphash.MakeSeed()} }

// Put adds or replaces an entry.
func (s *Set[V]) Put(t Target, value V) {
	switch n := t.ID.name(); {
	case t.Network.IsValid():
		s.networks.put(t.Network, value)
	case !t.Ban:
		s.keys.put(n, value)
	case s.bans.chainLength(n.fingerprint) < maxBanChain || s.bans.get(n) != nil:
		s.bans.put(n, value)
	}
}

// Remove deletes an entry, if it is there.
func (s *Set[V]) Remove(t Target) {
	switch {
	case t.Network.IsValid():
		s.networks.remove(t.Network)
	case t.Ban:
		s.bans.remove(t.ID.name())
	default:
		s.keys.remove(t.ID.name())
	}
}

func (id ID) name() name { return name{bytes: id, fingerprint: id.fingerprint()} }

// Find returns the key's own override, or else that of the longest network around it,
// or else its ban, or nil. The flags say whether to look at networks and at bans.
func (s *Set[V]) Find(key string, inNetworks, inBans bool) *V {
	if c := s.keys.chains.Load(); c != nil {
		fp := fingerprint(key)
		if chain := c.candidates(fp); chain != nil {
			if v := s.match(chain, key, fp); v != nil {
				return v
			}
		}
	}
	if inNetworks && s.networks.chains.Load() != nil {
		if v := s.networks.find(key); v != nil {
			return v
		}
	}
	if c := s.bans.chains.Load(); c != nil && inBans {
		fp := fingerprint(key)
		return s.match(c.candidates(fp), key, fp)
	}
	return nil
}

// match finds a key in a chain. Only an entry's first request pays for SHA-256. Later
// ones are known by a 64-bit hash whose seed no client can learn.
func (s *Set[V]) match(chain *entry[V], key string, fp uint32) *V {
	for e := chain; e != nil; e = e.next.Load() {
		if e.fingerprint != fp {
			continue
		}
		private, confirmed := maphash.String(s.seed, key)|1, e.confirmed.Load()
		if confirmed == private {
			return &e.value
		}
		if confirmed == 0 && e.bytes == NewID(key) {
			e.confirmed.Store(private)
			return &e.value
		}
	}
	return nil
}
