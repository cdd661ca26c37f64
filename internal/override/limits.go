package override

import (
	"fmt"
	"strings"

	"github.com/weir/weir/policy"
)

// LimitsText returns each limit as a policy file would have it.
func LimitsText(limits []policy.Limit) (texts []string) {
	for _, l := range limits {
		texts = append(texts, limitText(l))
	}
	return texts
}

func limitText(l policy.Limit) string {
	var more strings.Builder
	add := func(isSet bool, field string, value any) {
		if isSet {
			fmt.Fprintf(&more, ", %s: %v", field, value)
		}
	}
	add(l.Burst != 0, "burst", l.Burst)
	add(l.Algorithm != "" && l.Algorithm != policy.TokenBucket, "algorithm", l.Algorithm)
	add(l.Zone != "", "zone", l.Zone)
	add(l.StartsOn != 0, "starts_on", l.StartsOn)
	switch {
	case l.Unlimited:
		return "unlimited"
	case l.InFlight > 0:
		return fmt.Sprintf("{in_flight: %d}", l.InFlight)
	case more.Len() == 0:
		return l.Rate.String()
	}
	return "{rate: " + l.Rate.String() + more.String() + "}"
}
