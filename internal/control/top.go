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
	"github.com/weir/weir/internal/engine/denials"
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
	// Only, if it is set, narrows the list to some keys.
	Only []denials.Key `json:"only,omitempty"`
}

// A Use is what one key has done under one rule.
type Use struct {
	Rule string      `json:"rule"`
	ID   override.ID `json:"id"`
	// Key is the key if the rule has show_keys. Otherwise it is masked or, in the fleet's list, empty.
	Key []byte `json:"key,omitempty"`
	activity.Counts
}

func (u *Use) key() denials.Key { return denials.Key{Rule: u.Rule, ID: u.ID} }

// Local returns this node's heaviest keys. The counts are those of the last minutes or,
// without recent, of all the time that it has known the key.
func (c *Control) Local(q TopQuery, recent bool) []Use { return q.relevant(c.local(q, recent)) }

// local also lists, last, the keys that have done only what the order ignores.
func (c *Control) local(q TopQuery, recent bool) []Use {
	var uses []Use
	rules := c.rules.Load().byName
	for name, r := range rules {
		if q.Rule != "" && q.Rule != name {
			continue
		}
		for _, key := range r.activity.Keys(c.config.Now()) {
			use := Use{name, key.ID, []byte(key.Text), key.Total}
			if recent {
				use.Counts = key.Recent
			}
			if use.Counts != (activity.Counts{}) && (q.Only == nil || slices.Contains(q.Only, use.key())) {
				uses = append(uses, use)
			}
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
	uses := c.local(q, true)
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
	// A node whose list was full may have left out its part of a leading key.
	if err == nil && slices.ContainsFunc(answers, func(a answer) bool { return len(a.Top) == deeper.Limit }) {
		for _, use := range deeper.rank(sum(answers)) {
			deeper.Only = append(deeper.Only, use.key())
		}
		answers, coverage, err = c.ask(ctx, question{Top: &deeper})
	}
	return q.relevant(q.rank(sum(answers))), coverage, err
}

func sum(answers []answer) (uses []Use) {
	index := map[denials.Key]int{}
	for _, a := range answers {
		for _, use := range a.Top {
			if i, seen := index[use.key()]; seen {
				uses[i].Add(use.Counts)
			} else {
				index[use.key()], uses = len(uses), append(uses, use)
			}
		}
	}
	return uses
}

func (q TopQuery) weigh(u Use) (first, second int64) {
	if q.By == ByUsage {
		return u.Used, u.Allowed + u.Shadowed
	}
	return u.Denied, u.Shadowed
}

func (q TopQuery) rank(uses []Use) []Use {
	slices.SortFunc(uses, func(a, b Use) int {
		a1, a2 := q.weigh(a)
		b1, b2 := q.weigh(b)
		return cmp.Or(cmp.Compare(b1, a1), cmp.Compare(b2, a2), cmp.Compare(a.Rule, b.Rule), slices.Compare(a.ID[:], b.ID[:]))
	})
	return uses[:min(len(uses), max(q.Limit, 0), MaxTop)]
}

// relevant leaves out the keys that have no weight in the order.
func (q TopQuery) relevant(uses []Use) []Use {
	return slices.DeleteFunc(uses, func(u Use) bool {
		first, second := q.weigh(u)
		return first == 0 && second == 0
	})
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
