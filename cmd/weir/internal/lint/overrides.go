package lint

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/policy"
)

var (
	hashedKey = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
	// nearlyAddress matches such as 10.0.0.0/33, 10.0.0/24 and 10.0.0.1:80.
	nearlyAddress = regexp.MustCompile(`^\d{1,3}(\.\d{1,3}){2,3}[/:-][\d.]+$`)
)

func overrideMatchesNoKey(rule *policy.Rule, warn Warn) {
	for _, key := range slices.Sorted(maps.Keys(rule.Overrides)) {
		if strings.Contains(key, "*") { // literalStar has more to say
			continue
		}
		if reason := whyNoKey(rule, rule.CanonicalKey(key)); reason != "" {
			warn("overrides", "no request has the key %s: %s", show(key), reason)
		}
	}
}

// whyNoKey returns "" if a request might have a key.
func whyNoKey(rule *policy.Rule, key string) string {
	_, isNetwork := keymap.ParseNetwork(key)
	switch {
	case isNetwork && rule.KeyedByAddress():
		return ""
	case nearlyAddress.MatchString(key) && rule.KeyedByAddress():
		return "it is not a valid address or network"
	case isNetwork && strings.Contains(key, "/") && len(rule.Key) > 0:
		return "a network needs key: ip or on_missing_key: ip"
	case rule.Match.Direct:
		return ""
	case gateway.Shorten(key) != key:
		return "a key this long is replaced by its hash, so write " + gateway.Shorten(key)
	case rule.Match.Domain != "":
		return whyNoDescriptor(&rule.Match, key)
	case len(rule.Key) == 0 && !isForRequests(rule):
		return "" // Go code may call such a rule with any key
	case len(rule.Key) == 0 || slices.Equal(rule.Key, []policy.Source{{Kind: policy.FromIP}}):
		return "the rule's keys are addresses; write an address or a network, or change key"
	case hashedKey.MatchString(key):
		return ""
	}
	parts := gateway.Parts(key, len(rule.Key))
	if len(parts) != len(rule.Key) {
		return fmt.Sprintf("the rule's keys have %d parts, joined by commas", len(rule.Key))
	}
	for i, part := range parts {
		if reason := whyNoPart(rule.Key[i], part); reason != "" {
			return reason
		}
	}
	return ""
}

// isForRequests reports whether a rule has a match, which only requests can use.
func isForRequests(rule *policy.Rule) bool {
	m := &rule.Match
	return len(m.Hosts)+len(m.Methods)+len(m.Paths)+len(m.GRPCMethods)+len(m.Headers)+len(m.IPs)+len(m.Except) > 0
}

func whyNoDescriptor(m *policy.Match, key string) string {
	varies := func(e policy.DescriptorEntry) bool { return e.Value == "" || m.MostSpecific }
	if len(m.Descriptor) > 0 && !slices.ContainsFunc(m.Descriptor, varies) && key != gateway.GlobalKey {
		return "the rule fixes every entry's value, so its only key is global"
	}
	return ""
}

func whyNoPart(from policy.Source, part string) string {
	switch {
	case from.Kind == policy.FromGlobal && part != gateway.GlobalKey:
		return "the rule's only key is global"
	case from.Kind == policy.FromIP:
		return whyNoAddress(part)
	case part == "" || part != strings.TrimSpace(part) && (from.Kind == policy.FromHeader || from.Kind == policy.FromBody):
		return "no part of a key is empty, or has spaces around it"
	case from.Kind == policy.FromBearer && strings.HasPrefix(strings.ToLower(part), "bearer "):
		return "write the token without the word Bearer"
	case from.Kind == policy.FromHeader && strings.EqualFold(from.Name, "Host") && gateway.HostName(part) != part:
		return "write the host as " + strconv.Quote(gateway.HostName(part))
	}
	return ""
}

// whyNoAddress checks an address among several parts, where only its exact spelling matches.
func whyNoAddress(part string) string {
	network, ok := keymap.ParseNetwork(part)
	if !ok {
		return "its ip part is not an address"
	}
	if spelled := gateway.AddressKey(network.Addr()); spelled != part {
		return "in a key of several parts, an address stands for one client, and is spelled like " + spelled
	}
	return ""
}

// show quotes enough of a text to find it in the file. It may be an API key, and the
// output may go to a build's log.
func show(text string) string {
	const shown = 8
	if _, isNetwork := keymap.ParseNetwork(text); isNetwork || nearlyAddress.MatchString(text) || len(text) <= 2*shown {
		return strconv.Quote(text)
	}
	return strconv.Quote(strings.ToValidUTF8(text[:shown], "")) + "..."
}
