package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// guessed is the code of a denial that a node decided without any ledger.
const guessed = "rate_limit_guessed"

// A Denial is why a request is refused, in HTTP's terms. It holds no text of the client's.
type Denial struct {
	Status        int
	Code, Message string
	Decision      node.Decision
	// Challenge is a 401's WWW-Authenticate.
	Challenge string

	cors cors
}

// Body returns the JSON of a denial.
func Body(code, message string) []byte {
	body, _ := json.Marshal(struct { // strings cannot fail
		Error   string `json:"error"`
		Message string `json:"message"`
	}{code, message})
	return body
}

// RetryAfter returns when to try again, or zero if that is of no use.
func (d *Denial) RetryAfter() time.Duration {
	if d.Status == http.StatusServiceUnavailable && d.Decision.RetryAfter == 0 {
		return time.Second
	}
	return d.Decision.RetryAfter
}

// worthWaiting is false if a client had better fail now than retry by itself. The SDKs of
// OpenAI and Anthropic sleep for any Retry-After in silence, even one of many hours.
func (d *Denial) worthWaiting() bool {
	neverFits := d.Status == http.StatusTooManyRequests && d.RetryAfter() == 0
	return !neverFits && d.RetryAfter() <= time.Minute
}

func denialOf(d node.Decision, rule *Rule) *Denial {
	unit := rule.unit()
	denial := &Denial{Status: http.StatusTooManyRequests, Code: "rate_limit_exceeded", Decision: d}
	switch d.Reason {
	case node.ReasonOverLimit, node.ReasonQueueFull, node.ReasonTooManyInFlight:
		denial.Decision.RetryAfter = max(d.RetryAfter, time.Millisecond)
		switch wait := count(seconds(denial.RetryAfter()), "second"); {
		case d.Guess:
			denial.Code = guessed
			denial.Message = "Your usage could not be checked just now, so this refusal is a guess. Try again in " + wait + "."
		case d.Tier != nil && d.Tier.InFlight > 0:
			denial.Code = "too_many_in_flight"
			denial.Message = "You may have " + count(d.Limit, "request") + " in progress at once. Try again when one has finished."
		case d.Tier != nil && rule.SharedLimit != nil && *d.Tier == *rule.SharedLimit:
			denial.Message = fmt.Sprintf("The shared limit of %s is used up. Try again in %s.", rateInWords(d.Tier, unit), wait)
		default:
			denial.Message = fmt.Sprintf("You have exceeded %s. Try again in %s.", rateInWords(d.Tier, unit), wait)
		}
	case node.ReasonBanned:
		denial.Code = "banned"
		denial.Message = "You are banned for exceeding your rate limit too often. Try again in " + count(seconds(d.RetryAfter), "second") + "."
	case node.ReasonBlocked:
		if denial.Message = "Your limit is 0 " + unit + "s."; d.RetryAfter > 0 {
			denial.Message += " Try again in " + count(seconds(d.RetryAfter), "second") + "."
		}
	case node.ReasonCostTooLarge:
		denial.Code = "cost_too_large"
		denial.Message = "This request costs more than your whole limit of " + count(d.Limit, "unit") + "."
	case node.ReasonNegativeCost:
		denial.Status, denial.Code, denial.Message = http.StatusBadRequest, "invalid_request", "A request cannot cost less than 0."
	case node.ReasonInvalidLimits:
		denial = misconfigured(d.Rule)
		denial.Decision, denial.Message = d, "The limits given to the rate limit rule "+d.Rule+" are not valid."
	case node.ReasonNeedsAcquire:
		denial = misconfigured(d.Rule)
		denial.Message = "The rate limit rule " + d.Rule + " limits requests in flight, and this server cannot see a request end."
	default:
		denial.Status, denial.Code = http.StatusServiceUnavailable, "rate_limiter_unavailable"
		denial.Message = "Your rate limit could not be checked. Try again in " + count(seconds(denial.RetryAfter()), "second") + "."
	}
	return denial
}

func misconfigured(rule string) *Denial {
	return &Denial{
		Status: http.StatusInternalServerError, Code: "rate_limiter_misconfigured", Decision: node.Decision{Rule: rule},
		Message: "The rate limit rule " + rule + " cannot be applied. The server's log says why.",
	}
}

// Unavailable is the denial of a request that cannot be read just now, for a reason that is a sentence.
func Unavailable(reason string) *Denial {
	return &Denial{Status: http.StatusServiceUnavailable, Code: "rate_limiter_unavailable", Message: reason + " Try again in 1 second."}
}

func missingKey(rule string, part policy.Source) *Denial {
	challenge := "ApiKey"
	if part.Kind == policy.FromBearer || part.Kind == policy.FromJWT {
		challenge = "Bearer"
	}
	return &Denial{
		Status: http.StatusUnauthorized, Code: "missing_key", Decision: node.Decision{Rule: rule},
		Message: "The request has no " + describe(part) + ".", Challenge: challenge,
	}
}

// describe names a source as a client knows it.
func describe(s policy.Source) string {
	switch s.Kind {
	case policy.FromBearer:
		return "bearer token"
	case policy.FromJWT:
		return s.Name + " claim of a valid token"
	case policy.FromQuery:
		return s.Name + " query parameter"
	case policy.FromPath:
		return s.Name + " segment of the path"
	case policy.FromBody:
		return s.Name + " field of the body"
	case policy.FromFunc:
		return s.Name
	default:
		return s.Name + " " + string(s.Kind)
	}
}

type periodUnit struct {
	length time.Duration
	name   string
}

// periodUnits returns the units in which a client is told of a period, shortest first.
func periodUnits() [8]periodUnit {
	return [...]periodUnit{
		{time.Millisecond, "millisecond"}, {time.Second, "second"}, {time.Minute, "minute"}, {time.Hour, "hour"},
		{policy.Day, "day"}, {policy.Week, "week"}, {policy.Month, "month"}, {12 * policy.Month, "year"},
	}
}

// rateInWords returns such as "100 requests per minute" or "5 requests per 15 minutes".
func rateInWords(tier *policy.Limit, unit string) string {
	if tier == nil {
		return "your rate limit"
	}
	period := count(tier.Rate.Per.Milliseconds(), "millisecond")
	for _, u := range periodUnits() {
		if tier.Rate.Per == u.length {
			period = u.name
		} else if tier.Rate.Per%u.length == 0 {
			period = count(int64(tier.Rate.Per/u.length), u.name)
		}
	}
	return count(tier.Rate.Count, unit) + " per " + period
}

func count(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.FormatInt(n, 10) + " " + noun + "s"
}
