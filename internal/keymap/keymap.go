// Package keymap finds the value for a rate limit key in a table whose entries name
// single keys or whole IP networks. An entry for the key itself wins, and then the
// longest network that covers it.
package keymap

import (
	"maps"
	"net/netip"
	"slices"
	"sort"
)

// A Map is immutable, and so safe for concurrent use. The nil Map is empty.
type Map[V any] struct {
	exact map[string]V
	// networks is sorted by address and then by length, so each network comes after
	// all those that contain it.
	networks []network[V]
}

type network[V any] struct {
	prefix netip.Prefix
	parent int // the index of the longest network around this one, or -1
	value  V
}

// New returns a map of the entries, or nil if there are none. It keeps entries, which
// must not change afterwards.
//
// With withNetworks, an entry that ParseNetwork reads also covers every key that is an
// address or a network inside it. That is only safe where clients cannot choose their
// keys. Of several spellings of one network, the one that sorts last wins.
func New[V any](entries map[string]V, withNetworks bool) *Map[V] {
	if len(entries) == 0 {
		return nil
	}
	m := &Map[V]{exact: entries}
	if !withNetworks {
		return m
	}
	spellings := map[netip.Prefix]string{}
	for key := range entries {
		if prefix, ok := ParseNetwork(key); ok {
			spellings[prefix] = max(spellings[prefix], key)
		}
	}
	m.networks = make([]network[V], 0, len(spellings))
	for _, prefix := range slices.SortedFunc(maps.Keys(spellings), compare) {
		parent := m.climb(len(m.networks)-1, prefix)
		m.networks = append(m.networks, network[V]{prefix, parent, entries[spellings[prefix]]})
	}
	return m
}

// Get returns the value for a key. It allocates only for a key that looks like an
// address and is malformed.
func (m *Map[V]) Get(key string) (value V, found bool) {
	if m == nil {
		return value, false
	}
	if value, found = m.exact[key]; found || len(m.networks) == 0 {
		return value, found
	}
	if prefix, ok := ParseNetwork(key); ok {
		if i := m.find(prefix); i >= 0 {
			return m.networks[i].value, true
		}
	}
	return value, false
}

// NetworkOf returns the longest of the map's networks that holds an address.
func (m *Map[V]) NetworkOf(addr netip.Addr) (_ netip.Prefix, found bool) {
	if m != nil {
		if i := m.find(netip.PrefixFrom(addr, addr.BitLen())); i >= 0 {
			return m.networks[i].prefix, true
		}
	}
	return netip.Prefix{}, false
}

// find returns the index of the longest network that covers all of p, or -1. Networks
// nest or are disjoint, so it is the last one that does not sort after p, or one around that.
func (m *Map[V]) find(p netip.Prefix) int {
	after := sort.Search(len(m.networks), func(i int) bool { return compare(m.networks[i].prefix, p) > 0 })
	return m.climb(after-1, p)
}

// climb goes outward from networks[i] to the first network that covers all of p.
func (m *Map[V]) climb(i int, p netip.Prefix) int {
	for ; i >= 0; i = m.networks[i].parent {
		if outer := m.networks[i].prefix; outer.Bits() <= p.Bits() && outer.Contains(p.Addr()) {
			break
		}
	}
	return i
}

func compare(a, b netip.Prefix) int {
	if order := a.Addr().Compare(b.Addr()); order != 0 {
		return order
	}
	return a.Bits() - b.Bits()
}
