package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/weir/weir/internal/control"
	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// An inquiry works out which limits apply to a key, and where it stands in them.
type inquiry struct {
	target
	adminapi.Explanation
	// limiter is the rule as the key's requests call it. An override wins over it by itself.
	limiter *node.Rule
}

func (a api) explain(r *http.Request) (any, *refusal) {
	q, refused := a.inquire(r, true)
	if refused != nil {
		return nil, refused
	}
	if _, err := q.readUse(r.Context()); err != nil {
		q.caveat("The key's use cannot be read: %v.", err)
	}
	if q.Recent.Guessed > 0 {
		q.caveat("Of its recent denials, %d were guesses: a node had no answer from Redis or a peer, and decided by itself. "+
			"They do not show that the key was over its limit, and its client was asked to retry within seconds.", q.Recent.Guessed)
	}
	return q.Explanation, nil
}

// inquire asks the fleet about the key always, or only if its limits depend on the answer.
func (a api) inquire(r *http.Request, always bool) (*inquiry, *refusal) {
	t, refused := a.target(r)
	if refused != nil {
		return nil, refused
	}
	given, refused := t.choice(r.PostForm, t.usualLimits())
	if refused != nil {
		return nil, refused
	}
	ctx, c := r.Context(), a.node.Control()
	q := &inquiry{target: t}
	if c.Refresh(ctx) != nil {
		q.caveat(staleCopy)
	}
	q.Rule, q.ID, q.Binds, q.Tiers = t.spec.Name, override.SubjectOf(t.spec, t.key).ID.String(), -1, []adminapi.Tier{}
	q.OnBreach = string(cmp.Or(t.spec.OnBreach, policy.Reject))
	if shared := t.spec.SharedLimit; shared != nil {
		q.SharedLimit = override.LimitsText([]policy.Limit{*shared})[0]
	}
	if e, on := c.ShadowOf(q.Rule); on {
		q.Shadow, q.OnBreach = a.describe(e), string(policy.Shadow)
	}
	e, overridden := c.Find(t.spec, t.key)
	// Beneath a block, the key's own limits still say which tiers to read.
	decided := overridden && !isEmpty(e.Choice)
	var seen control.Remembered
	if always || !decided && t.filePlan == "" && isEmpty(given) && (t.requestsChoose() || c.Varies(q.Rule)) {
		seen = q.recall(ctx, c, override.NewID(t.key))
	}
	choice := e.Choice
	if !decided {
		choice = q.choose(given, seen)
	}
	q.use(choice)
	if overridden {
		q.Source, q.Override, q.Blocked = adminapi.FromOverride, a.describe(e), q.Blocked || !decided
	}
	return q, nil
}

func isEmpty(c override.Choice) bool { return c.Plan == "" && c.Limits == nil }

func (t *target) requestsChoose() bool {
	return t.spec.PlanFrom.Kind != "" || t.spec.LimitsFrom.Kind != ""
}

func (q *inquiry) caveat(format string, args ...any) {
	q.Caveats = append(q.Caveats, fmt.Sprintf(format, args...))
}

func (q *inquiry) recall(ctx context.Context, c *control.Control, id override.ID) control.Remembered {
	seen, coverage, err := c.Recall(ctx, q.spec.Name, id)
	q.Recent, q.Coverage = seen.Recent, coverage
	if seen.Last != nil {
		q.LastRequestSecondsAgo = new(seen.Last.Ago.Seconds())
	}
	if seen.DeniedAgo != nil {
		q.LastDenialSecondsAgo = new(seen.DeniedAgo.Seconds())
	}
	if err != nil {
		q.caveat("The other nodes could not be asked: %v.", err)
	} else if coverage.Answered < coverage.Nodes {
		q.caveat("Only %d of %d nodes answered. The others are down, or of a release that applies no overrides.", coverage.Answered, coverage.Nodes)
	}
	return seen
}

// choose returns the key's limits, overrides at run time aside, and notes their source.
func (q *inquiry) choose(given override.Choice, seen control.Remembered) override.Choice {
	usual, last := override.Choice{Plan: q.spec.Plan}, seen.Last
	switch {
	case q.filePlan != "":
		q.Source = adminapi.FromFileOverride
		return override.Choice{Plan: q.filePlan}
	case !isEmpty(given):
		q.Source = adminapi.FromQuestion
		return given
	case !q.requestsChoose() && !seen.Varies && (last == nil || last.Outdated):
		q.Source = adminapi.FromRule
		return usual
	case last == nil:
		q.Source = adminapi.FromGuess
		q.caveat("This rule's requests can choose their plan or limits, and no node remembers one of this key. " +
			"These are the rule's default limits, which may not be the key's. If you know the key's own, give them with --plan or --limit.")
		return usual
	}
	if seen.Disagree {
		q.caveat("The key's requests have not all chosen the same limits. These are those of the latest.")
	}
	if last.Outdated {
		q.caveat("The policy has changed since the key's last request, so its next may get other limits.")
	}
	if _, exists := q.spec.Plans[last.Plan]; !exists && last.Limits == nil {
		last.Plan = ""
	}
	if q.Source = adminapi.FromRequest; last.Plan == usual.Plan && last.Limits == nil {
		q.Source = adminapi.FromRule
	}
	return last.Choice
}

func (q *inquiry) use(choice override.Choice) {
	limits := q.limitsOf(choice)
	if q.limiter, q.Plan = q.rule.Plan(choice.Plan), choice.Plan; choice.Plan == "" && choice.Limits != nil {
		q.limiter = q.rule.WithLimits(choice.Limits...)
	}
	q.Limits = override.LimitsText(limits)
	q.Blocked = slices.ContainsFunc(limits, func(l policy.Limit) bool { return l.Rate.Count == 0 && l.Rate.Per != 0 })
}

// readUse fills in the tiers, and finds the one that binds.
func (q *inquiry) readUse(ctx context.Context) ([]node.Usage, error) {
	usage, err := q.limiter.Usage(ctx, q.key)
	if err != nil {
		return nil, err
	}
	for i, u := range usage {
		q.Tiers, q.Approximate = append(q.Tiers, q.tierOf(u)), u.Approximate
		if q.Binds < 0 || bindsBefore(&q.Tiers[i], &q.Tiers[q.Binds]) {
			q.Binds = i
		}
	}
	if q.Approximate {
		q.caveat("The rule is approximate, so these figures are estimates. A key is denied only once it is somewhat past its limit.")
	}
	shared, err := q.limiter.SharedUsage(ctx)
	if shared != nil {
		q.Shared = new(q.tierOf(*shared))
	}
	return usage, err
}

func (q *inquiry) tierOf(u node.Usage) adminapi.Tier {
	tier := adminapi.Tier{
		Rate: u.Tier.Rate.String(), Algorithm: string(cmp.Or(u.Tier.Algorithm, policy.TokenBucket)),
		Limit: u.Limit, Used: u.Used, Remaining: u.Remaining, ResetAfterSeconds: u.ResetAfter.Seconds(),
		RetryAfterSeconds: untilRoomFor(max(q.spec.Cost, 1), u).Seconds(), Offered: u.Offered,
	}
	if u.Tier.InFlight > 0 {
		tier.Rate, tier.Algorithm = fmt.Sprint(u.Limit, " at once"), adminapi.InFlight
	}
	return tier
}

// bindsBefore ranks a tier against an earlier one. A cap in flight, which comes last, binds
// only when it is full and no rate is.
func bindsBefore(t, earlier *adminapi.Tier) bool {
	switch {
	case t.Algorithm == adminapi.InFlight:
		return t.Remaining == 0 && earlier.RetryAfterSeconds == 0
	case t.RetryAfterSeconds != earlier.RetryAfterSeconds:
		return t.RetryAfterSeconds > earlier.RetryAfterSeconds
	}
	return t.Remaining < earlier.Remaining
}

// untilRoomFor errs late for sliding windows and logs.
func untilRoomFor(cost int64, u node.Usage) time.Duration {
	switch {
	case u.Remaining >= cost || u.Limit == 0 || u.Tier.InFlight > 0:
		return 0
	case u.Tier.Algorithm == "" || u.Tier.Algorithm == policy.TokenBucket || u.Tier.Algorithm == policy.LeakyBucket:
		return max(u.ResetAfter-time.Duration(float64(max(u.Limit-cost, 0))/float64(u.Tier.Rate.Count)*float64(u.Tier.Rate.Per)), time.Millisecond)
	}
	return u.ResetAfter
}
