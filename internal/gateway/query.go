package gateway

import (
	"net/url"
	"strings"

	"github.com/weir/weir/internal/keymap"
)

// QueryValues returns each value that some server might read for a parameter. The query
// reaches the upstream as it was sent, so what url.ParseQuery would skip must count too.
// A value that servers read in different ways comes back as two.
func QueryValues(query, name string) (values []string) {
	name = parameterName(name)
	for pair := range strings.SplitSeq(query, "&") {
		for pair != "" {
			end := strings.IndexAny(pair, ";#") // only some servers end a parameter here
			if end < 0 {
				end = len(pair)
			}
			written, text, _ := strings.Cut(pair[:end], "=")
			if parameterName(unescapeLeniently(written)) == name {
				value, err := url.QueryUnescape(text)
				if err != nil || end < len(pair) || strings.Contains(value, "\x00") {
					return []string{"", pair}
				}
				values = append(values, value)
			}
			pair = pair[min(end+1, len(pair)):]
		}
	}
	return values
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
