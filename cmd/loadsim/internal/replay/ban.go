package replay

import (
	"fmt"
	"slices"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim/exact"
)

// RemoveBan takes a rule's ban out, since neither the exact limiter nor the simulator has bans.
// If the ban would have had any effect, it returns a note to follow the rule's name.
func RemoveBan(rule *policy.Rule) (note string) {
	ban := rule.Ban
	if rule.Ban = (policy.Ban{}); ban == (policy.Ban{}) || exact.Soft(rule) {
		return ""
	}
	return fmt.Sprintf("has a ban, which is not played: a key whose denials reach %v would also be blocked for %v", ban.After, ban.For)
}

// A banWatch finds the keys that earn a ban. Up to its first ban, a key fares as if there were none.
type banWatch struct {
	after   policy.Rate
	denials map[string][]int64 // when each key's latest were; nil once it is banned
	banned  int64
}

func (w *banWatch) denied(key string, now int64) {
	times, known := w.denials[key]
	if w.after.Count == 0 || known && times == nil {
		return
	}
	old, _ := slices.BinarySearch(times, now-w.after.Per.Microseconds()+1)
	if times = append(times[old:], now); int64(len(times)) >= w.after.Count {
		times = nil
		w.banned++
	}
	w.denials[key] = times
}
