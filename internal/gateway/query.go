package gateway

import (
	"iter"
	"net/url"
	"strings"

	"github.com/weir/weir/internal/keymap"
)

// QueryValues returns each value that some server might read for a parameter. The query
// reaches the upstream as it was sent, so what url.ParseQuery would skip must count too.
// A value that servers read in different ways comes back as two.
func QueryValues(query, name string) (values []string) {
	name = parameterName(name)
	for p := range parameters(query) {
		if parameterName(unescapeLeniently(p.name)) == name {
			value, agreed := p.value()
			if !agreed {
				return []string{"", p.name + "=" + p.text}
			}
			values = append(values, value)
		}
	}
	return values
}

// A parameter is a part of a query or a form, still escaped.
type parameter struct {
	name, text string
	// Only some servers end a parameter at a ";" or a "#". cut says that this one ends at
	// such a character, and hidden that it follows one.
	cut, hidden bool
}

// parameters yields each parameter that some server might find.
func parameters(query string) iter.Seq[parameter] {
	return func(yield func(parameter) bool) {
		for pair := range strings.SplitSeq(query, "&") {
			for hidden := false; pair != ""; hidden = true {
				end := strings.IndexAny(pair, ";#")
				if end < 0 {
					end = len(pair)
				}
				name, text, _ := strings.Cut(pair[:end], "=")
				if !yield(parameter{name, text, end < len(pair), hidden}) {
					return
				}
				pair = pair[min(end+1, len(pair)):]
			}
		}
	}
}

// value also reports whether every server reads the same one.
func (p parameter) value() (_ string, agreed bool) {
	value, err := url.QueryUnescape(p.text)
	return value, err == nil && !p.cut && !strings.Contains(value, "\x00")
}

// parameterName returns one spelling for the names that some server takes as the same.
// ASP.NET ignores letter case. PHP ends a name at a NUL, drops spaces before it, and reads
// a dot, a space or a lone bracket as "_". Rails and Express read k[] and k[0] as k.
func parameterName(name string) string {
	name, _, _ = strings.Cut(strings.TrimLeft(name, " "), "\x00")
	if list, index, _ := strings.Cut(name, "["); strings.TrimLeft(index, "0123456789") == "]" {
		name = list
	}
	return strings.Map(func(r rune) rune {
		if r == '.' || r == ' ' || r == '[' {
			return '_'
		}
		return r
	}, keymap.FoldCase(name))
}

// unescapeLeniently keeps a "%" that begins no escape, and reads IIS's %u0061.
func unescapeLeniently(s string) string {
	if !strings.ContainsAny(s, "%+") {
		return s
	}
	pieces := strings.Split(strings.ReplaceAll(s, "+", " "), "%")
	for i, piece := range pieces[1:] {
		if len(piece) >= 3 && strings.EqualFold(piece[:3], "u00") {
			piece = piece[3:]
		}
		digits := min(2, len(piece))
		if decoded, err := url.PathUnescape("%" + piece[:digits]); err == nil {
			pieces[i+1] = decoded + piece[digits:]
		} else {
			pieces[i+1] = "%" + pieces[i+1]
		}
	}
	return strings.Join(pieces, "")
}
