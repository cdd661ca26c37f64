package node

import (
	"context"
	"time"

	"github.com/weir/weir/internal/control"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

// An Override gives a key other limits than the policy and its callers would. Set
// exactly one of Plan, Limits and Block.
type Override struct {
	// Plan names one of the rule's plans. While a policy lacks it, the override does nothing.
	Plan string
	// Limits replace all of the key's tiers.
	Limits []policy.Limit
	// Block denies every request, with ReasonBlocked and a RetryAfter of the time that is left.
	Block bool

	// For is how long the override lasts, up to 366 days. Zero means until it is removed.
	For time.Duration
	// Note is for those who list the overrides or read the log. It has up to 256 bytes.
	Note string
}

// SetOverride gives a key its own limits, in place of its last override or ban. Under a rule
// that is keyed by address the key may be a network, such as "192.0.2.0/24". The HTTP and
// gRPC layers know an IPv6 client by its /64.
//
// The override wins over the policy, Plan and WithLimits, and the key keeps its use. It holds
// on this node when SetOverride returns, and on every other within two seconds. It stays in
// force through restarts and outages, and ends on time without Redis.
//
// If Redis does not confirm it, the error is an ErrUnavailable, and the override may still take effect.
func (r *Rule) SetOverride(ctx context.Context, key string, o Override) error {
	e := r.entryFor(key)
	e.Choice, e.Note = override.Choice{Plan: o.Plan, Limits: o.Limits}, o.Note
	var err error
	if e.Kind, err = override.KindOf(e.Choice, o.Block); err == nil {
		_, err = r.state.node.control.Set(ctx, e, o.For)
	}
	return err
}

// RemoveOverride ends a key's override, and lifts its ban. It is no error if there is neither.
func (r *Rule) RemoveOverride(ctx context.Context, key string) error {
	_, err := r.state.node.control.Remove(ctx, r.entryFor(key))
	return err
}

func (r *Rule) entryFor(key string) override.Entry {
	spec, _ := r.state.node.Policy().Rule(r.state.name)
	return override.Entry{Rule: r.state.name, Subject: override.SubjectOf(&spec, key)}
}

// SetShadow has the whole fleet treat the rule as if it said on_breach: shadow. The time,
// the note and the errors are as for an override.
func (r *Rule) SetShadow(ctx context.Context, lasts time.Duration, note string) error {
	_, err := r.state.node.control.Set(ctx, override.Entry{Rule: r.state.name, Kind: override.Shadow, Note: note}, lasts)
	return err
}

// RemoveShadow undoes SetShadow.
func (r *Rule) RemoveShadow(ctx context.Context) error {
	_, err := r.state.node.control.Remove(ctx, override.Entry{Rule: r.state.name, Kind: override.Shadow})
	return err
}

// InShadow reports whether the rule only observes, by the policy or by SetShadow.
func (r *Rule) InShadow() bool { return r.limiter.Terms().Shadow }

// Control is how package admin reaches the node. Its result is internal, and no part of the API.
func (n *Node) Control() *control.Control { return n.control }
