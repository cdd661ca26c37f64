package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/control"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// Usage is where a key stands in one tier.
type Usage struct {
	Tier policy.Limit
	// Limit is the tier's capacity. Used is more than that while the key is in debt.
	Limit, Used, Remaining int64
	// ResetAfter is when the tier will have its whole capacity again.
	ResetAfter time.Duration
	// Approximate says that these figures are estimates, as a rule in that mode has.
	Approximate bool
	// Offered is Used plus the cost of the requests that shadow let through uncharged in the
	// tier's period. It is zero unless the rule is in shadow and that is a minute or more.
	Offered int64
}

// ErrUnavailable is the cause of a query or a change that Redis did not answer.
var ErrUnavailable = control.ErrUnavailable

// Usage reads a key's use from the ledger, and spends nothing. It has all that
// this node has spent, and what the others have reported. There is one element
// for each tier, and none for a key that is unlimited. An in_flight tier comes last,
// and counts as used the spare slots that other nodes have leased. A key that is
// blocked or banned has the tiers that it would have otherwise.
func (r *Rule) Usage(ctx context.Context, key string) ([]Usage, error) {
	key = r.canonical(key)
	usage, err := r.read(ctx, key)
	if err != nil || !r.InShadow() {
		return usage, err
	}
	var overflow []Usage
	if limiter := r.limiter.Overflow(key); limiter != nil {
		if overflow, err = r.under(limiter).read(ctx, key); err != nil {
			return nil, err
		}
	}
	for i := range usage {
		if window, exists := engine.OverflowTier(usage[i].Tier); exists {
			usage[i].Offered = usage[i].Used
			if j := slices.IndexFunc(overflow, func(o Usage) bool { return o.Tier == window }); j >= 0 {
				usage[i].Offered += overflow[j].Used
			}
		}
	}
	return usage, nil
}

// SharedUsage reads what all keys together have used of the rule's shared limit. It
// returns nil if there is none.
func (r *Rule) SharedUsage(ctx context.Context) (*Usage, error) {
	limiter := r.limiter.Shared()
	if limiter == nil {
		return nil, nil
	}
	usage, err := r.under(limiter).read(ctx, "")
	if err != nil {
		return nil, err
	}
	return &usage[0], nil
}

func (r *Rule) under(limiter *engine.Limiter) *Rule { return &Rule{limiter, r.state} }

func (r *Rule) read(ctx context.Context, key string) ([]Usage, error) {
	check, err := r.query(ctx, key, engine.Request{Purpose: engine.Read})
	if err != nil {
		return nil, err
	}
	usage := make([]Usage, 0, len(check.Plan.Limits)+1)
	for i, limit := range check.Plan.Limits {
		usage = append(usage, Usage{Tier: limit, Limit: int64(check.Plan.Capacity(uint8(i))), Approximate: r.limiter.Terms().Approximate})
	}
	for i, u := range check.Usage {
		usage[i].Used, usage[i].Remaining, usage[i].ResetAfter = int64(u.Used), int64(u.Remaining), u.ResetAfter.Duration()
	}
	if limit, held := check.Plan.InFlight, check.Slots; limit != nil {
		usage = append(usage, Usage{Tier: *limit, Limit: limit.InFlight, Used: held, Remaining: max(limit.InFlight-held, 0)})
	}
	return usage, nil
}

// Reset forgets a key's use, under all of the rule's plans. It holds on this
// node at once, and on every other within two seconds. It does not lift a ban. An
// unlimited key has no tiers to reach its record by: reset it through another plan.
func (r *Rule) Reset(ctx context.Context, key string) error { return r.reset(ctx, key, 0) }

// ResetTier is Reset for the tiers of one period, such as time.Second or policy.Month. The
// others keep their use. It is an error if the key has no tier of that period.
func (r *Rule) ResetTier(ctx context.Context, key string, period time.Duration) error {
	if !r.limiter.HasTier(r.canonical(key), period) {
		return fmt.Errorf("the key has no tier with a period of %v", period)
	}
	return r.reset(ctx, key, period)
}

func (r *Rule) reset(ctx context.Context, key string, period time.Duration) error {
	key = r.canonical(key)
	request := engine.Request{Purpose: engine.Reset, Period: allocation.ToMicros(period)}
	check, err := r.query(ctx, key, request)
	if err != nil {
		return err
	}
	if !check.Plan.Counts() {
		return errors.New("the key is blocked or unlimited, or has only an in_flight limit; reset it under a plan that counts")
	}
	if limiter := r.limiter.Overflow(key); limiter != nil {
		_, err = r.under(limiter).query(ctx, key, request)
	}
	return err
}

// query runs a request that reads or resets, for one key.
func (r *Rule) query(ctx context.Context, key string, request engine.Request) (*engine.Check, error) {
	if err := r.limiter.Err(); err != nil {
		return nil, err
	}
	switch check := r.call(ctx, key, 0, request); check.Verdict {
	case localbucket.Free, localbucket.Blocked, localbucket.Banned:
		return check, nil
	case localbucket.Cancelled:
		return nil, context.Cause(ctx)
	case localbucket.Overloaded:
		return nil, errors.New("no room for another key: MaxKeys are all in use")
	default:
		if store := r.state.node.storeState(); store.down {
			return nil, fmt.Errorf("%w: %s", ErrUnavailable, store.cause)
		}
		return nil, ErrUnavailable
	}
}
