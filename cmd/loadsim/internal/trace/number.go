package trace

import (
	"cmp"
	"fmt"
	"math/big"
	"math/bits"
	"regexp"
	"strings"

	"golang.org/x/text/width"
)

// mark is the character before a number's decimals.
type mark string

const (
	point mark = "."
	comma mark = ","
)

const (
	maxNumberBytes = 64
	bound          = 1 << 62
)

var powersOfTen = [...]int64{1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9}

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

// numbers reads the numbers of one file at a time.
type numbers struct {
	given mark // by --decimal
	mark  mark // empty while nothing has settled it
}

func newNumbers(decimal string) (*numbers, error) {
	switch strings.ToLower(decimal) {
	case "":
		return &numbers{}, nil
	case "point", ".":
		return &numbers{given: point}, nil
	case "comma", ",":
		return &numbers{given: comma}, nil
	}
	return nil, fmt.Errorf("--decimal %q: want point or comma", decimal)
}

// learn settles a file's mark by, in turn: a number that only one mark can read,
// the format's custom, and a cost that is whole under only one.
func (n *numbers) learn(format Format, times, costs []string) {
	var custom mark
	if format != TSV && format != Semicolons && format != Bars {
		custom = point
	}
	valid := func(v *big.Rat) bool { return v != nil }
	whole := func(v *big.Rat) bool { return v != nil && v.IsInt() }
	n.mark = cmp.Or(n.given, onlyMark(times, valid), onlyMark(costs, valid), custom, onlyMark(costs, whole))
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
	if value, exact, ok := n.plain(text, scale); ok {
		return value, exact, nil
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

// plain is scaled for numbers as programs write them, without the cost of big.Rat.
func (n *numbers) plain(text string, scale int64) (value int64, exact, ok bool) {
	whole, digits := leadingDigits(text)
	high, low := bits.Mul64(uint64(whole), uint64(scale))
	if digits == 0 || high != 0 || low >= uint64(bound-scale) {
		return 0, false, false
	}
	if digits == len(text) {
		return int64(low), true, true
	}
	decimals := text[digits+1:]
	fraction, places := leadingDigits(decimals)
	if mark(text[digits:digits+1]) != n.mark || places != len(decimals) || places >= len(powersOfTen) {
		return 0, false, false
	}
	high, product := bits.Mul64(uint64(fraction), uint64(scale))
	part, rest := bits.Div64(high, product, uint64(powersOfTen[places]))
	return int64(low + part), rest == 0, true
}

// leadingDigits reads the digits that text starts with, as far as an int64 holds them.
func leadingDigits(text string) (value int64, digits int) {
	for ; digits < len(text) && text[digits]-'0' <= 9 && value < bound/10; digits++ {
		value = 10*value + int64(text[digits]-'0')
	}
	return value, digits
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
