package control

import (
	"context"
	"slices"
	"time"

	"github.com/weir/weir/internal/control/activity"
	"github.com/weir/weir/internal/override"
)

type recallQuery struct {
	Rule string      `json:"rule"`
	ID   override.ID `json:"id"`
}

// Remembered is what nodes remember of a key's requests.
type Remembered struct {
	// Last is nil if none remembers a request.
	Last   *Request        `json:"last,omitempty"`
	Recent activity.Counts `json:"recent"`
	// DeniedAgo is how long ago the last denial was, or nil.
	DeniedAgo *time.Duration `json:"denied_ago,omitempty"`
	// Varies says that requests of the rule, for any key, choose their plan or limits.
	Varies bool `json:"varies,omitempty"`
	// Disagree says that the key's last requests on different nodes made different choices.
	Disagree bool `json:"-"`
}

// A Request is one that a node has decided.
type Request struct {
	override.Choice
	Ago time.Duration `json:"ago"`
	// Outdated says that the policy has changed since.
	Outdated bool `json:"outdated,omitempty"`
}

// Varies reports whether this node has seen requests of a rule choose their plan or limits.
func (c *Control) Varies(rule string) bool {
	r := c.rule(rule)
	return r != nil && r.activity.Varies()
}

func (c *Control) recall(q recallQuery) (m Remembered) {
	set, now := c.rules.Load(), c.config.Now()
	r := set.byName[q.Rule]
	if r == nil {
		return m
	}
	m.Varies = r.activity.Varies()
	for _, key := range r.activity.Keys(now) {
		if key.ID != q.ID {
			continue
		}
		m.Last, m.Recent = &Request{key.Limiter.Choice(), (now - key.At).Duration(), key.At < set.since}, key.Recent
		if key.Total.Denied > 0 {
			m.DeniedAgo = new((now - key.DeniedAt).Duration())
		}
	}
	return m
}

// Recall asks the fleet about a key. If Redis fails, it returns what this node knows, with the error.
func (c *Control) Recall(ctx context.Context, rule string, id override.ID) (Remembered, Coverage, error) {
	answers, coverage, err := c.ask(ctx, question{Recall: &recallQuery{rule, id}})
	var all Remembered
	for _, a := range answers {
		all.add(a.Recall)
	}
	return all, coverage, err
}

func (m *Remembered) add(other Remembered) {
	m.Recent.Add(other.Recent)
	m.Varies = m.Varies || other.Varies
	if other.DeniedAgo != nil && (m.DeniedAgo == nil || *other.DeniedAgo < *m.DeniedAgo) {
		m.DeniedAgo = other.DeniedAgo
	}
	if other.Last == nil {
		return
	}
	if m.Last != nil && (m.Last.Plan != other.Last.Plan || !slices.Equal(m.Last.Limits, other.Last.Limits)) {
		m.Disagree = true
	}
	if m.Last == nil || other.Last.Ago < m.Last.Ago {
		m.Last = other.Last
	}
}
