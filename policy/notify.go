package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A Percent is a whole percentage of a quota, from 1 to 100.
type Percent int

// String returns p as a policy file has it, such as "80%".
func (p Percent) String() string { return strconv.Itoa(int(p)) + "%" }

func parsePercent(s string) (Percent, error) {
	number, signed := strings.CutSuffix(strings.TrimSpace(s), "%")
	n, err := strconv.Atoi(strings.TrimSpace(number))
	if err != nil || !signed {
		return 0, fmt.Errorf("%s is not a level; write a whole percentage with its sign, such as 80%%", quote(s))
	}
	return Percent(n), nil
}

func (r *Rule) validateNotifyAt() error {
	for i, level := range r.NotifyAt {
		switch {
		case level < 1 || level > 100:
			return within(indexField(i), fmt.Errorf("%v is out of range; a level is from 1%% to 100%%", level))
		case slices.Contains(r.NotifyAt[:i], level):
			return within(indexField(i), fmt.Errorf("%v is listed twice", level))
		}
	}
	return nil
}
