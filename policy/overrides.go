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

// CanonicalKey returns the spelling under which r counts a key: the key itself or, with
// IgnoreCase, its lower case.
func (r *Rule) CanonicalKey(key string) string {
	if r.IgnoreCase {
		return keymap.FoldCase(key)
	}
	return key
}

// validateSpellings refuses two spellings of one key that name different plans. Keys are
// often secrets, so the fault names only the plans.
func (r *Rule) validateSpellings() error {
	if !r.IgnoreCase {
		return nil
	}
	plans := make(map[string]string, len(r.Overrides))
	for _, key := range slices.Sorted(maps.Keys(r.Overrides)) {
		canonical, plan := r.CanonicalKey(key), r.Overrides[key]
		if other, taken := plans[canonical]; taken && other != plan {
			return fmt.Errorf("two keys with the plans %s and %s differ only in letter case, which this rule ignores; keep one", quote(other), quote(plan))
		}
		plans[canonical] = plan
	}
	return nil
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
