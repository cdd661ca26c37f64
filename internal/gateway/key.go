package gateway

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/policy"
)

// GlobalKey is the key of a rule that has one for all requests.
const GlobalKey = "global"

const (
	maxKeyBytes = 256 // past this a key is its hash, so that clients cannot fill memory
	ipv6Network = 64  // bits: what one subscriber is given
	notAddress  = "key:"
)

// AddressKey returns the key of an address: its text, that of the IPv4 client that it
// carries, or for other IPv6 its network's.
func AddressKey(addr netip.Addr) string {
	if addr = carriedIPv4(addr); addr.Is4() || isLocalNAT64(addr) {
		return addr.String()
	}
	return string(netip.PrefixFrom(addr, ipv6Network).Masked().AppendTo(make([]byte, 0, 32))) // String allocates twice
}

// addressKey is AddressKey, unless an override names the client more narrowly than by
// its /64. The key is then the override's network, since the plan follows from the key.
func addressKey(overrides *keymap.Map[string], addr netip.Addr) string {
	switch network, _ := overrides.NetworkOf(carriedIPv4(addr)); {
	case network.Bits() <= ipv6Network || isLocalNAT64(addr):
		return AddressKey(addr)
	case network.IsSingleIP():
		return network.Addr().String()
	default:
		return network.String()
	}
}

// overridesOf returns the plans of a rule's overrides, by keys as requests spell them.
func overridesOf(rule *policy.Rule) *keymap.Map[string] {
	if !rule.IgnoreCase && !slices.ContainsFunc(rule.Key, func(s policy.Source) bool { return s.Kind == policy.FromPath }) {
		return keymap.New(rule.Overrides, rule.KeyedByAddress())
	}
	folded := make(map[string]string, len(rule.Overrides))
	for _, key := range slices.Sorted(maps.Keys(rule.Overrides)) { // of two spellings, that in lower case wins
		folded[rule.CanonicalKey(Join(foldPathParts(rule, Parts(key, len(rule.Key)))))] = rule.Overrides[key]
	}
	return keymap.New(folded, rule.KeyedByAddress())
}

func foldPathParts(rule *policy.Rule, parts []string) []string {
	for i := range min(len(parts), len(rule.Key)) {
		if rule.Key[i].Kind == policy.FromPath {
			parts[i] = keymap.FoldCase(parts[i])
		}
	}
	return parts
}

// KeyOf spells a key, given its parts as a client sends them, as the middleware does: an
// IPv6 address, say, stands for its network. plan is that of the key's override, if any.
func KeyOf(rule *policy.Rule, parts []string) (key, plan string) {
	overrides := overridesOf(rule)
	parts = foldPathParts(rule, slices.Clone(parts))
	for i, part := range parts {
		byDefault := len(rule.Key) == 0 && rule.Match.Domain == "" && !rule.Match.Direct
		named := len(rule.Key) == len(parts) && rule.Key[i].Kind == policy.FromIP
		inPlaceOfKey := len(parts) == 1 && rule.OnMissingKey == policy.MissingKeyIP
		switch addr, ok := parseAddress(part); {
		case !ok || !byDefault && !named && !inPlaceOfKey:
		case len(parts) == 1:
			parts[i] = addressKey(overrides, addr)
		default:
			parts[i] = AddressKey(addr)
		}
	}
	key = Shorten(rule.CanonicalKey(Join(parts)))
	plan, _ = overrides.Get(key)
	return key, plan
}

// AddressTextKey is AddressKey for text. What is no address stays as it is.
func AddressTextKey(text string) string {
	if addr, ok := parseAddress(text); ok {
		return AddressKey(addr)
	}
	return text
}

// AddressTextKey is the package's AddressTextKey for an address that is the whole of a key.
func (r *Rule) AddressTextKey(text string) string {
	if addr, ok := parseAddress(text); ok {
		return addressKey(r.overrides, addr)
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

// Parts undoes Join, for a key of a rule that has so many sources.
func Parts(key string, sources int) []string {
	if sources <= 1 {
		return []string{key}
	}
	parts := strings.Split(key, ",")
	unescape := strings.NewReplacer("%2C", ",", "%2c", ",", "%25", "%") // ignore_case gives the second
	for i, part := range parts {
		parts[i] = unescape.Replace(part)
	}
	return parts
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

// apartFromPreflights keeps a key that a client chose from being that of some preflights.
func apartFromPreflights(key string) string {
	if strings.HasPrefix(key, preflightKey) {
		return notAddress + key
	}
	return key
}

func readsAsAddress(key string) bool {
	_, ok := keymap.ParseNetwork(key)
	return ok
}
