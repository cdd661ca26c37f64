package keymap

import (
	"net/netip"
	"strings"
)

// mappedBits is the length of ::ffff:0:0/96, where IPv6 sockets put IPv4 addresses.
const mappedBits = 96

// ParseNetwork reads a network in CIDR notation, or an address as the network of just
// itself. All spellings of a network give the same result: bits past the length are
// cleared, and IPv4 written as IPv6 (::ffff:192.0.2.1) becomes IPv4.
func ParseNetwork(s string) (_ netip.Prefix, ok bool) {
	if !looksLikeNetwork(s) {
		return netip.Prefix{}, false
	}
	if !strings.Contains(s, "/") {
		addr, err := netip.ParseAddr(s)
		addr = addr.Unmap()
		return netip.PrefixFrom(addr, addr.BitLen()), err == nil
	}
	prefix, err := netip.ParsePrefix(s)
	return Canonical(prefix), err == nil
}

// Canonical returns a network as ParseNetwork would read it.
func Canonical(p netip.Prefix) netip.Prefix {
	if p = p.Masked(); p.Addr().Is4In6() {
		return netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	return p
}

// looksLikeNetwork spares ordinary keys the parser, whose errors allocate.
func looksLikeNetwork(s string) bool {
	const longest = len("ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255/128")
	if len(s) > longest {
		return false
	}
	dots, colons := 0, 0
	for _, c := range []byte(s) {
		switch {
		case c == '.':
			dots++
		case c == ':':
			colons++
		case '/' <= c && c <= '9', 'a' <= c && c <= 'f', 'A' <= c && c <= 'F':
		default:
			return false
		}
	}
	return dots == 3 && colons == 0 || colons >= 2
}
