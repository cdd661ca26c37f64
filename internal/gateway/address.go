package gateway

import (
	"cmp"
	"net/netip"
	"net/textproto"
	"slices"
	"strings"
)

// Proxies finds a client's address behind the proxies that are trusted to report it.
type Proxies struct {
	// Header is the one header that they write, in canonical form.
	Header  string
	trusted []netip.Prefix
}

// NewProxies trusts a header, by default X-Forwarded-For, from some networks.
func NewProxies(trusted []netip.Prefix, header string) Proxies {
	return Proxies{textproto.CanonicalMIMEHeaderKey(cmp.Or(header, "X-Forwarded-For")), slices.Clone(trusted)}
}

// Client returns the address of the nearest hop that is not trusted, given the
// socket's peer and the lines of the header. A client writes what it likes at the
// left, so the walk is from the right, and a malformed hop leaves only the peer.
// A peer that has no IP address, as on a Unix socket, is 0.0.0.0.
func (p Proxies) Client(remote string, lines []string) netip.Addr {
	peer, ok := parseAddress(remote)
	if !ok {
		peer = netip.IPv4Unspecified()
	}
	client := peer
	for _, line := range slices.Backward(lines) {
		for line != "" && p.trusts(client) {
			var hop string
			if line, hop = cutLast(line, ','); hop == "" {
				continue
			}
			if p.Header == "Forwarded" {
				hop = forwardedFor(hop)
			}
			if client, ok = parseAddress(hop); !ok {
				return peer
			}
		}
	}
	return client
}

func (p Proxies) trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(p.trusted, func(network netip.Prefix) bool { return network.Contains(addr) })
}

// forwardedFor returns the "for" parameter of an element of RFC 7239's header.
func forwardedFor(element string) string {
	for element != "" {
		var pair string
		element, pair = cutLast(element, ';')
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(name, "for") {
			return strings.Trim(value, `"`)
		}
	}
	return ""
}

// cutLast takes the last item off a list. A separator in quotes is none: a proxy
// may quote the client's own text, such as its Host.
func cutLast(list string, separator byte) (rest, item string) {
	quoted := false
	for i := len(list) - 1; i >= 0; i-- {
		switch {
		case list[i] == '"':
			if backslashes := i - len(strings.TrimRight(list[:i], `\`)); backslashes%2 == 0 {
				quoted = !quoted
			}
		case list[i] == separator && !quoted:
			return list[:i], strings.TrimSpace(list[i+1:])
		}
	}
	return "", strings.TrimSpace(list)
}

// parseAddress reads an address with or without a port, brackets or a zone.
func parseAddress(s string) (netip.Addr, bool) {
	if rest, bracketed := strings.CutPrefix(s, "["); bracketed {
		s, _, _ = strings.Cut(rest, "]")
	} else if strings.Count(s, ":") == 1 {
		s, _, _ = strings.Cut(s, ":")
	}
	addr, err := netip.ParseAddr(s)
	return addr.Unmap().WithZone(""), err == nil
}

// ipv4Key is AddressKey for an IPv4 address. It returns a part of the peer or of the
// forwarding header where it can, which saves an allocation.
func ipv4Key(addr netip.Addr, peer string, forwarded []string) string {
	key := addr.AppendTo(make([]byte, 0, len("255.255.255.255")))
	for _, texts := range [][]string{{peer}, forwarded} {
		for _, text := range texts {
			if i := strings.Index(text, string(key)); i >= 0 {
				return text[i : i+len(key)]
			}
		}
	}
	return string(key)
}
