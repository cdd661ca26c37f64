package admin

import (
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/internal/gateway/adminapi"
)

func (a api) reset(r *http.Request) (any, *refusal) {
	q, refused := a.inquire(r, false)
	if refused != nil {
		return nil, refused
	}
	period, refused := tierToReset(r)
	if refused != nil {
		return nil, refused
	}
	usage, err := q.readUse(r.Context())
	if err != nil {
		return nil, unavailable(err)
	}
	answer := adminapi.Reset{Rule: q.Rule, Reset: true}
	for i, u := range usage {
		if u.Tier.Rate.Count > 0 && (period == 0 || period == u.Tier.Rate.Per) {
			answer.Erased = append(answer.Erased, q.Tiers[i])
		} else {
			answer.Kept = append(answer.Kept, q.Tiers[i])
		}
	}
	switch {
	case period == 0:
		err = q.limiter.Reset(r.Context(), q.key)
	case answer.Erased == nil:
		return nil, badRequest("the key has no tier of that period; its limits are %s", strings.Join(q.Limits, ", "))
	default:
		err = q.limiter.ResetTier(r.Context(), q.key, period)
	}
	if err != nil {
		return nil, unavailable(err)
	}
	if q.Blocked {
		q.caveat("The key is still blocked; weir explain says by what.")
	}
	answer.Caveats = q.Caveats
	return answer, nil
}

// tierToReset returns the period that the field tier names, alone or in a rate, or zero for all tiers.
func tierToReset(r *http.Request) (time.Duration, *refusal) {
	if !r.PostForm.Has("tier") && !strings.HasSuffix(r.Pattern, "/tier") {
		return 0, nil
	}
	if len(r.PostForm["tier"]) != 1 {
		return 0, badRequest("give one tier")
	}
	text := r.PostForm.Get("tier")
	period, err := parsePeriod(text[strings.LastIndex(text, "/")+1:])
	if err != nil {
		return 0, badRequest("tier: %v", err)
	}
	return period, nil
}
