package control

import (
	"cmp"
	"context"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/control/activity"
	"github.com/weir/weir/internal/control/denials"
	"github.com/weir/weir/internal/override"
)

// MaxTop is the most keys that a node lists.
const MaxTop = 256

// An Order ranks keys.
type Order string

// The orders. ByDenials is the default, and breaks ties by the requests that shadow let through.
const (
	ByDenials Order = "denials"
	ByUsage   Order = "usage"
)

// A TopQuery asks for the heaviest keys of a rule, or of all.
type TopQuery struct {
	Rule  string `json:"rule,omitempty"`
	By    Order  `json:"by"`
	Limit int    `json:"limit"`
}

// A Use is what one key has done under one rule.
type Use struct {
	Rule string      `json:"rule"`
	ID   override.ID `json:"id"`
	// Key is the key if the rule has show_keys. Otherwise it is masked or, in the fleet's list, empty.
	Key []byte `json:"key,omitempty"`
	activity.Counts
}

// Local returns this node's heaviest keys. The counts are those of the last minutes or,
// without recent, of all the time that it has known the key.
func (c *Control) Local(q TopQuery, recent bool) []Use {
	var uses []Use
	rules := c.rules.Load().byName
	for name, r := range rules {
		if q.Rule != "" && q.Rule != name {
			continue
		}
		for _, key := range r.activity.Keys(c.clock.Local()) {
			use := Use{name, key.ID, []byte(key.Text), key.Total}
			if recent {
				use.Counts = key.Recent
			}
			uses = append(uses, use)
		}
		uses = q.rank(uses)
	}
	for i, use := range uses {
		if !rules[use.Rule].ShowKeys {
			uses[i].Key = []byte(mask(use.Rule, string(use.Key)))
		}
	}
	return uses
}

// top is a node's answer to the fleet.
func (c *Control) top(q TopQuery) []Use {
	uses := c.Local(q, true)
	for i, use := range uses {
		if r := c.rule(use.Rule); r == nil || !r.ShowKeys {
			uses[i].Key = nil
		}
	}
	return uses
}

// Top returns the fleet's heaviest keys in the last minutes.
func (c *Control) Top(ctx context.Context, q TopQuery) ([]Use, Coverage, error) {
	// Each node lists more than is wanted, since a key that leads overall may lead on none.
	deeper := q
	deeper.Limit = min(64+2*min(q.Limit, MaxTop), MaxTop)
	answers, coverage, err := c.ask(ctx, question{Top: &deeper})
	var uses []Use
	index := map[denials.Key]int{}
	for _, a := range answers {
		for _, use := range a.Top {
			key := denials.Key{Rule: use.Rule, ID: use.ID}
			if i, seen := index[key]; seen {
				uses[i].Add(use.Counts)
			} else {
				index[key], uses = len(uses), append(uses, use)
			}
		}
	}
	return q.rank(uses), coverage, err
}

func (q TopQuery) rank(uses []Use) []Use {
	weigh := func(u Use) (first, second int64) {
		if q.By == ByUsage {
			return u.Used, u.Allowed + u.Shadowed
		}
		return u.Denied, u.Shadowed
	}
	uses = slices.DeleteFunc(uses, func(u Use) bool {
		first, second := weigh(u)
		return first == 0 && second == 0
	})
	slices.SortFunc(uses, func(a, b Use) int {
		a1, a2 := weigh(a)
		b1, b2 := weigh(b)
		return cmp.Or(cmp.Compare(b1, a1), cmp.Compare(b2, a2), cmp.Compare(a.Rule, b.Rule), slices.Compare(a.ID[:], b.ID[:]))
	})
	return uses[:min(len(uses), max(q.Limit, 0), MaxTop)]
}

// mask returns printable text that tells keys apart, and gives none away.
func mask(rule, key string) string {
	if addr, err := netip.ParseAddr(key); err == nil && addr.Zone() == "" {
		return key
	}
	if _, err := netip.ParsePrefix(key); err == nil {
		return key
	}
	start := strings.Map(func(r rune) rune {
		if r <= ' ' || r > '~' {
			return '?'
		}
		return r
	}, key[:min(len(key)/3, 8)])
	id := allocation.NewKeyID(rule, key)
	return start + "…" + hex.EncodeToString(id[:3])
}
