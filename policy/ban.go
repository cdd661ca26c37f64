package policy

import (
	"errors"
	"fmt"
	"time"
)

// A Ban blocks a key that keeps being denied. The zero Ban bans nobody.
type Ban struct {
	// After is how many denials, over the whole fleet, within how long a time earn a ban.
	After Rate
	// For is how long a ban lasts, from the last of those denials.
	For time.Duration
}

func readBan(v value) Ban {
	var b Ban
	v.read("{after: 20/min, for: 10m}", fields{
		"after": func(v value) { b.After = scalar(v, ParseRate) },
		"for":   func(v value) { b.For = scalar(v, parseDuration) },
	})
	if b == (Ban{}) {
		v.check(errors.New("a ban needs after and for, as in {after: 20/min, for: 10m}"))
	}
	return b
}

func (r *Rule) validateBan() error {
	switch {
	case r.Ban == Ban{}:
		return nil
	case r.OnBreach == Degrade:
		return errors.New("a rule that degrades denies nothing, and so would never ban; remove one")
	case r.Ban.After.Count == 0:
		return faultf("after", "give the denials that earn a ban, such as 20/min")
	case r.Ban.For < time.Second || r.Ban.For > MaxPeriod:
		return faultf("for", "give the length of a ban, from 1s to 366 days")
	}
	return within("after", r.Ban.After.validate())
}

func (f *facts) addBan(b Ban) {
	if b != (Ban{}) {
		f.add("ban", fmt.Sprint(b.After.Count, int64(b.After.Per), int64(b.For)))
	}
}
