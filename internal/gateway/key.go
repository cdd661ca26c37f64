package gateway

import (
	"crypto/sha256"
	"encoding/hex"
	"net/netip"
	"strings"
)

// GlobalKey is the key of a rule that has one for all requests.
const GlobalKey = "global"

const (
	maxKeyBytes = 256 // past this a key is its hash, so that clients cannot fill memory
	ipv6Network = 64  // bits: what one subscriber is given
	notAddress  = "key:"
)

// AddressKey returns the key of an address: its text, or for IPv6 its network's.
func AddressKey(addr netip.Addr) string {
	if addr.Is4() {
		return addr.String()
	}
	return netip.PrefixFrom(addr, ipv6Network).Masked().String()
}

// AddressTextKey is AddressKey for text. What is no address stays as it is.
func AddressTextKey(text string) string {
	if addr, ok := parseAddress(text); ok {
		return AddressKey(addr)
	}
	return text
}

// Join returns the key of some parts. One part is itself. Several are joined by
// commas, with "%" and "," in each written "%25" and "%2C".
func Join(parts []string) string {
	if len(parts) == 1 {
		return parts[0]
	}
	var key strings.Builder
	for i, part := range parts {
		if i > 0 {
			key.WriteByte(',')
		}
		key.WriteString(strings.ReplaceAll(strings.ReplaceAll(part, "%", "%25"), ",", "%2C"))
	}
	return key.String()
}

// Shorten returns a key as the node knows it: itself or, if it is long, its hash.
func Shorten(key string) string {
	if len(key) <= maxKeyBytes {
		return key
	}
	sum := sha256.Sum256([]byte(key))
	return "sha256:" + hex.EncodeToString(sum[:])
}

// apartFromAddresses keeps a key that a client chose from being some address's key.
func apartFromAddresses(key string) string {
	if strings.HasPrefix(key, notAddress) || readsAsAddress(key) {
		return notAddress + key
	}
	return key
}

func readsAsAddress(key string) bool {
	if strings.Trim(key, "0123456789abcdef.:/") != "" { // most keys, without the cost of an error
		return false
	}
	text, _, _ := strings.Cut(key, "/")
	_, err := netip.ParseAddr(text)
	return err == nil
}
