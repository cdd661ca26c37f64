package keymap

import (
	"math/rand/v2"
	"net/netip"
	"testing"
)

func TestGet(t *testing.T) {
	entries := map[string]string{
		"10.0.0.0/8": "wide", "10.1.0.0/16": "narrow", "10.1.2.3": "one", "192.0.2.77/24": "unmasked",
		"::ffff:198.51.100.0/120": "mapped", "2001:DB8::/32": "site", "2001:db8:0:1::1": "host", "customer-42": "text",
	}
	with, without := New(entries, true), New(entries, false)
	for key, want := range map[string]string{
		"10.0.0.0": "wide", "10.255.255.255": "wide", "10.2.0.0": "wide", "11.0.0.0": "", "9.255.255.255": "",
		"10.1.2.4": "narrow", "10.1.2.3": "one", "::ffff:10.1.2.3": "one", "10.1.0.0/15": "wide", "10.0.0.0/7": "",
		"192.0.2.1": "unmasked", "198.51.100.9": "mapped", "customer-42": "text", "customer-43": "",
		"2001:db8:0:1::/64": "site", "2001:0DB8:0:1:0:0:0:1": "host", "2001:db9::1": "",
		"10.1.2.3,alice": "", "10.1.2": "", "key:10.1.2.3": "", "": "",
	} {
		if got, found := with.Get(key); got != want || found != (want != "") {
			t.Errorf("Get(%q) = %q, %v; want %q", key, got, found, want)
		}
		if got, _ := without.Get(key); got != entries[key] {
			t.Errorf("without networks, Get(%q) = %q", key, got)
		}
	}
	if _, found := New[string](nil, true).Get("10.0.0.1"); found {
		t.Error("an empty map has a value")
	}
}

// randomAddr crowds addresses into 10.0.0.0/14 and 2001::/18, so that networks nest.
func randomAddr(r *rand.Rand) netip.Addr {
	a, b, c := byte(r.IntN(4)), byte(r.Uint32()), byte(r.Uint32())
	if r.IntN(2) == 0 {
		return netip.AddrFrom4([4]byte{10, a, b, c})
	}
	return netip.AddrFrom16([16]byte{0x20, 1, a, b, 15: c})
}

func randomNetworks(r *rand.Rand, n, shortest int) map[string]netip.Prefix {
	entries := map[string]netip.Prefix{}
	for len(entries) < n {
		addr := randomAddr(r)
		p := netip.PrefixFrom(addr, shortest+r.IntN(addr.BitLen()-shortest+1)).Masked()
		entries[p.String()] = p
	}
	return entries
}

func TestTheLongestNetworkWins(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	entries := randomNetworks(r, 300, 15)
	m := New(entries, true)
	for range 3000 {
		addr, want := randomAddr(r), netip.Prefix{}
		for _, p := range entries {
			if p.Contains(addr) && p.Bits() > want.Bits() {
				want = p
			}
		}
		got, _ := m.Get(addr.String())
		if network, _ := m.NetworkOf(addr); got != want || network != want {
			t.Fatalf("%v is in %v and %v, want %v", addr, got, network, want)
		}
	}
}

func TestGetDoesNotAllocate(t *testing.T) {
	m := New(map[string]int{"10.0.0.0/8": 1, "2001:db8::/32": 2}, true)
	for _, key := range []string{"10.1.2.3", "11.1.2.3", "2001:db8::/64", "2001:db8::1", "customer-42", "12345", "deadbeef", "a:1"} {
		if n := testing.AllocsPerRun(10, func() { m.Get(key) }); n > 0 {
			t.Errorf("Get(%q) allocates %v times", key, n)
		}
	}
}

func BenchmarkGet(b *testing.B) {
	r := rand.New(rand.NewPCG(1, 2))
	entries, keys := randomNetworks(r, 100_000, 16), make([]string, 1024)
	for i := range keys {
		keys[i] = randomAddr(r).String()
	}
	for name, m := range map[string]*Map[netip.Prefix]{
		"empty": nil, "100,000 keys": New(entries, false), "100,000 networks": New(entries, true),
	} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				m.Get(keys[i%len(keys)])
			}
		})
	}
}
