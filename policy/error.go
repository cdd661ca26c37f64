package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// An Error is the first fault found in a policy.
type Error struct {
	File    string // empty unless the policy came from a file
	Line    int    // from 1; zero when the fault has no line
	Field   string // such as "rules[0].limits[1].burst"; empty for the policy as a whole
	Message string // the cause and, where one is known, the fix
}

// Error returns the fault on one line, as "file:line: field: message".
func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 && e.File != "" {
		place += ":" + strconv.Itoa(e.Line)
	} else if e.Line > 0 {
		place = "line " + strconv.Itoa(e.Line)
	}
	parts := []string{place, e.Field, e.Message}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
}

// within places err, which may be nil or already name a field, inside field.
func within(field string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*Error](err); ok {
		return &Error{Field: joinFields(field, inner.Field), Message: inner.Message}
	}
	return &Error{Field: field, Message: err.Error()}
}

func faultf(field, format string, args ...any) error {
	return &Error{Field: field, Message: fmt.Sprintf(format, args...)}
}

func joinFields(outer, inner string) string {
	if outer == "" || inner == "" || inner[0] == '[' {
		return outer + inner
	}
	return outer + "." + inner
}

func indexField(i int) string { return "[" + strconv.Itoa(i) + "]" }

// quote makes a user's text short and safe for a message.
func quote(s string) string {
	const most = 70
	if len(s) > most {
		return strconv.Quote(s[:most]) + "..."
	}
	return strconv.Quote(s)
}

// fold removes the differences between spellings of one word: letter case,
// and what stands between its parts.
func fold(s string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(strings.TrimSpace(s)))
}

// parseChoice returns the choice that s spells.
func parseChoice[T ~string](s, what string, choices []T) (T, error) {
	word := fold(s)
	for _, c := range choices {
		if word == fold(string(c)) {
			return c, nil
		}
	}
	return "", unknown(s, what, choices)
}

// checkChoice accepts one of the choices, or "" for the default.
func checkChoice[T ~string](value T, what string, choices []T) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return unknown(string(value), what, choices)
}

// unknown says that s is none of the choices, and what was likely meant.
func unknown[T ~string](s, what string, choices []T) error {
	if c, ok := nearest(s, choices); ok {
		return fmt.Errorf("unknown %s %s; did you mean %q?", what, quote(s), string(c))
	}
	names := make([]string, len(choices))
	for i, c := range choices {
		names[i] = string(c)
	}
	return fmt.Errorf("unknown %s %s; use one of: %s", what, quote(s), strings.Join(names, ", "))
}

// nearest returns the choice of which s is most likely a mistyping.
func nearest[T ~string](s string, choices []T) (T, bool) {
	if len(choices) == 0 || len(s) > maxNameLength {
		return "", false
	}
	s = fold(s)
	distance := func(c T) int { return levenshtein.ComputeDistance(s, fold(string(c))) }
	best := slices.MinFunc(choices, func(a, b T) int { return cmp.Compare(distance(a), distance(b)) })
	return best, distance(best) <= min(2, len(s)/2)
}
