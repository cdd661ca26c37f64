package grpclimit

import (
	"context"
	"slices"
	"sync"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// A part is one rule applied to one descriptor of an Envoy request.
type part struct {
	rule       *gateway.Rule
	descriptor *descriptor
	index      int // of the descriptor in the request

	limits *node.Rule
	key    string
	cost   int64
	action action

	// answer is nil if another part refused the request before this one was decided.
	answer *node.Reservation
}

// An action is what a descriptor asks for.
type action uint8

const (
	spend  action = iota
	peek          // zero hits: the cost will be reported later
	refund        // is_negative_hits
)

// standsAlone reports whether the part's answer and charge are the same whatever the
// other parts say. The rest are all or nothing.
func (p *part) standsAlone() bool {
	return p.action != spend || p.rule.Charge == policy.ChargeAlways || p.isQuota()
}

// isQuota applies quota_mode, which does not soften a descriptor's own limit.
func (p *part) isQuota() bool { return p.rule.QuotaMode && p.descriptor.GetLimit() == nil }

func (p *part) decideAlone(ctx context.Context) {
	switch p.action {
	case spend:
		p.answer = p.limits.Reserve(ctx, p.key, p.cost)
	case peek:
		p.answer = &node.Reservation{Decision: p.limits.Peek(ctx, p.key)}
	case refund:
		p.limits.Charge(p.key, -p.cost)
		d := p.limits.Peek(ctx, p.key) // for the figures; it also takes the refund to Redis
		d.Allowed, d.OverLimit, d.RetryAfter = true, false, 0
		p.answer = &node.Reservation{Decision: d}
	}
}

// decide answers the parts of a request. It returns their ticket, and a
// denial if the request is refused.
func decide(ctx context.Context, n *node.Node, parts []part) (*gateway.Ticket, *gateway.Denial) {
	decideThoseAlone(ctx, parts)
	if _, denial := verdict(parts); denial == nil {
		decideTheRest(ctx, n, parts)
	}
	ticket, denial := verdict(parts)
	for _, p := range parts {
		if denial != nil && p.answer != nil && p.rule.Charge != policy.ChargeAlways {
			p.answer.Cancel()
		}
	}
	return ticket, denial
}

// decideThoseAlone decides different keys at once, so that their waits for Redis do
// not add up. The parts of one key go in order.
func decideThoseAlone(ctx context.Context, parts []part) {
	var byKey [][]*part
	for i := range parts {
		p := &parts[i]
		if !p.standsAlone() {
			continue
		}
		if j := slices.IndexFunc(byKey, func(same []*part) bool { return same[0].rule == p.rule && same[0].key == p.key }); j >= 0 {
			byKey[j] = append(byKey[j], p)
		} else {
			byKey = append(byKey, []*part{p})
		}
	}
	var others sync.WaitGroup
	for i, same := range byKey {
		inOrder := func() {
			for _, p := range same {
				p.decideAlone(ctx)
			}
		}
		if i == len(byKey)-1 {
			inOrder()
		} else {
			others.Go(inOrder)
		}
	}
	others.Wait()
}

func decideTheRest(ctx context.Context, n *node.Node, parts []part) {
	var checks []node.Check
	for _, p := range parts {
		if p.answer == nil {
			checks = append(checks, p.limits.Check(p.key, p.cost))
		}
	}
	if len(checks) == 0 {
		return
	}
	answers := n.ReserveAll(ctx, checks...)
	for i := range parts {
		if parts[i].answer == nil {
			parts[i].answer, answers = answers[0], answers[1:]
		}
	}
}

// verdict weighs the answers so far. Of the rules in quota_mode, only the one with the
// best answer has a say.
func verdict(parts []part) (*gateway.Ticket, *gateway.Denial) {
	var (
		ticket  gateway.Ticket
		answers node.Reservations
		quota   *part
	)
	count := func(p *part) {
		ticket.Add(p.rule)
		answers = append(answers, p.answer)
	}
	for i := range parts {
		switch p := &parts[i]; {
		case p.answer == nil:
		case !p.isQuota() || p.answer.Decision.Tier == nil: // no quota: unlimited, or not valid
			count(p)
		case quota == nil || isBetter(&p.answer.Decision, &quota.answer.Decision):
			quota = p
		}
	}
	if quota != nil {
		count(quota)
	}
	denial := ticket.Close(answers)
	return &ticket, denial
}

// isBetter prefers the admission with the most left, and then the denial that ends first.
func isBetter(a, b *node.Decision) bool {
	switch {
	case a.Allowed != b.Allowed:
		return a.Allowed
	case a.Allowed:
		return a.Remaining > b.Remaining
	default:
		return a.RetryAfter > 0 && (b.RetryAfter == 0 || a.RetryAfter < b.RetryAfter)
	}
}
