package policy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/weir/weir/internal/keymap"
)

// KeyedByAddress reports whether a key of r that reads as an IP address is taken for
// one, so that the networks in Overrides cover it. It is false where clients choose
// their keys: an API key of "10.0.0.1" must not earn the plan of 10.0.0.0/8.
func (r *Rule) KeyedByAddress() bool {
	return len(r.Key) == 0 || r.OnMissingKey == MissingKeyIP ||
		len(r.Key) == 1 && (r.Key[0].Kind == FromIP || r.Key[0].Kind == FromFunc)
}

// validateNetworks refuses two spellings of one network that name different plans.
func (r *Rule) validateNetworks() error {
	if !r.KeyedByAddress() {
		return nil
	}
	spellings := map[netip.Prefix]string{}
	for _, key := range slices.Sorted(maps.Keys(r.Overrides)) {
		network, ok := keymap.ParseNetwork(key)
		if !ok {
			continue
		}
		if other, taken := spellings[network]; taken && r.Overrides[other] != r.Overrides[key] {
			return fmt.Errorf("%s and %s are the same network, with different plans; keep one", other, key)
		}
		spellings[network] = key
	}
	return nil
}
