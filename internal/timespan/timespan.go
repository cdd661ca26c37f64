// Package timespan reads the lengths of time that people type for the simulator.
package timespan

import (
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir/policy"
)

// Parse reads a length as Go writes it (1h30m), or as a policy writes the
// period of a rate (1d, 15min, 2 weeks).
func Parse(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if d, err := time.ParseDuration(text); err == nil {
		return d, nil
	}
	if rate, err := policy.ParseRate("1/" + text); err == nil && strings.ContainsAny(text, "0123456789") {
		return rate.Per, nil
	}
	return 0, fmt.Errorf("%.40q: want a duration with its unit, such as 20ms, 30s, 15min or 1d", text)
}
