package main

import (
	"errors"
	"fmt"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// sharingFlags add a cap on requests in flight, or a shared limit, to a rule from flags.
type sharingFlags struct {
	InFlight    int64 `placeholder:"N" help:"The most requests of a key that run at once. Without --limit it is the only limit."`
	SharedLimit rate  `placeholder:"RATE" help:"A limit for all keys together. --limit is then each key's guarantee, beyond which it borrows."`
}

func (f *sharingFlags) addTo(sh *shell, rule *policy.Rule) error {
	if sh.given["shared-limit"] {
		if !sh.given["limit"] {
			return errors.New("--shared-limit needs each key's guarantee: add --limit, such as --limit 50/s")
		}
		rule.SharedLimit = &policy.Limit{Rate: policy.Rate(f.SharedLimit)}
	}
	if !sh.given["in-flight"] {
		return nil
	}
	if !sh.given["limit"] {
		if err := sh.refuse("needs a --limit beside --in-flight", "burst", "algorithm"); err != nil {
			return err
		}
		rule.Limits = nil
	}
	rule.Limits = append(rule.Limits, policy.Limit{InFlight: f.InFlight})
	if f.InFlight < 1 {
		return fmt.Errorf("--in-flight is %d: want at least 1", f.InFlight)
	}
	if bad, found := errors.AsType[*policy.Error](policy.ValidateLimits(rule.Limits)); found {
		return fmt.Errorf("--in-flight: %s", bad.Message)
	}
	return nil
}

type team sim.Team

func (t *team) UnmarshalText(text []byte) error {
	parsed, err := sim.ParseTeam(string(text))
	*t = team(parsed)
	return err
}

func addTeams(sh *shell, traffic *sim.Traffic, teams []team) error {
	if len(teams) == 0 {
		return nil
	}
	traffic.Load = 0
	for i, t := range teams {
		traffic.Teams = append(traffic.Teams, sim.Team(t))
		traffic.Load += traffic.Teams[i].TotalLoad()
	}
	return sh.refuse("contradicts --team, which gives the keys and their loads: use one of them", "load", "keys", "zipf")
}
