package override

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/weir/weir/internal/keymap"
)

// networks finds the longest network around an address, by trying each length in use.
type networks[V any] struct {
	table[V]
	v4, v6 lengths
}

// lengths are the prefix lengths in use in one address family.
type lengths struct {
	longestFirst atomic.Pointer[[]uint8]
	entries      [129]int // by length
}

// An address is IPv6, or IPv4 in its mapped form. Lengths count from its first bit.
type address struct{ high, low uint64 }

const mappedPrefix = 0xffff << 32

func addressOf(p netip.Prefix) (a address, length uint8) {
	bytes := p.Addr().As16()
	a = address{binary.BigEndian.Uint64(bytes[:8]), binary.BigEndian.Uint64(bytes[8:])}
	return a, uint8(128 - p.Addr().BitLen() + p.Bits())
}

func (a address) masked(length uint8) address {
	const ones = ^uint64(0)
	return address{a.high &^ (ones >> length), a.low & (ones << (128 - length))}
}

func (a address) fingerprint(length uint8) uint32 {
	high, low := bits.Mul64(a.high^0x9e3779b97f4a7c15, a.low^0xd1b54a32d192ed03+uint64(length))
	return uint32((high ^ low) * 0x9e3779b97f4a7c15 >> 32)
}

func (a address) name(length uint8) name {
	n := name{fingerprint: a.fingerprint(length), length: length}
	binary.BigEndian.PutUint64(n.bytes[:8], a.high)
	binary.BigEndian.PutUint64(n.bytes[8:], a.low)
	return n
}

func (n *networks[V]) family(p netip.Prefix) *lengths {
	if p.Addr().Is4() {
		return &n.v4
	}
	return &n.v6
}

func (n *networks[V]) put(p netip.Prefix, value V) {
	if a, length := addressOf(p); n.table.put(a.masked(length).name(length), value) {
		n.family(p).count(length, 1)
	}
}

func (n *networks[V]) remove(p netip.Prefix) {
	if a, length := addressOf(p); n.table.remove(a.masked(length).name(length)) {
		n.family(p).count(length, -1)
	}
}

func (l *lengths) count(length uint8, change int) {
	l.entries[length] += change
	var inUse []uint8
	for length, n := range slices.Backward(l.entries[:]) {
		if n > 0 {
			inUse = append(inUse, uint8(length))
		}
	}
	l.longestFirst.Store(&inUse)
}

// find takes a key that is an address or a network, and returns nil for any other.
func (n *networks[V]) find(key string) *V {
	a, ok := parseIPv4(key)
	own, family := uint8(128), &n.v4
	if !ok {
		p, ok := keymap.ParseNetwork(key)
		if !ok {
			return nil
		}
		a, own = addressOf(p)
		family = n.family(p)
	}
	c, inUse := n.chains.Load(), family.longestFirst.Load()
	if c == nil || inUse == nil {
		return nil
	}
	for _, length := range *inUse {
		if network := a.masked(length); length <= own && c.candidates(network.fingerprint(length)) != nil {
			if v := n.get(network.name(length)); v != nil {
				return v
			}
		}
	}
	return nil
}

// parseIPv4 reads the usual key in a fraction of the time of keymap.ParseNetwork.
func parseIPv4(s string) (_ address, ok bool) {
	var whole, part, digits, dots uint64
	for _, c := range []byte(s) {
		switch {
		case c-'0' <= 9 && (part > 0 || digits == 0) && digits < 3:
			part, digits = 10*part+uint64(c-'0'), digits+1
		case c == '.' && digits > 0 && part <= 255:
			whole, part, digits, dots = whole<<8|part, 0, 0, dots+1
		default:
			return address{}, false
		}
	}
	return address{low: mappedPrefix | whole<<8 | part}, dots == 3 && digits > 0 && part <= 255
}
