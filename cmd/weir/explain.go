package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/policy"
)

type explainCmd struct {
	keyUnderLimits
	remote
}

func (c *explainCmd) Run(ctx context.Context) error {
	e, err := adminapi.Post[adminapi.Explanation](ctx, c.client(), "/explain", c.form())
	if err != nil {
		return err
	}
	return c.print(e, func(w io.Writer) {
		fmt.Fprintf(w, "now\t%s\nlimits\t%s\nfrom\t%s\n", standing(&e), limitsInForce(&e), origin(&e))
		if e.Shadow != nil {
			fmt.Fprintf(w, "rule\t%s\n", sentence(e.Shadow))
		}
		fmt.Fprintf(w, "lately\t%s\nid\t%s\n", lately(&e), e.ID)
		fmt.Fprintln(w)
		printTiers(w, &e.Usage)
		printCaveats(w, e.Caveats)
	})
}

// standing says what the key's next request would meet.
func standing(e *adminapi.Explanation) (text string) {
	switch {
	case e.Blocked && e.Override != nil && e.Override.Kind == "ban":
		text = "banned until " + end(e.Override)
	case e.Blocked && e.Override != nil:
		text = "blocked until " + end(e.Override)
	case e.Blocked:
		text = "blocked by a limit of 0"
	case e.Source == adminapi.FromGuess:
		return "unknown; see the note"
	case e.Binds < 0 && !slices.Equal(e.Limits, []string{"unlimited"}):
		return "unknown; see the note"
	default:
		var denied bool
		if text, denied = standingInTiers(e); e.Approximate {
			text = "by estimate, " + text
		}
		if !denied {
			return text
		}
	}
	if action := policy.BreachAction(e.OnBreach); action == policy.Shadow || action == policy.Degrade {
		text += ", but " + e.OnBreach + " lets its requests through"
	}
	return text
}

// standingInTiers also says whether the rule would deny the key.
func standingInTiers(e *adminapi.Explanation) (text string, denied bool) {
	var own adminapi.Tier
	if e.Binds >= 0 {
		own = e.Tiers[e.Binds]
	}
	switch shared, over := e.Shared, own.RetryAfterSeconds > 0; {
	case slices.ContainsFunc(e.Tiers, isFullCap) && (!over || shared != nil):
		return "at its limit of " + e.Tiers[len(e.Tiers)-1].Rate + " until a request ends", true
	case shared != nil && shared.RetryAfterSeconds > 0:
		return fmt.Sprintf("the shared limit is used up; %s binds, and frees in %s", shared.Rate, span(shared.RetryAfterSeconds)), true
	case shared != nil && over && (shared.Remaining > shared.Limit/2 || shared.Used == 0):
		return fmt.Sprintf("beyond its guarantee of %s, and may borrow from the shared %s", own.Rate, shared.Rate), false
	case shared != nil && over:
		return fmt.Sprintf("beyond its guarantee, with nothing to borrow; %s binds, and frees in %s", own.Rate, span(own.RetryAfterSeconds)), true
	case over:
		return fmt.Sprintf("over its limit; %s binds, and frees in %s", own.Rate, span(own.RetryAfterSeconds)), true
	case e.Binds < 0 && shared != nil:
		return "unlimited, within the shared limit", false
	case e.Binds < 0:
		return "unlimited", false
	}
	return fmt.Sprintf("within its limits; %s binds, with %d left", own.Rate, own.Remaining), false
}

func isFullCap(t adminapi.Tier) bool { return t.Algorithm == adminapi.InFlight && t.Remaining == 0 }

func limitsInForce(e *adminapi.Explanation) string {
	text := strings.Join(e.Limits, ", ")
	if e.Plan != "" {
		text += " (plan " + e.Plan + ")"
	}
	if e.SharedLimit != "" {
		text += ", as its guarantee under a shared limit of " + e.SharedLimit
	}
	if o := e.Override; o != nil && o.Plan == "" && o.Limits == nil {
		text += ", once the " + string(o.Kind) + " ends"
	}
	return printable(text)
}

func origin(e *adminapi.Explanation) string {
	switch e.Source {
	case adminapi.FromOverride:
		if e.Override.Kind == "ban" {
			return "the rule's ban, for too many denials by " + e.Override.Since.Format(time.RFC3339)
		}
		return "an override at run time: " + sentence(e.Override)
	case adminapi.FromFileOverride:
		return "the overrides in the policy file"
	case adminapi.FromQuestion:
		return "your --plan or --limit"
	case adminapi.FromRequest:
		return "the key's last request, which chose them"
	case adminapi.FromRule:
		return "the rule"
	}
	return "the rule, as a guess"
}

func lately(e *adminapi.Explanation) string {
	if e.LastRequestSecondsAgo == nil {
		return "no node remembers a request of this key"
	}
	text := fmt.Sprintf("%d allowed, %d denied and %d shadowed in 5 minutes; last request %s ago",
		e.Recent.Allowed, e.Recent.Denied, e.Recent.Shadowed, span(*e.LastRequestSecondsAgo))
	if e.LastDenialSecondsAgo != nil {
		text += ", last denial " + span(*e.LastDenialSecondsAgo) + " ago"
	}
	return text
}
