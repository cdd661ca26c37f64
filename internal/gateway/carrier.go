package gateway

import (
	"encoding/binary"
	"net/netip"
)

// carriedIPv4 returns the IPv4 client that an IPv6 address stands for, or else the
// address itself. Counted by its /64, such a client would share a key with all the others
// behind its translator, or have 65,536 keys under 6to4.
//
// It reads only prefixes that are reserved for the purpose. An ISATAP address, or one
// from a NAT64 with a network's own prefix, is no proof: any host can choose its last 64 bits.
func carriedIPv4(addr netip.Addr) netip.Addr {
	if !addr.Is6() {
		return addr
	}
	b := addr.As16()
	high, middle, low := binary.BigEndian.Uint64(b[:]), binary.BigEndian.Uint32(b[8:]), binary.BigEndian.Uint32(b[12:])
	switch {
	case high == 0 && (middle == 0xffff || middle == 0xffff_0000): // mapped (RFC 4291), translated (RFC 2765)
		return ipv4(low)
	case high == 0 && middle == 0 && low>>24 != 0: // compatible (RFC 4291), which ::1 is not
		return ipv4(low)
	case high == 0x0064_ff9b<<32 && middle == 0: // NAT64 (RFC 6052)
		return ipv4(low)
	case isLocalNAT64(addr) && low<<8 != 0: // only a /96 uses the last three bytes
		return ipv4(low)
	case high>>48 == 0x2002: // 6to4 (RFC 3056)
		return tunnelEnd(addr, uint32(high>>16))
	case high>>32 == 0x2001_0000: // Teredo (RFC 4380)
		return tunnelEnd(addr, ^low)
	}
	return addr
}

// isLocalNAT64 reports whether an address is in 64:ff9b:1::/48 (RFC 8215). Each one
// there stands for one IPv4 client, at a place that depends on the translator's prefix.
func isLocalNAT64(addr netip.Addr) bool {
	b := addr.As16()
	return binary.BigEndian.Uint64(b[:])>>16 == 0x0064_ff9b_0001
}

// tunnelEnd believes only a public address. No real tunnel ends at a private one, and a
// forged one must not earn the plan of an internal network.
func tunnelEnd(addr netip.Addr, bits uint32) netip.Addr {
	if end := ipv4(bits); end.IsGlobalUnicast() && !end.IsPrivate() {
		return end
	}
	return addr
}

func ipv4(bits uint32) netip.Addr {
	var b [4]byte
	binary.BigEndian.PutUint32(b[:], bits)
	return netip.AddrFrom4(b)
}
