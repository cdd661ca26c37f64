package trace

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/width"
)

// mark is the character before a number's decimals.
type mark string

const (
	point mark = "."
	comma mark = ","
)

const maxNumberBytes = 64

var (
	pointNumber = numberPattern(`\.`, `,`)
	commaNumber = numberPattern(`,`, `\.`)
)

// numberPattern accepts thousands in groups of three, or of two as in India.
func numberPattern(decimal, thousands string) *regexp.Regexp {
	group := `[` + thousands + `'’_\p{Zs}]`
	whole := `(\d+|[1-9]\d{0,2}(` + group + `\d{3})+|[1-9]\d?(` + group + `\d\d)+` + group + `\d{3})`
	return regexp.MustCompile(`^[-+]?(` + whole + `(` + decimal + `\d*)?|` + decimal + `\d+)([eE][-+]?\d\d?)?$`)
}

// read returns the exact value of text under this mark, or nil.
func (m mark) read(text string) *big.Rat {
	pattern := pointNumber
	if m == comma {
		pattern = commaNumber
	}
	if len(text) > maxNumberBytes {
		return nil
	}
	if text = width.Fold.String(text); !pattern.MatchString(text) {
		return nil
	}
	value, _ := new(big.Rat).SetString(strings.Map(func(r rune) rune {
		switch {
		case string(r) == string(m):
			return '.'
		case strings.ContainsRune("0123456789+-eE", r):
			return r
		}
		return -1
	}, text))
	return value
}

// numbers reads the numbers of one file.
type numbers struct {
	mark mark // empty while nothing has settled it
}

func newNumbers(decimal string) (*numbers, error) {
	switch strings.ToLower(decimal) {
	case "":
		return &numbers{}, nil
	case "point", ".":
		return &numbers{mark: point}, nil
	case "comma", ",":
		return &numbers{mark: comma}, nil
	}
	return nil, fmt.Errorf("--decimal %q: want point or comma", decimal)
}

// learn settles the mark by, in turn: a number that only one mark can read,
// the format's custom, and a cost that is whole under only one.
func (n *numbers) learn(format Format, times, costs []string) {
	var custom mark
	if format == CSV || format == JSONLines {
		custom = point
	}
	valid := func(v *big.Rat) bool { return v != nil }
	whole := func(v *big.Rat) bool { return v != nil && v.IsInt() }
	n.mark = cmp.Or(n.mark, onlyMark(times, valid), onlyMark(costs, valid), custom, onlyMark(costs, whole))
}

// onlyMark returns the mark under which more of the texts pass, if either.
func onlyMark(texts []string, pass func(*big.Rat) bool) mark {
	lead := 0
	for _, text := range texts {
		if pass(point.read(text)) {
			lead++
		}
		if pass(comma.read(text)) {
			lead--
		}
	}
	switch {
	case lead > 0:
		return point
	case lead < 0:
		return comma
	}
	return ""
}

// scaled returns text times scale, rounded down, and whether that is exact.
// The difference of any two results fits in an int64.
func (n *numbers) scaled(text string, scale int64) (value int64, exact bool, err error) {
	const bound = 1 << 62
	if i, err := strconv.ParseInt(text, 10, 64); err == nil && i > -bound/scale && i < bound/scale {
		return i * scale, true, nil
	}
	v, err := n.read(text)
	if err != nil {
		return 0, false, err
	}
	v.Mul(v, big.NewRat(scale, 1))
	floor := new(big.Int).Div(v.Num(), v.Denom())
	if floor.CmpAbs(big.NewInt(bound)) >= 0 {
		return 0, false, fmt.Errorf("%s is out of range", quote(text))
	}
	return floor.Int64(), v.IsInt(), nil
}

func (n *numbers) read(text string) (*big.Rat, error) {
	if n.mark != "" {
		if v := n.mark.read(text); v != nil {
			return v, nil
		}
	}
	p, c := point.read(text), comma.read(text)
	switch {
	case p == nil && c == nil:
		return nil, fmt.Errorf("%s is not a number", quote(text))
	case p != nil && c != nil && p.Cmp(c) != 0:
		return nil, &ambiguityError{
			cause: quote(text) + " may have decimals or thousands",
			fix:   "name the decimal mark with --decimal point or --decimal comma",
		}
	}
	return cmp.Or(p, c), nil
}
