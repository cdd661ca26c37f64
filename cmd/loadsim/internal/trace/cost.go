package trace

import (
	"fmt"
	"slices"
	"strings"
)

// weightUnit is a weight of one. Weights are exact to six decimals.
const weightUnit = 1_000_000

// A formula is a weighted sum of columns, such as "in*3+out*15".
type formula struct {
	columns selection
	weights []int64 // in millionths
	text    string  // with the names as the file spells them
}

func (s *source) parseCost(value string) (f formula, err error) {
	if value == "" {
		return f, nil
	}
	var spelled []string
	for _, term := range s.terms(value) {
		name, factor := s.cutFactor(term)
		weight, exact, err := (&numbers{mark: point}).scaled(factor, weightUnit)
		if err != nil || !exact || weight < 0 || strings.Contains(factor, ",") {
			return f, fmt.Errorf("--cost: cannot multiply by %s: want a column times a number, as in in*3+out*0.5", quote(factor))
		}
		c, err := s.one("--cost", name)
		if err != nil {
			return f, err
		}
		f.columns, f.weights = append(f.columns, c), append(f.weights, weight)
		spelled = append(spelled, strings.TrimSuffix(c.name+"*"+factor, "*1"))
	}
	f.text = strings.Join(spelled, "+")
	return f, nil
}

// cutFactor reads "name", "name*3" or "3*name". Of two numbers, the first is the column.
func (s *source) cutFactor(term string) (name, factor string) {
	name, factor, found := strings.Cut(term, "*")
	if !found || slices.Contains(s.columns, term) {
		return term, "1"
	}
	name, factor = strings.TrimSpace(name), strings.TrimSpace(factor)
	if kindOf(name) == number && kindOf(factor) != number {
		return factor, name
	}
	return name, factor
}

// of returns a row's cost, rounded up. With no columns it is 1.
func (f *formula) of(r row, n *numbers) (int64, error) {
	if len(f.columns) == 0 {
		return 1, nil
	}
	var sum int64
	for i, c := range f.columns {
		text, err := c.in(r)
		if err != nil {
			return 0, err
		}
		value, whole, err := n.scaled(text, 1)
		if err != nil {
			return 0, fmt.Errorf("cost %w", err)
		}
		if !whole || value < 0 || value > (MaxCost*weightUnit-sum)/max(1, f.weights[i]) {
			return 0, fmt.Errorf("cost %s: want whole numbers that add up to between 0 and %d", quote(text), int64(MaxCost))
		}
		sum += value * f.weights[i]
	}
	return (sum + weightUnit - 1) / weightUnit, nil
}
